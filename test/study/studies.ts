import { cpSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { memoryTensor } from "../../src/checkpoint/memory-tensor.js";
import { writeModel } from "../../src/model/export.js";
import { openModel } from "../../src/model/model.js";
import { valuesOf } from "../checkpoint/layouts.js";
import { BASE, data, PARALLEL, RUN, TEXT } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";

export function tinyStudy(changes = {}) {
  const small = { pairs: 16, window: 32, tokens: 1024, lossBytes: 300, draws: 2, threads: 1 };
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
