// What all measures that run the model have in common: data is tokenized once, then any number of variants share a pass.
import type { Cost } from "../model/cost.js";
import type { RunContext } from "../model/forward.js";
import type { Model } from "../model/model.js";
import type { Runtime } from "../runtime/runtime.js";
import { digestOf } from "../support/digest.js";
import { InputError } from "../support/errors.js";
import { type Reporter, silentReporter } from "../support/reporter.js";
import { formatBytes } from "../support/settings.js";

/** Takes each model's result as soon as it is finished. `model` is an index. */
export type Deliver<Result> = (model: number, result: Result) => Promise<void>;

/** A measurement made ready for the models of one tokenizer and architecture. */
export interface Prepared<Result> {
  cost(models: readonly Model[], memory: number): Cost;
  run(models: readonly Model[], context: RunContext, deliver: Deliver<Result>): Promise<void>;
}

export interface Measurement<Result> {
  label: string;
  /** The data and settings: everything but the model that the result depends on. */
  identity(model: Model): unknown | Promise<unknown>;
  /** Refuses data that this model cannot take. */
  prepare(model: Model): Promise<Prepared<Result>>;
}

/** Models with the same value here can share one pass. */
export function passKey(model: Model): string {
  return digestOf([model.architecture, model.tokenizer.digest]);
}

/** Does `work` once for all the models that share a tokenizer and an architecture. */
export function oncePerKind<Value>(work: (model: Model) => Promise<Value>): (model: Model) => Promise<Value> {
  const done = new Map<string, Promise<Value>>();
  return (model) => {
    const key = passKey(model);
    const value = done.get(key) ?? work(model);
    done.set(key, value);
    return value;
  };
}

export function defineMeasurement<Result>(measurement: Measurement<Result>): Measurement<Result> {
  return { ...measurement, prepare: oncePerKind(measurement.prepare) };
}

export function requireMemory(label: string, { leastBytes }: Cost, runtime: Runtime): void {
  if (leastBytes <= runtime.memory) return;
  throw new InputError(
    `Measuring ${label} needs at least ${formatBytes(leastBytes)} of memory for one layer and the longest text, but ` +
      `the limit is ${formatBytes(runtime.memory)}. Raise --memory.`,
  );
}

/** Also refuses data that the model cannot take. */
export async function checkScoringMemory(
  { label, prepare }: Measurement<unknown>,
  model: Model,
  runtime: Runtime,
): Promise<void> {
  requireMemory(label, (await prepare(model)).cost([model], runtime.memory), runtime);
}

export interface MeasureOptions {
  runtime: Runtime;
  reporter?: Reporter;
  chunkRows?: number;
}

/** The models must have one tokenizer and architecture. */
export async function measureAll<Result>(
  measurement: Measurement<Result>,
  models: readonly Model[],
  { runtime, reporter = silentReporter, chunkRows }: MeasureOptions,
): Promise<Result[]> {
  const prepared = await measurement.prepare(models[0]);
  const cost = prepared.cost(models, runtime.memory);
  requireMemory(measurement.label, cost, runtime);
  const progress = reporter.progress(measurement.label, cost.flops);
  const results: Result[] = [];
  try {
    await prepared.run(models, { runtime, progress, chunkRows }, async (model, result) => {
      results[model] = result;
    });
  } finally {
    progress.finish();
  }
  return results;
}

export async function measureOne<Result>(
  measurement: Measurement<Result>,
  model: Model,
  options: MeasureOptions,
): Promise<Result> {
  return (await measureAll(measurement, [model], options))[0];
}
