import { existsSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { evaluate, study, train } from "../../src/index.js";
import { lossMeasurement } from "../../src/measure/loss.js";
import { measureAll } from "../../src/measure/measurement.js";
import { hybridOf } from "../../src/model/hybrid.js";
import { countParameters, layerSlots } from "../../src/model/layout.js";
import { openModel } from "../../src/model/model.js";
import { select } from "../../src/model/selector.js";
import { Runtime } from "../../src/runtime/runtime.js";
import { BASE, data, expectClose, FAMILIES, FINAL, runtime } from "../fixtures.js";
import { tinyStudy } from "../study/studies.js";
import { tinyRecipe } from "../train/runs.js";

/** A GPU in software, from Debian's chromium. It also needs libvulkan1. */
const SWIFTSHADER = "/usr/lib/chromium/vk_swiftshader_icd.json";
const hasDriver = [SWIFTSHADER, "/usr/lib/x86_64-linux-gnu/libvulkan.so.1"].every(existsSync);
const isSkipped = !hasDriver && !process.env.CI;
if (isSkipped) process.stderr.write("Skipping the WebGPU tests: they need Debian's chromium and libvulkan1.\n");
process.env.VK_ICD_FILENAMES = SWIFTSHADER;

const DOCUMENTS = ["Tá an aimsir go breá inniu, buíochas le Dia.", "Tá an aimsir go dona."];
const lossOf = async (models, options) =>
  (await measureAll(lossMeasurement(DOCUMENTS), models, options)).map(({ nats }) => nats);

describe.skipIf(isSkipped)("WebGPU gives the CPU's results", () => {
  test.each(["qwen2", "gemma2", "gpt-neox", "gpt2"])("for %s", async (name) => {
    const models = [await openModel(join(FAMILIES, name))];
    const gpu = new Runtime({ device: "webgpu", threads: 1 });
    expectClose(await lossOf(models, { runtime: gpu }), await lossOf(models, { runtime }), 1e-3);
  });

  test("with each layer that fits sent to the device once, for all chunks and variants", async () => {
    const [base, model] = [await openModel(BASE), await openModel(FINAL)];
    const models = [model, hybridOf(base, model, select(model.architecture, "ffn@4"))];
    const expected = await lossOf(models, { runtime });
    const layerBytes = 8 * countParameters(layerSlots(model.architecture, 0));
    // The two models have 7 distinct layers, which run 8 times in each of 2 chunks.
    for (const [layersThatStay, sent] of [
      [7, 7],
      [3, 3 + 2 * 5],
    ]) {
      const gpu = new Runtime({ device: "webgpu", threads: 1, deviceMemory: (layersThatStay + 1) * layerBytes });
      const bind = vi.spyOn(gpu, "bind");
      expectClose(await lossOf(models, { runtime: gpu, chunkRows: 1 }), expected, 1e-3);
      expect(bind).toHaveBeenCalledTimes(sent);
    }
  });

  test("in a study", async () => {
    const small = { checkpoints: [FINAL], pairs: 4, tokens: 64, lossBytes: 40, draws: 1, tasks: [] };
    const figuresOn = async (device) => {
      const { results } = await study(tinyStudy({ ...small, device }));
      const [{ retrieval, swaps, neurons }] = results.checkpoints;
      return [retrieval.accuracy, swaps.map(({ scores }) => scores["loss:gle"].value), neurons.activationChange];
    };
    expectClose(await figuresOn("webgpu"), await figuresOn("cpu"), 1e-4);
  });

  test("in training", async () => {
    const figuresOn = async (device) => {
      const { steps } = await train(tinyRecipe({ steps: 2, heldOutBytes: 0, device }));
      return steps.map(({ loss, gradientNorm }) => [loss, gradientNorm]);
    };
    expectClose(await figuresOn("webgpu"), await figuresOn("cpu"), 1e-4);
  });
});

test("half precision rounds a little, says so, and shares no stored result with full precision", async () => {
  const settings = { model: FINAL, task: `sib200:${data("sib200")}`, shots: 1, limit: 3, threads: 1 };
  const [full, half] = [await evaluate(settings), await evaluate({ ...settings, precision: "float16" })];
  const scores = ({ items }) => items.map((item) => item.logLikelihoods);
  expectClose(scores(half), scores(full), 0.05);
  expect(() => expectClose(scores(half), scores(full), 1e-4)).toThrow();
  expect(half.notices.join()).toMatch(/float16/);

  const small = tinyStudy({ checkpoints: [FINAL], tasks: [], draws: 1 });
  await study(small);
  expect((await study({ ...small, precision: "float16" })).reused).toBe(0);
});
