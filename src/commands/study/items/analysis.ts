// The paper's Appendix D: confusion matrices, and single items across swaps.

import { z } from "zod";
import type { TaskRecord } from "../../../measure/records.js";
import { confusionOfPicks, pickAt } from "../../../scoring/kinds/task.js";
import { metricValue } from "../../../stats/metrics.js";
import { entryOf, groupBy } from "../../../support/lists.js";
import type { Response } from "../../../tasks/task.js";
import type { Analysis } from "../analysis.js";
import type { CheckpointRecords, StudyRecords, TaskFacts } from "../records.js";
import { SHARED_SHOTS } from "../swaps/kinds.js";

const [text, number] = [z.string(), z.number()];

/** `gap` is the best log-likelihood minus the second best. */
const answer = z.object({
  correct: z.boolean(),
  predicted: number.optional(),
  logLikelihoods: z.array(number).optional(),
  gap: number.optional(),
  generated: text.optional(),
  /** Where the task has no right and wrong: the item's own value of its metric. */
  score: number.optional(),
});

/**
 * The final checkpoint's answers. They go by model: `base`, `cpt`, and each swap (`random` by its first draw). Where the
 * swaps share shots, `cpt-shared` is the checkpoint under those.
 */
const taskDetails = z
  .object({
    name: text,
    kind: z.enum(["choice", "generation", "graded"]),
    shots: number,
    digest: text,
    /** Counts are [true][predicted]. Null unless all items share their choices. */
    confusion: z.object({ labels: z.array(text), counts: z.record(text, z.array(z.array(number))) }).nullable(),
    items: z.array(
      z.object({ text, choices: z.array(text), gold: number.nullable(), answers: z.record(text, answer) }),
    ),
  })
  .superRefine(({ items, confusion }, context) => {
    const models = Object.keys(items[0]?.answers ?? {});
    const unanswered = items.findIndex(({ answers }) => models.some((model) => !Object.hasOwn(answers, model)));
    if (unanswered >= 0)
      context.addIssue({ code: "custom", path: ["items", unanswered], message: "an answer is missing" });
    const sides = Object.values(confusion?.counts ?? {}).flatMap((matrix) => [matrix, ...matrix]);
    if (sides.some((side) => side.length !== confusion?.labels.length)) {
      context.addIssue({ code: "custom", path: ["confusion"], message: "the counts do not fit the labels" });
    }
  });

export type TaskDetails = z.infer<typeof taskDetails>;

export const itemsKeys = { ofStudy: { tasks: z.array(taskDetails) } };

type Answer = TaskDetails["items"][number]["answers"][string];

export const itemsAnalysis: Analysis = {
  conclude: ({ study, checkpoint }) => ({ tasks: taskDetailsOf(study, checkpoint) }),
  page: () => import("./section.js"),
};

function taskDetailsOf(study: StudyRecords, final: CheckpointRecords): TaskDetails[] {
  const models: [string, Record<string, TaskRecord>][] = [
    ["base", study.base.tasks],
    ["cpt", final.tasks],
    [SHARED_SHOTS, final.sampled?.tasks ?? {}],
  ];
  for (const [kind, [first]] of groupBy(final.swaps, ({ kind, name }) => name ?? kind))
    models.push([kind, { ...first.tasks, ...first.sampled?.tasks }]);
  return study.tasks.map(({ items, label: _label, ...facts }) => {
    const records = models.flatMap(([kind, tasks]): [string, TaskRecord][] => {
      const record = entryOf(tasks, facts.name);
      return record ? [[kind, record]] : [];
    });
    const first = records.at(0)?.[1];
    return {
      ...facts,
      confusion: facts.kind === "choice" ? confusionOf(items, records) : null,
      items: items.map(({ text, choices }, index) => ({
        text,
        choices,
        gold: first?.kind === "choice" ? first.items[index].gold : null,
        answers: Object.fromEntries(records.map(([kind, record]) => [kind, answerOf(record, index)])),
      })),
    };
  });
}

function confusionOf(items: TaskFacts["items"], records: [string, TaskRecord][]): TaskDetails["confusion"] {
  if (new Set(items.map((item) => JSON.stringify(item.choices))).size !== 1) return null;
  const labels = items[0].choices;
  const counts = records.flatMap(([kind, record]) =>
    record.kind === "choice" ? [[kind, confusionOfPicks(record, labels.length)]] : [],
  );
  return { labels, counts: Object.fromEntries(counts) };
}

function answerOf(record: TaskRecord, index: number): Answer {
  const lead = record.metrics?.[0];
  const own = lead?.counts.length === record.items.length ? metricValue(lead, [index]) : undefined;
  const graded = lead?.isAccuracy ? { correct: own === 1 } : Number.isFinite(own) && { score: own };
  if (record.kind === "generation") return { ...record.items[index], ...graded };
  if (record.kind === "graded")
    return { correct: false, generated: responsesText(record.items[index].responses), ...graded };
  const { gold, logLikelihoods } = record.items[index];
  const predicted = pickAt(record, index);
  const [best, second = best] = logLikelihoods.toSorted((a, b) => b - a);
  return {
    correct: predicted === gold,
    predicted,
    logLikelihoods,
    gap: best - second,
    ...(lead?.isAccuracy && graded),
  };
}

/** The written text if there is one, and otherwise the likeliest choice or the one log-likelihood. */
function responsesText(responses: Response[]): string {
  const written = responses.find((response) => typeof response === "string");
  const values = responses.map((response) => Number([response].flat()[0]));
  return (
    written ?? (values.length > 1 ? `choice ${values.indexOf(Math.max(...values))}` : `log p = ${values[0].toFixed(2)}`)
  );
}
