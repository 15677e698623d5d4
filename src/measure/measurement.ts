// What all measures that run the model have in common: data is tokenized once, then any number of models share a sweep.

import type { Backend, Budget } from "../backend/backend.js";
import { requireAgreement } from "../engine/agreement.js";
import { type Cost, workBytes } from "../engine/cost.js";
import type { RunContext } from "../engine/forward.js";
import type { Model } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { digestOf } from "../support/files.js";
import { cached } from "../support/lists.js";
import { type Reporter, silentReporter, withProgress } from "../support/reporter.js";
import { formatBytes } from "../support/settings.js";

/** Takes each model's result as soon as it is finished. `model` is an index. */
export type Deliver<Result> = (model: number, result: Result) => Promise<void>;

/** By model: log-likelihoods by the digests of their continuations. A run skips those that all have, and adds the rest. */
type KnownScores = readonly Map<string, number>[];

/** A measurement made ready for the models of one tokenizer and architecture. */
export interface Prepared<Result> {
  cost(models: readonly Model[], budget: Budget): Cost;
  run(models: readonly Model[], context: RunContext, deliver: Deliver<Result>, known?: KnownScores): Promise<void>;
}

export interface Measurement<Result> {
  label: string;
  /** The data and settings: everything but the model that the result depends on. */
  identity(model: Model): unknown | Promise<unknown>;
  /** Refuses data that this model cannot take. */
  prepare(model: Model): Promise<Prepared<Result>>;
}

/** Models with the same value here can share one sweep. */
export function sweepKey(model: Model): string {
  return digestOf([model.architecture, model.tokenizer.digest]);
}

/** Does `work` once for all the models that share a tokenizer and an architecture. */
export function oncePerKind<Value>(work: (model: Model) => Promise<Value>): (model: Model) => Promise<Value> {
  const done = new Map<string, Promise<Value>>();
  return (model) => cached(done, sweepKey(model), () => work(model));
}

export function defineMeasurement<Result>(measurement: Measurement<Result>): Measurement<Result> {
  return { ...measurement, prepare: oncePerKind(measurement.prepare) };
}

/** The `run` of a measurement whose models share no sweep. */
export function oneByOne<Result>(
  measure: (model: Model, context: RunContext) => Promise<Result>,
): Prepared<Result>["run"] {
  return async (models, context, deliver) => {
    for (const [index, model] of models.entries()) await deliver(index, await measure(model, context));
  };
}

/** The same work on models that are first changed so. */
export function onChanged<Result>({ cost, run }: Prepared<Result>, change: (model: Model) => Model): Prepared<Result> {
  return { cost, run: (models, ...rest) => run(models.map(change), ...rest) };
}

/** By model. */
export async function resultsOf<Result>(
  { run }: Prepared<Result>,
  models: readonly Model[],
  context: RunContext,
): Promise<Result[]> {
  const results: Result[] = [];
  await run(models, context, async (model, result) => {
    results[model] = result;
  });
  return results;
}

export function requireMemory(label: string, { leastBytes }: Cost, { budget }: Backend): void {
  if (leastBytes <= workBytes(budget)) return;
  throw new InputError(
    `Measuring ${label} needs at least ${formatBytes(leastBytes / budget.workShare)} of memory for one layer and the longest text, but ` +
      `the limit is ${formatBytes(budget.memory)}. Raise ${budget.memoryFlag}.`,
  );
}

/** Also refuses data that the model cannot take. */
export async function checkScoringMemory(
  { label, prepare }: Measurement<unknown>,
  model: Model,
  backend: Backend,
): Promise<void> {
  requireMemory(label, (await prepare(model)).cost([model], backend.budget), backend);
}

/** Without the store. A backend other than the CPU in float32 is checked first. */
export async function measureOne<Result>(
  { label, prepare }: Omit<Measurement<Result>, "identity">,
  model: Model,
  { reporter = silentReporter, ...context }: Omit<RunContext, "progress"> & { reporter?: Reporter },
): Promise<Result> {
  const { backend } = context;
  const prepared = await prepare(model);
  const cost = prepared.cost([model], backend.budget);
  requireMemory(label, cost, backend);
  await requireAgreement(model, backend, "forward");
  return withProgress(reporter, label, cost.flops, async (progress) => {
    return (await resultsOf(prepared, [model], { ...context, progress }))[0];
  });
}
