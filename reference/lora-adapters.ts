// cptscope's side of the comparison with PEFT. `lora_steps.py` runs it to get adapters, and the tests to get losses.
import { mkdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import type { Backend, Span } from "../src/backend/backend.js";
import { OnnxBackend } from "../src/backend/onnx/backend.js";
import { holdsTokens } from "../src/model/layout.js";
import { openModel, type StoredModel } from "../src/model/model.js";
import { select } from "../src/model/selector.js";
import { factorNames } from "../src/model/sublayers/sublayer.js";
import { silentReporter } from "../src/support/reporter.js";
import { adaptableMatrices, adapterBaseOf, withFactors, writeAdapter } from "../src/train/lora.js";
import { type StepResult, Trainer } from "../src/train/trainer.js";

const FIXTURES = join(import.meta.dirname, "../test/fixtures");

export interface LoraRun {
  /** A folder of the fixtures. */
  model: string;
  selector: string;
  rank: number;
  alpha: number;
  rates: number[];
  /** These rows of the embeddings and head are trained too. */
  rows?: Span;
}

/** Takes a step for each rate, and writes the adapter before and after into `start` and `end` of `folder`. */
export async function trainAdapter(
  { model, selector, rank, alpha, rates, rows }: LoraRun,
  folder: string,
  backend: Backend,
): Promise<{ base: StoredModel; results: StepResult[] }> {
  const { settings, batches } = JSON.parse(await readFile(join(FIXTURES, "training/steps.json"), "utf8"));
  // For its tokenizer, which the wrappers lack.
  const base = await openModel(join(FIXTURES, model), { base: await openModel(join(FIXTURES, "families/llama")) });
  const matrices = adaptableMatrices(select(base.architecture, selector), silentReporter);
  const start = withFactors(base, { rank, alpha, matrices }, 0);
  const tables = [...base.tensors.keys()].filter((name) => rows && holdsTokens(base.architecture, name));
  const learned = [...matrices.flatMap(factorNames), ...tables];
  const trainer = await Trainer.create(start, learned, { ...settings, tokenRows: rows }, backend);
  const save = async (name: string): Promise<void> => {
    await mkdir(join(folder, name), { recursive: true });
    await writeAdapter(trainer.model, await adapterBaseOf(base), join(folder, name), rows && { tables, rows });
  };
  await save("start");
  const results: StepResult[] = [];
  for (const [step, rate] of rates.entries()) {
    const windows = batches[step].map((ids: number[]) => Int32Array.from(ids));
    results.push(await trainer.step(windows, rate));
  }
  await save("end");
  return { base, results };
}

if (process.argv[1] === import.meta.filename) {
  const [runs, out] = process.argv.slice(2);
  for (const [index, run] of (JSON.parse(runs) as LoraRun[]).entries())
    await trainAdapter(run, join(out, String(index)), new OnnxBackend({ threads: 1 }));
}
