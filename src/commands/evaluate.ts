import type { z } from "zod";
import type { ChoiceItemResult, GenerationRecord, GradedRecord, TaskRecord } from "../measure/records.js";
import { metricsOf } from "../measure/records.js";
import type { Model } from "../model/model.js";
import { scoreOf } from "../scoring/kind.js";
import { lossSample } from "../scoring/kinds/loss.js";
import { metricTitle } from "../scoring/kinds/task.js";
import { openSuite, outcomeNotices } from "../scoring/suite.js";
import { figure, percent } from "../scoring/wording.js";
import { type Estimate, wilson } from "../stats/intervals.js";
import { type Metric, metricSample, metricValue } from "../stats/metrics.js";
import { mapValues, sum } from "../support/lists.js";
import type { Task } from "../tasks/task.js";
import { EVAL, type Main } from "./declarations.js";
import { type CallOptions, libraryFunction, mainOf } from "./run.js";
import { openSubject } from "./subject.js";

type AnySettings = z.input<typeof EVAL.schema>;
export type EvaluateSettings = AnySettings & { task: string };
export type LossSettings = AnySettings & { text: Record<string, string> };

export interface LossResult {
  /** By language, in bits per byte, with a 95% interval over passages, which `documents` counts. */
  loss: Record<string, Estimate & { documents: number; bytes: number; tokens: number }>;
  notices: string[];
}

interface Evaluation {
  task: string;
  shots: number;
  /** The share of right answers. Not a number for a task that has no right and wrong. */
  accuracy: number;
  /** Wilson's 95% interval. */
  interval: { low: number; high: number };
  /** Named and scaled as in lm-evaluation-harness. The first is the task's score in a study. */
  metrics: Record<string, number>;
  /** At 95%, by metric. `isAccuracy` marks those that people read in percent. */
  intervals: Record<string, { low: number; high: number; isAccuracy: boolean }>;
  /** Items whose prompt was cut from the left. */
  truncated: number;
  addsBos: boolean;
  notices: string[];
}

/** `row` counts from 0. `values` are the item's own scores, by metric. */
type Numbered<Item> = Item & { row: number; values: Record<string, unknown> };

/** Items are in file order. */
export type EvaluateResult = Evaluation &
  Partial<LossResult> &
  (
    | { kind: "choice"; normalizedAccuracy: number; spanning: number; items: Numbered<ChoiceItemResult>[] }
    | { kind: "generation"; items: Numbered<GenerationRecord["items"][number]>[] }
    | { kind: "graded"; spanning: number; items: Numbered<GradedRecord["items"][number]>[] }
  );

interface Evaluate {
  (given: EvaluateSettings, options?: CallOptions): Promise<EvaluateResult>;
  (given: LossSettings, options?: CallOptions): Promise<LossResult>;
}

/** Scores a task as lm-evaluation-harness does, or the loss on some text, or both. */
export const evaluate = libraryFunction(EVAL, async (run): Promise<EvaluateResult | LossResult> => {
  const { settings, caveats, problems } = run;
  const model = await openSubject(settings, caveats);
  const { base } = model;
  const tasks = settings.task === undefined ? [] : [settings.task];
  const models = base ? [model, base] : [model];
  const opened = await openSuite({ ...settings, tasks }, { models, base }, problems, caveats);
  if (!opened) throw problems.toError();
  const { suite } = opened;
  const [records] = await run.measuring(async (measurer) => {
    await suite.check([model], measurer.backend, problems);
    await run.claim();
    return suite.score([model], measurer, "Measuring");
  });
  for (const notice of outcomeNotices([[model.name, records]])) caveats.notice(notice);
  const loss = mapValues(records.loss, (record) => ({
    ...scoreOf({ sample: lossSample(record) }),
    ...{ documents: record.bytes.length, bytes: sum(record.bytes), tokens: record.tokens },
  }));
  const [[task], { notices }] = [suite.data.tasks, caveats];
  const result = task
    ? { ...resultOf(task, records.tasks[task.name], model, notices), ...(settings.text && { loss }) }
    : { loss, notices };
  await run.save("eval.json", { formatVersion: 1, ...result });
  return result;
}) as Evaluate;

function resultOf(task: Task, record: TaskRecord, model: Model & { base?: Model }, notices: string[]): EvaluateResult {
  const metrics = metricsOf(record);
  // A choice or a written answer is right or wrong whichever metrics its task names.
  const plain = metricsOf({ ...record, ...(record.kind !== "graded" && { metrics: undefined }) } as TaskRecord);
  const lead = plain.find(({ isAccuracy }) => isAccuracy);
  const accuracy = lead ? metricValue(lead) : Number.NaN;
  const { low, high } = lead ? wilson(accuracy, task.items.length) : { low: accuracy, high: accuracy };
  const byMetric = <Value>(read: (metric: Metric) => Value): Record<string, Value> =>
    Object.fromEntries(metrics.map((metric) => [metric.name, read(metric)]));
  const shared = {
    ...{ task: task.name, shots: task.shots, accuracy, interval: { low, high } },
    metrics: byMetric((own) => metricValue(own)),
    intervals: byMetric((metric) => {
      const { low, high } = scoreOf({ sample: metricSample(metric) });
      return { low, high, isAccuracy: metric.isAccuracy };
    }),
    ...{ addsBos: (model.base ?? model).tokenizer.addsBos, truncated: record.truncated, notices },
  };
  const numbered = <Item extends object>(items: Item[]): Numbered<Item>[] =>
    items.map((item, index) => ({
      row: task.items[index].row,
      values: record.kind === "graded" ? {} : byMetric((metric) => metricValue(metric, [index])),
      ...item,
    }));
  if (record.kind === "generation") return { ...shared, kind: record.kind, items: numbered(record.items) };
  const { spanning } = record;
  if (record.kind === "graded") return { ...shared, kind: record.kind, spanning, items: numbered(record.items) };
  const normalizedAccuracy = metricValue(plain[1]);
  return { ...shared, kind: record.kind, normalizedAccuracy, spanning, items: numbered(record.items) };
}

export const main: Main = mainOf(evaluate, (result: Partial<EvaluateResult>) => {
  const { task, metrics = {}, intervals = {}, items = [], shots, loss = {} } = result;
  const scores = Object.entries(metrics).map(([name, value], index) => {
    const { low, high, isAccuracy } = intervals[name];
    const write = isAccuracy ? percent : figure;
    const score = `${write(value)} (95% interval ${write(low)} to ${write(high)})`;
    if (index > 0) return `${metricTitle(name)}: ${score}.`;
    const title = ["acc", "exact_match"].includes(name) ? "" : `${metricTitle(name)} `;
    return `${task}: ${title}${score} on ${items.length} items with ${shots} shots.`;
  });
  const losses = Object.entries(loss).map(
    ([language, { value, low, high, documents, bytes }]) =>
      `${language}: ${value.toFixed(4)} bits per byte (95% interval ${low.toFixed(4)} to ${high.toFixed(4)}) on ` +
      `${bytes} bytes in ${documents} documents.`,
  );
  return [...scores, ...losses];
});
