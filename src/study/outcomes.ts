// Retrieval, the tasks and the loss of a model and its variants, as requests to the workbench.
import type { Measurement } from "../measure/measurement.js";
import { retrievalNotices, taskNotices } from "../measure/notices.js";
import type { Hits, LossRecord, RetrievalRecord, TaskRecord } from "../measure/records.js";
import type { Model } from "../model/model.js";
import type { Reporter } from "../support/reporter.js";
import type { Outcomes } from "./measurements.js";
import type { Work } from "./workbench.js";

export interface OutcomeInstruments {
  retrieval: Measurement<RetrievalRecord>;
  /** By task name. */
  tasks: Map<string, Measurement<TaskRecord>>;
  /** By language. */
  loss: Map<string, Measurement<LossRecord>>;
}

/** The first subject is a whole model, and the others are its variants. */
export function planOutcomes(
  { retrieval, loss, tasks }: OutcomeInstruments,
  subjects: { model: Model; withTasks: boolean }[],
  reporter: Reporter,
): Work<Outcomes[]> {
  const subject = subjects[0].model.name;
  const all = subjects.map(({ model }) => model);
  const forTasks = subjects.filter(({ withTasks }) => withTasks).map(({ model }) => model);
  return {
    requests: [
      ...[retrieval, ...loss.values()].map((measurement) => ({ subject, measurement, models: all })),
      ...[...tasks.values()].map((measurement) => ({ subject, measurement, models: forTasks })),
    ],
    async gather(workbench) {
      const outcomes: Outcomes[] = [];
      for (const { model, withTasks } of subjects) {
        outcomes.push({
          retrieval: offHeap(await workbench.read(retrieval, model)),
          tasks: withTasks ? await workbench.readEach(tasks, model) : {},
          loss: await workbench.readEach(loss, model),
        });
      }
      const ofTasks = Object.entries(outcomes[0].tasks).flatMap(([name, record]) => taskNotices(name, record));
      for (const notice of [...retrievalNotices(subject, outcomes[0].retrieval), ...ofTasks]) reporter.notice(notice);
      return outcomes;
    },
  };
}

/** A large study holds hundreds of millions of hits, which as plain arrays would pass the limit of Node's heap. */
function offHeap({ hits, views, ...layers }: RetrievalRecord): RetrievalRecord {
  const packed = (some: Hits): Hits => some.map((layer) => Float32Array.from(layer));
  const packedViews = Object.entries(views).map(([view, some]) => [view, packed(some)]);
  return { hits: packed(hits), views: Object.fromEntries(packedViews), ...layers };
}
