import { cpSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readSafetensors } from "../../src/checkpoint/safetensors.js";
import { listSeries } from "../../src/checkpoint/series.js";
import { memoryTensor } from "../../src/checkpoint/tensor.js";
import { writeModel } from "../../src/model/export.js";
import { openModel, weightsDigest } from "../../src/model/model.js";
import { InputError } from "../../src/support/errors.js";
import { product } from "../../src/support/lists.js";
import { silentReporter } from "../../src/support/reporter.js";
import { initialModel } from "../../src/train/initial-model.js";
import { learningRateAt } from "../../src/train/recipe.js";
import { train } from "../../src/train/train.js";
import { scratchFolder } from "../scratch.js";
import { BASE, ENGLISH, IRISH, tinyRecipe } from "./runs.js";

const FAMILIES = "test/fixtures/families";

async function valuesOf(tensor) {
  const values = new Float32Array(product(tensor.shape));
  await tensor.read(values);
  return values;
}

async function changedTensors(base, checkpoint) {
  const [before, after] = [await openModel(base), await openModel(checkpoint)];
  const changed = [];
  for (const [name, tensor] of before.tensors) {
    if ((await tensor.digest()) !== (await after.tensors.get(name).digest())) changed.push(name);
  }
  return changed;
}

test("training lowers the held-out loss, and leaves a series with its log", async () => {
  const details = [];
  const progress = () => ({ advance: (_, detail) => details.push(detail), finish() {} });
  const recipe = tinyRecipe({ steps: 10, saveEvery: 4, heldOut: [`eng=${ENGLISH}`] });
  const result = await train(recipe, { reporter: { notice() {}, progress } });
  expect(result.heldOut.map(({ step }) => step)).toEqual([0, 4, 8, 10]);
  expect(Object.keys(result.heldOut[0].bitsPerByte)).toEqual(["eng", "gle"]);
  expect(result.heldOut[3].bitsPerByte.gle).toBeLessThan(result.heldOut[0].bitsPerByte.gle - 0.1);
  expect(result).toMatchObject({ tokens: 320, trainedParameters: 78_752, totalParameters: 78_752 });
  expect(details).toContainEqual(expect.stringMatching(/^step 10\/10, loss \d\.\d{3}, \d+ tokens\/s$/));

  const { checkpoints, unfinished } = await listSeries([recipe.out]);
  expect([checkpoints.map(({ step }) => step), unfinished]).toEqual([[4, 8, 10], []]);
  expect(checkpoints[2].log).toEqual(result.steps);
  const state = JSON.parse(readFileSync(join(recipe.out, "checkpoint-4", "trainer_state.json"), "utf8"));
  expect(state.log_history.at(-1)).toMatchObject({
    step: 4,
    eval_gle_bits_per_byte: result.heldOut[1].bitsPerByte.gle,
  });
});

test("@interface of a study trains just those tensors, and frozen bfloat16 ones keep their bytes", async () => {
  const [base, study] = [scratchFolder(), scratchFolder()];
  const model = await openModel(BASE);
  const tensors = new Map();
  for (const [name, tensor] of model.tensors)
    tensors.set(name, memoryTensor(await valuesOf(tensor), tensor.shape, "BF16"));
  await writeModel({ ...model, tensors }, base);
  writeFileSync(
    join(study, "results.json"),
    JSON.stringify({ hub: { hub: [1, 2, 3, 4], interface: [0, 5], hubFound: true } }),
  );

  const { checkpoints, trainedParameters } = await train(
    tinyRecipe({ base, study, only: "attention@interface", steps: 2 }),
  );
  const { directory } = checkpoints[0];
  const expected = [0, 5].flatMap((layer) =>
    [..."qkvo"].map((kind) => `layers.${layer}.self_attn.${kind}_proj.weight`),
  );
  expect(await changedTensors(base, directory)).toEqual(expected);
  expect(trainedParameters).toBe(2 * (2 * 32 * 32 + 2 * 16 * 32));
  expect((await readSafetensors(join(directory, "resume", "optimizer.safetensors"))).size).toBe(2 * expected.length);
});

test("the head of a tied model is its embeddings", async () => {
  const base = join(FAMILIES, "llama");
  const { checkpoints, notices } = await train(tinyRecipe({ base, only: "head", steps: 1 }));
  expect(await changedTensors(base, checkpoints[0].directory)).toEqual(["embed_tokens.weight"]);
  expect(notices).toContainEqual(expect.stringContaining("one tensor"));
});

test("a run from scratch saves its start as a base, outside the series", async () => {
  const recipe = tinyRecipe({ base: undefined, config: join(FAMILIES, "qwen2", "config.json"), tokenizer: FAMILIES });
  const result = await train(recipe);
  expect(result.steps[0].loss).toBeCloseTo(Math.log((await openModel(result.base)).architecture.vocabularySize), 1);
  expect((await listSeries([recipe.out])).checkpoints.map(({ step }) => step)).toEqual([2, 4, 6]);
  const digestFor = async (seed) => weightsDigest(await initialModel({ ...recipe, seed }, silentReporter));
  expect(await weightsDigest(await openModel(result.base))).toBe(await digestFor(0));
  expect(await digestFor(1)).not.toBe(await digestFor(0));
});

test("initial weights follow each family's rules", async () => {
  const read = async (family, name) => {
    const model = await initialModel({ config: join(FAMILIES, family), seed: 0 }, silentReporter);
    return valuesOf(model.tensors.get(name));
  };
  const deviation = (values) => Math.hypot(...values) / Math.sqrt(values.length);
  expect(new Set(await read("gemma2", "norm.weight"))).toEqual(new Set([0]));
  expect(new Set(await read("gpt2", "ln_f.weight"))).toEqual(new Set([1]));
  expect(new Set(await read("qwen2", "layers.0.self_attn.q_proj.bias"))).toEqual(new Set([0]));
  expect(deviation(await read("gpt2", "h.0.mlp.c_fc.weight"))).toBeCloseTo(0.02, 2);
  expect(deviation(await read("gpt2", "h.0.mlp.c_proj.weight"))).toBeLessThan(0.012);
});

test("a padding token of -1 is the last row, as in PyTorch", async () => {
  const [tokenizer, config] = [join(FAMILIES, "llama"), join(scratchFolder(), "config.json")];
  const given = JSON.parse(readFileSync(join(tokenizer, "config.json"), "utf8"));
  writeFileSync(config, JSON.stringify({ ...given, pad_token_id: -1 }));
  const model = await initialModel({ config, tokenizer, seed: 0 }, silentReporter);
  const values = await valuesOf(model.tensors.get("embed_tokens.weight"));
  expect(values.findLastIndex((value) => value !== 0)).toBe(values.length - given.hidden_size - 1);
});

test("a token budget, the default window and a repeated corpus are all announced", async () => {
  const result = await train(
    tinyRecipe({ steps: undefined, tokens: "5.5K", window: undefined, only: "final-norm", heldOutBytes: 0 }),
  );
  expect(result).toMatchObject({ tokens: 6 * 2 * 512, heldOut: [] });
  expect(result.notices).toEqual([
    expect.stringContaining("Windows have 512 tokens"),
    expect.stringContaining("repeats"),
  ]);
});

test.each([0, 200])(
  "a loss that is not finite stops the run and keeps the last good checkpoint (%i bytes held out)",
  async (heldOutBytes) => {
    const recipe = tinyRecipe({ lr: 1e4, weightDecay: 1, warmup: 0, steps: 40, saveEvery: 1, heldOutBytes });
    const error = await train(recipe).catch((caught) => caught);
    expect(error).toBeInstanceOf(InputError);
    const last = (await listSeries([recipe.out])).checkpoints.at(-1);
    expect(error.message).toContain(`training has stopped. The last good checkpoint is ${last.source}.`);
    for (const tensor of (await openModel(last.source)).tensors.values()) {
      expect((await valuesOf(tensor)).every(Number.isFinite)).toBe(true);
    }
  },
);

test("weights that overflow are not saved, and the folder stays free for another try", async () => {
  const recipe = tinyRecipe({ lr: 1e39, saveEvery: 1 });
  await expect(train(recipe)).rejects.toThrow(/After step 1, .* is not finite.*No checkpoint was saved/);
  expect((await train({ ...recipe, lr: 1e-3, steps: 1 })).steps).toHaveLength(1);
});

test.each([
  [{ window: 513 }, "has 512 positions"],
  [{ only: "attention@hub" }, "pass --study DIR"],
  [{ only: " " }, "names no tensors"],
  [{ text: [IRISH, "absent.txt"] }, "absent.txt"],
  [{ text: [IRISH, IRISH] }, "given twice"],
  [{ mix: { eus: 1 } }, 'The mix names "eus"'],
  [{ text: { gle: IRISH, eng: ENGLISH }, mix: { gle: 1 } }, 'leaves out the text for "eng"'],
  [{ mix: { gle: 5 }, steps: undefined }, "If it is a ratio"],
  [{ tokens: 100 }, '"steps" and "tokens" are both given'],
  [{ steps: undefined, tokens: "1T" }, "past the limit"],
  [{ base: undefined }, "Give --base MODEL"],
  [{ processes: 2 }, "needs --executor torchrun"],
  [{ saveEvrey: 2 }, 'Did you mean "saveEvery"?'],
])("bad input is refused before anything is written: %j", async (changes, message) => {
  const recipe = tinyRecipe(changes);
  await expect(train(recipe)).rejects.toThrow(message);
  expect(existsSync(recipe.out)).toBe(false);
});

test("text that is all held out is refused", async () => {
  const copy = join(scratchFolder(), "copy.txt");
  cpSync(IRISH, copy);
  await expect(train(tinyRecipe({ heldOut: { gle: copy }, heldOutBytes: 10 ** 6 }))).rejects.toThrow(
    "none to train on",
  );
});

test("the rate rises to its peak, then falls along a cosine", () => {
  const rates = [1, 7, 8, 39, 100].map((step) => learningRateAt(step, { steps: 100, lr: 7, warmup: 0.07 }));
  expect(rates).toEqual([1, 7, 7, expect.closeTo(5.25, 9), expect.closeTo(0.002, 4)]);
});

test("callbacks hear of each step, and of each checkpoint once it is whole", async () => {
  const [steps, saved] = [[], []];
  const onCheckpoint = async ({ step, directory, heldOut }) => {
    await openModel(directory);
    saved.push([step, steps.length, Object.keys(heldOut)]);
  };
  const result = await train(tinyRecipe(), { onStep: (step) => steps.push(step), onCheckpoint });
  expect(steps).toEqual(result.steps);
  expect(saved).toEqual([2, 4, 6].map((step) => [step, step, ["gle"]]));
});

test("checkpoints keep the base's end tokens for generation", async () => {
  const base = scratchFolder();
  cpSync(BASE, base, { recursive: true });
  writeFileSync(join(base, "generation_config.json"), '{"eos_token_id": [1, 60]}');
  const { checkpoints } = await train(tinyRecipe({ base, steps: 1, heldOutBytes: 0 }));
  expect((await openModel(checkpoints[0].directory)).generation?.settings).toEqual({ eos_token_id: [1, 60] });
});
