import { z } from "zod";
import { withBackend } from "../backend/open.js";
import { loadTask } from "../data/task.js";
import { measureOne } from "../measure/measurement.js";
import { taskNotices } from "../measure/notices.js";
import type { ChoiceItemResult, GenerationRecord } from "../measure/records.js";
import { accuracyOf, taskMeasurement } from "../measure/tasks.js";
import { wilson } from "../stats/proportions.js";
import { taskSettings } from "../study/settings.js";
import { mean } from "../support/lists.js";
import { recordNotices } from "../support/reporter.js";
import { parseUserSettings } from "../support/settings.js";
import { type CallOptions, openSubject, source, subjectSettings } from "./subject.js";

export const evaluateSchema = z.strictObject({
  task: source.describe("sib200:DIR, belebele:FILE, irishqa:DIR, choices:FILE, or a YAML task."),
  ...taskSettings,
  ...subjectSettings,
});

export type EvaluateSettings = z.input<typeof evaluateSchema>;

interface Evaluation {
  task: string;
  shots: number;
  accuracy: number;
  /** Wilson's 95% interval. */
  interval: { low: number; high: number };
  /** Items whose prompt was cut from the left. */
  truncated: number;
  addsBos: boolean;
  notices: string[];
}

/** Items are in file order, and `row` counts from 0. */
export type EvaluateResult = Evaluation &
  (
    | { kind: "choice"; normalizedAccuracy: number; spanning: number; items: (ChoiceItemResult & { row: number })[] }
    | { kind: "generation"; items: (GenerationRecord["items"][number] & { row: number })[] }
  );

/** Scores a task as lm-evaluation-harness does. */
export async function evaluate(given: EvaluateSettings, options: CallOptions = {}): Promise<EvaluateResult> {
  const settings = parseUserSettings(evaluateSchema, given, "eval");
  const reporter = recordNotices(options.reporter);
  const task = await loadTask(settings.task, { ...settings, reporter });
  const model = await openSubject(settings, reporter);
  const record = await withBackend(settings, reporter, (backend) =>
    measureOne(taskMeasurement(task), model, { backend, reporter }),
  );
  for (const notice of taskNotices(task.name, record)) reporter.notice(notice);

  const accuracy = accuracyOf(record);
  const { low, high } = wilson(accuracy, task.items.length);
  const { addsBos } = model.tokenizer;
  const shared = { task: task.name, shots: task.shots, accuracy, interval: { low, high }, addsBos };
  const numbered = <Item>(items: Item[]): (Item & { row: number })[] =>
    items.map((item, index) => ({ row: task.items[index].row, ...item }));
  const { notices } = reporter;
  if (record.kind === "generation") return { ...shared, ...record, items: numbered(record.items), notices };
  const normalizedAccuracy = mean(record.items.map((item) => Number(item.predictedNormalized === item.gold)));
  return { ...shared, normalizedAccuracy, ...record, items: numbered(record.items), notices };
}
