// The paper's Appendix D: confusion matrices, and single items across variants.
import type { TaskRecord } from "../../measure/records.js";
import { confusionMatrix } from "../../stats/proportions.js";
import { groupBy } from "../../support/lists.js";
import type { CheckpointMeasurements, Outcomes, StudyMeasurements, TaskFacts } from "../measurements.js";
import type { TaskDetails } from "../results.js";
import { entryOf } from "./scorers.js";

type Answer = TaskDetails["items"][number]["answers"][string];

export function taskDetailsOf(study: StudyMeasurements, final: CheckpointMeasurements): TaskDetails[] {
  const models: [string, Outcomes][] = [["base", study.base]];
  for (const [kind, [first]] of groupBy(final.variants, (variant) => variant.kind)) models.push([kind, first]);
  return study.tasks.map(({ items, ...facts }) => {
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
