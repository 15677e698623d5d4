import { cpSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { memoryTensor } from "../../src/checkpoint/tensor.js";
import { writeModel } from "../../src/model/export.js";
import { slotsOf } from "../../src/model/layout.js";
import { openModel } from "../../src/model/model.js";
import { valuesOf } from "../checkpoint/layouts.js";
import { BASE, data, FAMILIES, FIXTURES, PARALLEL, RUN, readJson, referenceGradients, TEXT } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";

/** For the tests that ask nothing of the scores' precision. */
export const FEW = { pairs: 6, tokens: 64, lossBytes: 120, draws: 1 };

export function tinyStudy(changes = {}) {
  const small = { pairs: 16, window: 32, tokens: 1024, lossBytes: 300, attributionBytes: 0, draws: 2, threads: 1 };
  const tasks = [{ task: `sib200:${data("sib200")}`, shots: 1, limit: 4 }];
  const out = join(scratchFolder(), "study");
  return {
    name: "tiny",
    base: BASE,
    checkpoints: [RUN],
    parallel: PARALLEL,
    text: TEXT,
    tasks,
    ...small,
    health: false,
    out,
    ...changes,
  };
}

/** A run's folder with copies of these steps of the tiny run. */
export function runWith(steps, folder = scratchFolder()) {
  for (const step of steps)
    cpSync(join(RUN, `checkpoint-${step}`), join(folder, `checkpoint-${step}`), { recursive: true });
  return folder;
}

export function storedFiles(out) {
  const store = join(out, "store");
  return readdirSync(store, { recursive: true })
    .filter((name) => name.endsWith(".json"))
    .map((name) => join(store, name))
    .sort();
}

/** Writes a copy of a model. `change(name, values)` edits values in place, or returns `{ values, shape, dtype }`. */
export async function editedModel(source, change, { config = {}, folder = scratchFolder() } = {}) {
  const model = await openModel(source);
  const tensors = new Map();
  for (const [name, tensor] of model.tensors) {
    const values = await valuesOf(tensor);
    const edited = { values, shape: tensor.shape, dtype: tensor.dtype, ...(await change(name, values)) };
    if (edited.values) tensors.set(name, memoryTensor(edited.values, edited.shape, edited.dtype));
  }
  const architecture = { ...model.architecture, vocabularySize: [...tensors.values()][0].shape[0] };
  await writeModel({ ...model, architecture, tensors, config: { ...model.config, ...config } }, folder);
  return folder;
}

/** Results apart from the folder that they lie in. */
export function portable({ results }) {
  return JSON.parse(JSON.stringify(results).replaceAll(JSON.stringify(results.settings.out).slice(1, -1), "OUT"));
}

/** A family's fixture after the change that reference/attribution.py makes. */
export async function movedFamily(family, folder?) {
  const { shrink, step } = readJson(FIXTURES, "attribution.json");
  const { architecture } = await openModel(join(FAMILIES, family));
  const gradients = await referenceGradients(family);
  const change = async (name, values) => {
    if (slotsOf(architecture).find((slot) => slot.name === name).isFixed) return;
    const gradient = await valuesOf(gradients.get(name));
    return { values: values.map((value, at) => shrink * value - step * gradient[at]), dtype: "F32" };
  };
  return editedModel(join(FAMILIES, family), change, { folder });
}

/** A copy of a model with more tokens, whose rows start as those of others. */
export async function extendedModel(source, added) {
  const { vocabularySize, hiddenSize } = (await openModel(source)).architecture;
  const folder = await editedModel(source, (name, values) => {
    if (!/embed_tokens|lm_head/.test(name)) return;
    const rows = values.subarray(40 * hiddenSize, (40 + added.length) * hiddenSize);
    return { shape: [vocabularySize + added.length, hiddenSize], values: Float32Array.from([...values, ...rows]) };
  });
  const tokenizer = readJson(folder, "tokenizer.json");
  const flags = { single_word: false, lstrip: false, rstrip: false, normalized: false, special: false };
  tokenizer.added_tokens.push(...added.map((content, index) => ({ id: vocabularySize + index, content, ...flags })));
  writeFileSync(join(folder, "tokenizer.json"), JSON.stringify(tokenizer));
  return folder;
}

/** A copy of a model in which two tokens have traded places. It computes the same. */
export async function reorderedModel(source, first, second) {
  const {
    architecture: { hiddenSize },
    tokenizer,
  } = await openModel(source);
  const folder = await editedModel(source, (name, values) => {
    if (!/embed_tokens|lm_head/.test(name)) return;
    const row = values.slice(first * hiddenSize, (first + 1) * hiddenSize);
    values.copyWithin(first * hiddenSize, second * hiddenSize, (second + 1) * hiddenSize).set(row, second * hiddenSize);
  });
  const json = readJson(folder, "tokenizer.json");
  Object.assign(json.model.vocab, { [tokenizer.token(first)]: second, [tokenizer.token(second)]: first });
  writeFileSync(join(folder, "tokenizer.json"), JSON.stringify(json));
  return folder;
}
