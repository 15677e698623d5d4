// The paper's Appendix D: confusion matrices, and single items across variants.

import type { TaskRecord } from "../../measure/records.js";
import { confusionMatrix } from "../../stats/proportions.js";
import type { OutcomeRecords } from "../../store/outcomes.js";
import { entryOf, groupBy } from "../../support/lists.js";
import type { Analysis } from "../analysis.js";
import type { CheckpointRecords, StudyRecords, TaskFacts } from "../records.js";
import type { TaskDetails } from "./schema.js";

type Answer = TaskDetails["items"][number]["answers"][string];

export const itemsAnalysis: Analysis = {
  conclude: ({ study, checkpoint }) => ({ tasks: taskDetailsOf(study, checkpoint) }),
  page: () => import("./section.js"),
};

function taskDetailsOf(study: StudyRecords, final: CheckpointRecords): TaskDetails[] {
  const models: [string, OutcomeRecords][] = [["base", study.base]];
  for (const [kind, [first]] of groupBy(final.variants, ({ kind, name }) => name ?? kind)) models.push([kind, first]);
  return study.tasks.map(({ items, label: _label, ...facts }) => {
    const records = models.flatMap(([kind, model]): [string, TaskRecord][] => {
      const record = entryOf(model.tasks, facts.name);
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
    record.kind === "choice" ? [[kind, confusionMatrix(record.items, labels.length)]] : [],
  );
  return { labels, counts: Object.fromEntries(counts) };
}

function answerOf(record: TaskRecord, index: number): Answer {
  if (record.kind === "generation") return record.items[index];
  const { predicted, gold, logLikelihoods } = record.items[index];
  const [best, second = best] = logLikelihoods.toSorted((a, b) => b - a);
  return { correct: predicted === gold, predicted, logLikelihoods, gap: best - second };
}
