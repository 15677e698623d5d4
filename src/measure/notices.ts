// What a reader must know about a result. These come from records, so a result from the store says the same.
import type { Model } from "../model/model.js";
import { groupDrift } from "../stats/drift-groups.js";
import { groupBy, layersText, listText } from "../support/lists.js";
import { sweepKey } from "./measurement.js";
import type { DriftRecord, RetrievalRecord, TaskRecord } from "./records.js";

/** Two models from independent random starts lie about √2 of their norm apart. */
const UNRELATED_DRIFT = 1;
/** A share of the answers. Training on short documents can teach a model to end its text at once. */
const MANY_EMPTY = 0.25;

/** The records of one measurement, by the name of the model. */
export type ByModel<Result> = [model: string, record: Result][];

/** A notice that holds for some of the models alone starts with their names. */
export function taskNotices(name: string, records: ByModel<TaskRecord>): string[] {
  const found = records.flatMap(([model, record]) => promptNotices(name, record).map((text) => ({ model, text })));
  const notices = [...groupBy(found, ({ text }) => text)].map(([text, own]) =>
    own.length === records.length ? text : `${listText(own.map(({ model }) => model))}: ${text}`,
  );
  for (const [model, record] of records) {
    if (record.kind !== "generation") continue;
    const empty = record.items.filter(({ generated }) => !generated.trim()).length;
    if (empty <= MANY_EMPTY * record.items.length) continue;
    notices.push(
      `${model} wrote nothing for ${empty} of ${record.items.length} items of ${name}, so its score says little of what it knows.`,
    );
  }
  return notices;
}

function promptNotices(name: string, record: TaskRecord): string[] {
  const { items, truncated } = record;
  const share = (count: number): string => `${count} of ${items.length} items of ${name}`;
  const notices: string[] = [];
  if (truncated > 0) notices.push(`${share(truncated)} were too long for the model, and were cut from the left.`);
  if (record.kind !== "generation" && record.spanning > 0) {
    notices.push(
      `In ${share(record.spanning)}, a token spans the join of prompt and choice, so the choice was encoded alone. ` +
        "lm-evaluation-harness scores these differently.",
    );
  }
  return notices;
}

const LAYER_FAULTS = [
  [
    "sinkLayers",
    "attention sinks can dominate the pooled vectors: a few tokens of huge norm, alike in every sentence. Retrieval " +
      "there may be far too low. Leave out --pooling to drop them.",
  ],
  [
    "outlierLayers",
    "one feature holds over a quarter of the variance between sentences. It weighs on every cosine, centred or not, " +
      "so a dip in retrieval there need not be a loss of meaning.",
  ],
  [
    "unstableLayers",
    "the margin's denominator is near zero or negative for some pairs, so margin accuracy there is unreliable. " +
      "Compare it with plain cosine.",
  ],
] as const;

/** Checkpoints mostly inherit these faults, so models that have one in the same layers share a notice. */
export function retrievalNotices(records: ByModel<RetrievalRecord>): string[] {
  return LAYER_FAULTS.flatMap(([key, fault]) => {
    const faulty = records.filter(([, record]) => record[key]?.length);
    return [...groupBy(faulty, ([, record]) => layersText(record[key] ?? []))].map(([layers, own]) => {
      const isEvery = own.length === records.length && own.length > 2;
      return `In ${layers} of ${isEvery ? "every model" : listText(own.map(([model]) => model))}, ${fault}`;
    });
  });
}

export function driftNotices(baseName: string, modelName: string, record: DriftRecord): string[] {
  const notices: string[] = [];
  const relative = groupDrift(record.matrices, "relative") ?? 0;
  if (relative > UNRELATED_DRIFT) {
    notices.push(
      `${modelName} differs from ${baseName} by ${relative.toFixed(2)} times the size of the weights, about as much ` +
        "as an unrelated model would. Check that it was trained from this base.",
    );
  }
  if (record.roundingDrift !== null) {
    notices.push(
      `${modelName} is stored in a coarser type than ${baseName}. That rounding alone gives a drift of ` +
        `${record.roundingDrift.toExponential(2)}.`,
    );
  }
  if (record.matrices.some((matrix) => matrix.baseNorm === 0)) {
    notices.push(`${baseName} has matrices of all zeros, which relative drift leaves out.`);
  }
  return notices;
}

export function pathNotice(base: Model, model: Model): string | null {
  if (sweepKey(base) === sweepKey(model)) return null;
  return (
    `Attribution keeps the tokenizer and settings of ${model.name}, and the rows of its new tokens. So it starts from ` +
    `the weights of ${base.name} under those, whose loss may not be that model's own.`
  );
}
