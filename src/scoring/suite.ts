// Retrieval, the tasks and the loss of a model, as requests to the workbench.

import type { Measurement } from "../measure/measurement.js";
import { type ByModel, retrievalNotices, taskNotices } from "../measure/notices.js";
import type { Hits, LossRecord, RetrievalRecord, TaskRecord } from "../measure/records.js";
import type { Model } from "../model/model.js";
import type { Work } from "../store/workbench.js";
import { groupBy, mapValues } from "../support/lists.js";

/** Retrieval and loss go by language, and tasks by name. */
export interface OutcomeRecords {
  retrieval: Record<string, RetrievalRecord>;
  tasks: Record<string, TaskRecord>;
  loss: Record<string, LossRecord>;
}

export type OutcomeMeasurements = {
  [Kind in keyof OutcomeRecords]: Map<string, Measurement<OutcomeRecords[Kind][string]>>;
};

export function everyMeasurement({ retrieval, tasks, loss }: OutcomeMeasurements): Measurement<unknown>[] {
  return [...retrieval.values(), ...tasks.values(), ...loss.values()];
}

export function planOutcomes(
  measurements: OutcomeMeasurements,
  model: Model,
  { withTasks = true } = {},
): Work<OutcomeRecords> {
  const own = withTasks ? measurements : { ...measurements, tasks: new Map() };
  return {
    requests: everyMeasurement(own).map((measurement) => ({ subject: model.name, measurement, models: [model] })),
    gather: (workbench) => readOutcomes(own, (measurement) => workbench.read(measurement, model)),
  };
}

/** One after another, since `read` may be the measuring itself. */
export async function readOutcomes(
  { retrieval, tasks, loss }: OutcomeMeasurements,
  read: <Result>(measurement: Measurement<Result>) => Promise<Result>,
): Promise<OutcomeRecords> {
  const each = async <Result>(some: Map<string, Measurement<Result>>): Promise<Record<string, Result>> => {
    const entries: [string, Result][] = [];
    for (const [name, measurement] of some) entries.push([name, await read(measurement)]);
    return Object.fromEntries(entries);
  };
  return { retrieval: mapValues(await each(retrieval), offHeap), tasks: await each(tasks), loss: await each(loss) };
}

export function outcomeNotices(records: ByModel<OutcomeRecords>): string[] {
  const byName = <Result>(kindOf: (own: OutcomeRecords) => Record<string, Result>): [string, ByModel<Result>][] => {
    const all = records.flatMap(([model, own]) => Object.entries(kindOf(own)).map((entry) => ({ model, entry })));
    return [...groupBy(all, ({ entry }) => entry[0])].map(([name, own]) => [
      name,
      own.map(({ model, entry }) => [model, entry[1]]),
    ]);
  };
  return [
    ...byName(({ retrieval }) => retrieval).flatMap(([, own]) => retrievalNotices(own)),
    ...byName(({ tasks }) => tasks).flatMap(([name, own]) => taskNotices(name, own)),
  ];
}

/** A large study holds hundreds of millions of hits, which as plain arrays would pass the limit of Node's heap. */
function offHeap({ hits, views, ...layers }: RetrievalRecord): RetrievalRecord {
  const packed = (some: Hits): Hits => some.map((layer) => Float32Array.from(layer));
  const packedViews = Object.entries(views).map(([view, some]) => [view, packed(some)]);
  return { hits: packed(hits), views: Object.fromEntries(packedViews), ...layers };
}
