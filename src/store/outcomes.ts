// Retrieval, the tasks and the loss of a model, as requests to the workbench.

import type { Measurement } from "../measure/measurement.js";
import { retrievalNotices, taskNotices } from "../measure/notices.js";
import type { Hits, LossRecord, RetrievalRecord, TaskRecord } from "../measure/records.js";
import type { Model } from "../model/model.js";
import { mapValues } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import type { Work } from "./workbench.js";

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

/** Notices are given for whole models, and not for their variants. */
export function planOutcomes(
  measurements: OutcomeMeasurements,
  model: Model,
  reporter: Reporter,
  { withTasks = true } = {},
): Work<OutcomeRecords> {
  const own = withTasks ? measurements : { ...measurements, tasks: new Map() };
  return {
    requests: everyMeasurement(own).map((measurement) => ({ subject: model.name, measurement, models: [model] })),
    async gather(workbench) {
      const retrieval = mapValues(await workbench.readEach(own.retrieval, model), offHeap);
      const tasks: OutcomeRecords["tasks"] = await workbench.readEach(own.tasks, model);
      const notices = [
        ...Object.values(retrieval).flatMap((record) => retrievalNotices(model.name, record)),
        ...Object.entries(tasks).flatMap(([name, record]) => taskNotices(name, record, model.name)),
      ];
      if (!model.isHybrid) for (const notice of notices) reporter.notice(notice);
      return { retrieval, tasks, loss: await workbench.readEach(own.loss, model) };
    },
  };
}

/** A large study holds hundreds of millions of hits, which as plain arrays would pass the limit of Node's heap. */
function offHeap({ hits, views, ...layers }: RetrievalRecord): RetrievalRecord {
  const packed = (some: Hits): Hits => some.map((layer) => Float32Array.from(layer));
  const packedViews = Object.entries(views).map(([view, some]) => [view, packed(some)]);
  return { hits: packed(hits), views: Object.fromEntries(packedViews), ...layers };
}
