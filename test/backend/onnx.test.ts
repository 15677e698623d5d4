import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { OnnxBackend } from "../../src/backend/onnx/backend.js";
import { Session } from "../../src/backend/onnx/sessions.js";
import { evaluate, retrieve, study, train } from "../../src/index.js";
import { lossMeasurement } from "../../src/measure/loss.js";
import { firingMeasurement } from "../../src/measure/neurons.js";
import { openModel } from "../../src/model/model.js";
import { range } from "../../src/support/lists.js";
import { BASE, backend, data, expectClose, FAMILIES, FINAL, measureAll, PARALLEL } from "../fixtures.js";
import { RUNS_SLOW } from "../slow.js";
import { tinyStudy } from "../study/studies.js";
import { tinyRecipe } from "../train/runs.js";

/** A GPU in software, from Debian's chromium. It also needs libvulkan1. */
const SWIFTSHADER = "/usr/lib/chromium/vk_swiftshader_icd.json";
process.env.VK_ICD_FILENAMES = SWIFTSHADER;

const DOCUMENTS = ["Tá an aimsir go breá inniu, buíochas le Dia.", "Tá an aimsir go dona."];
const lossOf = async (models, options) =>
  (await measureAll(lossMeasurement(DOCUMENTS), models, options)).map(({ nats }) => nats);

describe.runIf(RUNS_SLOW)("WebGPU gives the CPU's results", () => {
  test.each(["qwen2", "gemma2", "gpt-neox", "gpt2"])("for %s", async (name) => {
    const models = [await openModel(join(FAMILIES, name))];
    const gpu = new OnnxBackend({ device: "webgpu", threads: 1 });
    expectClose(await lossOf(models, { backend: gpu }), await lossOf(models, { backend }), 1e-3);
  });

  test("in a hybrid's retrieval, and its neurons' activations", async () => {
    const hybrid = { model: FINAL, base: BASE, take: "ffn@1", parallel: PARALLEL, pairs: 4 };
    const firing = firingMeasurement("any", async () => [Int32Array.from(range(20))]);
    const figuresOn = async (device) => {
      const options = { backend: new OnnxBackend({ device, threads: 1 }) };
      const [{ meanActivation }] = await measureAll(firing, [await openModel(FINAL)], options);
      return [(await retrieve({ ...hybrid, device })).accuracy, meanActivation];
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

  const small = tinyStudy({ checkpoints: [FINAL], tasks: [], draws: 1, pairs: 4, tokens: 64, lossBytes: 40 });
  await study(small);
  expect((await study({ ...small, precision: "float16" })).reused).toBe(0);
});

test("a blend's weights take one session, whichever of them are stored in half precision", async () => {
  const own = new OnnxBackend({ threads: 1 });
  const names = ["a", "b", "c", "d"];
  const program = {
    key: "sum of four weights",
    build: (graph) =>
      graph.output(
        "total",
        names.map((name) => graph.input(name)).reduce((x, y) => graph.add(x, y)),
      ),
  };
  // 0x4000 is 2 in bfloat16.
  const stored = { shape: [1, 2], dtype: "BF16", stored: { read: async (bytes) => bytes.set([0, 0x40, 0, 0x40]) } };
  const computed = { shape: [1, 2], dtype: "F32", read: async (values) => values.fill(1) };
  const opening = vi.spyOn(Session, "open");
  for (const halves of range(names.length)) {
    const inputs = {};
    for (const [at, name] of names.entries()) inputs[name] = await own.load(at < halves ? stored : computed);
    expect([...(await own.read((await own.run(program, inputs)).total))]).toEqual([4 + halves, 4 + halves]);
  }
  expect(opening.mock.calls.filter(([graph]) => graph.outputs.includes("total"))).toHaveLength(1);
  opening.mockRestore();
});
