// Compares cptscope with what real_model.py wrote for a real model.
// Usage: npx tsx reference/real_model_check.ts MODEL REFERENCE.json SIB200_DIR
import { readFile } from "node:fs/promises";
import { OnnxBackend } from "../src/backend/onnx/backend.js";
import { measureOne } from "../src/measure/measurement.js";
import type { ChoiceRecord } from "../src/measure/records.js";
import { taskMeasurement } from "../src/measure/tasks.js";
import { type Model, openModel } from "../src/model/model.js";
import { silentReporter } from "../src/support/reporter.js";
import { loadTask } from "../src/tasks/load.js";
import { pooledStates } from "./pooled-states.js";

const STATE_TOLERANCE = 1e-4;
const LIKELIHOOD_TOLERANCE = 5e-3;

interface Reference {
  parallel: { sentences: string[]; pooled: number[][][] }[];
  sib200: { shots: number; prompts: string[]; items: { logLikelihoods: number[] }[] };
}

const backend = new OnnxBackend();

/** The largest ‖ours - theirs‖ / ‖theirs‖ of any sentence at any layer. */
async function worstStateError(model: Model, { parallel }: Reference): Promise<number> {
  const expected = parallel.flatMap((side) => side.pooled);
  const sentences = await model.tokenizer.encode(
    parallel.flatMap((side) => side.sentences),
    "sentence",
  );
  const pooled = await pooledStates(model, sentences, { backend, progress: silentReporter.progress("", 0) });
  const errors = expected.flatMap((layers, sentence) =>
    layers.map(
      (theirs, layer) =>
        Math.hypot(...theirs.map((value, column) => value - pooled[sentence][layer][column])) / Math.hypot(...theirs),
    ),
  );
  return Math.max(...errors);
}

async function worstLikelihoodError(model: Model, { sib200 }: Reference, folder: string): Promise<number> {
  const task = await loadTask(`sib200:${folder}`, { shots: sib200.shots });
  if (task.kind !== "choice") throw new Error("SIB-200 is multiple choice.");
  const items = task.items.slice(0, sib200.items.length);
  if (items.some((item, index) => item.context !== sib200.prompts[index])) throw new Error("The prompts differ.");
  const record = (await measureOne(taskMeasurement({ ...task, items }), model, { backend })) as ChoiceRecord;
  const errors = record.items.flatMap(({ logLikelihoods }, item) =>
    logLikelihoods.map((value, choice) => Math.abs(value - sib200.items[item].logLikelihoods[choice])),
  );
  return Math.max(...errors);
}

const [source, referenceFile, sib200Folder] = process.argv.slice(2);
const reference: Reference = JSON.parse(await readFile(referenceFile, "utf8"));
const model = await openModel(source);
const states = await worstStateError(model, reference);
const likelihoods = await worstLikelihoodError(model, reference, sib200Folder);
console.log(`Pooled states: ${states.toExponential(1)} relative. Log-likelihoods: ${likelihoods.toExponential(1)}.`);
process.exitCode = states < STATE_TOLERANCE && likelihoods < LIKELIHOOD_TOLERANCE ? 0 : 1;
