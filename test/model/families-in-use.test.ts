// The families with kinds of layer of their own, through whole commands.
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { attribute, drift, neurons, repair, study, train } from "../../src/index.js";
import { hybridOf } from "../../src/model/hybrid.js";
import { openModel } from "../../src/model/model.js";
import { select } from "../../src/model/selector.js";
import { range, sum } from "../../src/support/lists.js";
import { backend, expectClose, FAMILIES, readJson, score, TEXT } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { RUNS_SLOW } from "../slow.js";
import { editedModel, movedFamily, tinyStudy } from "../study/studies.js";
import { afterStep, textLike, tinyRecipe } from "../train/runs.js";

describe.each(["qwen3.5-moe", ...(RUNS_SLOW ? ["apertus", "gemma4"] : [])])("%s", (family) => {
  const learn = async (start, text) => {
    const { out } = await train(
      tinyRecipe({ base: start, text, steps: 16, saveEvery: 16, window: 48, lr: 0.03, heldOutBytes: 0 }),
    );
    return join(out, "checkpoint-16");
  };

  test(`learns, and is studied${RUNS_SLOW ? " and repaired" : ""}`, async () => {
    const base = await learn(join(FAMILIES, family), { eng: textLike(TEXT.eng) });
    const model = await learn(base, { gle: textLike(TEXT.gle) });
    const sizes = { pairs: 8, tokens: 128, lossBytes: 200, attributionBytes: 100, draws: 1, tasks: [] };
    const { results } = await study(tinyStudy({ base, checkpoints: [model], ...sizes }));
    const { change, residual } = results.attribution.languages.gle;
    expect(change.value).toBeGreaterThan(0);
    // The manual promises 2%. With experts the loss also jumps, unseen by any gradient: by up to 3% over seven seeds.
    expect(Math.abs(residual)).toBeLessThan((family.endsWith("moe") ? 0.07 : 0.02) * change.value);
    expect(Object.keys(results.experts?.languages ?? {})).toEqual(family.endsWith("moe") ? ["eng", "gle"] : []);

    if (!RUNS_SLOW) return;
    const text = { keep: { gle: TEXT.gle }, restore: { eng: TEXT.eng }, batchBytes: 100, lossBytes: 1200 };
    const repaired = await repair({ base, model, ...text, retain: 0.6, steps: 1, threads: 1, out: scratchFolder() });
    expect(repaired.forgettingUndone).toBeGreaterThan(0);
  });

  test.runIf(RUNS_SLOW)("takes the same steps under torchrun", async () => {
    const recipe = { base: join(FAMILIES, family), steps: 4, lr: 0.01, weightDecay: 0.3 };
    const own = tinyRecipe({ ...recipe, executor: "torchrun", device: "cpu", processes: family === "gemma4" ? 2 : 1 });
    const stop = () => {
      throw new Error("Stopped.");
    };
    if (family.endsWith("moe")) await expect(train(own, { reporter: afterStep(3, stop) })).rejects.toThrow("Stopped.");
    const figures = (result) => [...result.steps.map(({ loss }) => loss), result.heldOut.at(-1).bitsPerByte.gle];
    expectClose(figures(await train(own)), figures(await train(tinyRecipe(recipe))), 1e-3);
  });
});

test("Gemma 4's hybrids that share work score as they do alone, and a layer that shares keys takes the swapped ones", async () => {
  const [base, model] = [await openModel(join(FAMILIES, "gemma4")), await openModel(await movedFamily("gemma4"))];
  const selectors = ["", "attention@0", "attention@1", "attention@2", "ffn@0", "layers@3", "embeddings"];
  const models = selectors.map((selector) => hybridOf(base, model, select(model.architecture, selector)));
  const requests = readJson(FAMILIES, "gemma4/reference.json").ids.map((ids) => ({ ids, scored: 3 }));
  const alone = [];
  for (const one of models) alone.push((await score([one], requests))[0]);
  expect(new Set(alone.map(String)).size).toBe(selectors.length);
  expectClose(await score(models, requests), alone, 1e-4);
  expect(select(model.architecture, "k_proj+v_proj").map(({ layer }) => layer)).toEqual([0, 0, 1, 1]);
});

describe("experts", async () => {
  const base = join(FAMILIES, "qwen3-moe");
  const { architecture } = await openModel(base);
  const { count, picks, size } = architecture.experts;

  test("are selected apart from their router", () => {
    const named = (selector) => select(architecture, selector).map(({ name }) => name);
    expect(named("router")).toEqual(["layers.0.mlp.gate.weight", "layers.2.mlp.gate.weight"]);
    expect(named("experts@2+router@2")).toEqual(named("ffn@2"));
  });

  test("a change planted in one is found there by drift and by attribution", async () => {
    const model = await editedModel(base, (name, values) => {
      if (name !== "layers.2.mlp.experts.down_proj") return;
      const isIn = (at) => Math.floor(at / size / architecture.hiddenSize) === 4;
      return { values: values.map((value, at) => (isIn(at) ? 0.5 * value : value)) };
    });
    const placesOf = (byLayer) =>
      byLayer.flatMap((own, layer) => own.flatMap((value, at) => (value ? [[layer, at]] : [])));
    const { experts } = await drift({ base, model });
    expect(placesOf(experts.map((own) => own.map(({ relative }) => relative)))).toEqual([[2, 4]]);
    const { languages } = await attribute({ base, model, text: { gle: TEXT.gle }, lossBytes: 300, threads: 1 });
    expect(placesOf(languages.gle.experts)).toEqual([[2, 4]]);
  });

  test("each language's use of them stands in for its neurons", async () => {
    const { experts } = await neurons({ model: base, text: TEXT, window: 32, tokens: 128, threads: 1 });
    for (const language of ["eng", "gle"]) expectClose(experts[language].map(sum), [picks, 0, picks], 1e-9);
    expect(experts.eng).not.toEqual(experts.gle);
  });

  test("only those in use are read, two at a time", async () => {
    const model = await openModel(base);
    const [load, free] = [backend.load.bind(backend), backend.free.bind(backend)];
    const [held, counts] = [new Set(), []];
    vi.spyOn(backend, "load").mockImplementation(async (tensor, options) => {
      const buffer = await load(tensor, options);
      if (tensor.parts) counts.push(held.add(buffer).size);
      return buffer;
    });
    vi.spyOn(backend, "free").mockImplementation((...buffers) => {
      for (const buffer of buffers) held.delete(buffer);
      free(...buffers);
    });
    await score([model], [{ ids: [0, 5], scored: 1 }]);
    const ofOneToken = counts.splice(0).length;
    await score([model], [{ ids: range(60), scored: 59 }]);
    vi.restoreAllMocks();
    // Two layers, and three matrices to an expert.
    expect([ofOneToken, counts.length, Math.max(...counts)]).toEqual([2 * 3 * picks, 2 * 3 * count, 2 * 3]);
  });
});
