// Tasks as outcomes: loading them under distinct names, and scoring each by its first metric.
import { basename } from "node:path";
import { languageName } from "../../data/languages.js";
import { isFloresCode } from "../../data/sources.js";
import { taskNotices } from "../../measure/notices.js";
import { type ChoiceRecord, metricsOf, type TaskRecord } from "../../measure/records.js";
import { taskMeasurement } from "../../measure/tasks.js";
import type { Model } from "../../model/model.js";
import { confusionMatrix, macroF1, metricSample, metricValue } from "../../stats/metrics.js";
import type { Problems } from "../../support/errors.js";
import { groupBy, mean } from "../../support/lists.js";
import type { Reporter } from "../../support/reporter.js";
import { loadTask } from "../../tasks/load.js";
import type { Task } from "../../tasks/task.js";
import type { Measured, NamedTask, OutcomeKind } from "../kind.js";
import type { SuiteSettings } from "../settings.js";

export const tasks: OutcomeKind<TaskRecord> = {
  kinds: ["choice", "generation", "graded"],
  isSlow: true,
  measurements: (data) => data.tasks.map((task) => [task.name, taskMeasurement(task, data.base)]),
  scorer(name, base, { tasks: named, part = Array.from }) {
    const partOf = (record: TaskRecord): TaskRecord => {
      const metrics = record.metrics?.map((metric) => ({ ...metric, counts: part(metric.counts) }));
      return { ...record, items: part<unknown>(record.items), metrics } as TaskRecord;
    };
    const first = partOf(base[name]);
    if (first.items.length === 0) return null;
    const lead = first.metrics?.[0];
    const metric = lead && { name: lead.name, isAccuracy: lead.isAccuracy, higherIsBetter: lead.higherIsBetter };
    const { label = name, untranslatedScore = null } = named.find((task) => task.name === name) ?? {};
    const baselines =
      first.kind === "choice" && metric?.isAccuracy !== false
        ? {
            chance: mean(first.items.map((item) => 1 / item.logLikelihoods.length)),
            majority: commonestShare(first.items.map((item) => item.gold)),
          }
        : { chance: first.kind === "graded" ? first.chance : untranslatedScore, majority: null };
    return {
      outcome: { id: name, kind: first.kind, label, n: first.items.length, ...baselines, ...(metric && { metric }) },
      measure(whole) {
        const record = partOf(whole);
        const metrics = record.metrics && Object.fromEntries(record.metrics.map((own) => [own.name, metricValue(own)]));
        const details = { ...(record.kind === "choice" && choiceDetails(record)), ...(metrics && { metrics }) };
        return { sample: metricSample(metricsOf(record)[0]), details };
      },
    };
  },
  traits: ({ label, metric }) => ({
    name: label,
    unit: metric && !metric.isAccuracy ? metricTitle(metric.name) : null,
    direction: metric?.higherIsBetter === false ? -1 : 1,
    item: "item",
    isTask: true,
  }),
  notices: taskNotices,
};

const METRIC_TITLES = new Map(
  Object.entries({ chrf: "chrF", "chrf++": "chrF++", bleu: "BLEU", acc: "Accuracy", acc_norm: "Normalised by length" }),
);

export function metricTitle(name: string): string {
  return METRIC_TITLES.get(name) ?? name.replaceAll("_", " ").replace(",", ", ");
}

/** The choice that the score counts for an item, which is normalised by length where `acc_norm` or `acc_bytes` leads. */
export function pickAt({ items, metrics }: ChoiceRecord, index: number): number {
  const { predicted, predictedNormalized, predictedPerByte } = items[index];
  return predictedPerByte ?? (metrics?.[0]?.name === "acc_norm" ? predictedNormalized : predicted);
}

/** Counts [true][predicted]. */
export function confusionOfPicks(record: ChoiceRecord, classes: number): number[][] {
  const picks = record.items.map(({ gold }, index) => ({ gold, predicted: pickAt(record, index) }));
  return confusionMatrix(picks, classes);
}

function choiceDetails(record: ChoiceRecord): Measured["details"] {
  const { items } = record;
  const classes = items.reduce((most, item) => Math.max(most, item.logLikelihoods.length), 0);
  return {
    normalizedAccuracy: mean(items.map((item) => Number(item.predictedNormalized === item.gold))),
    macroF1: macroF1(confusionOfPicks(record, classes)),
    mostPredictedShare: commonestShare(items.map((_, index) => pickAt(record, index))),
  };
}

function commonestShare(labels: number[]): number {
  return Math.max(...[...groupBy(labels, (label) => label).values()].map((same) => same.length)) / labels.length;
}

const TITLES = new Map(Object.entries({ sib200: "SIB-200", belebele: "Belebele", irishqa: "IrishQA" }));

/** All models get the same prompts, in the chat template of the first of `models` that has one. */
export async function loadTasks(
  { tasks: entries = [], shots, limit, fixedShots, chatTemplate, seed, checks = [] }: SuiteSettings,
  models: readonly Model[],
  problems: Problems,
  reporter: Reporter,
): Promise<NamedTask[]> {
  const loaded: NamedTask[] = [];
  const templateFolders = models.map(({ tokenizer }) => tokenizer.directory);
  for (const entry of entries) {
    const { task: spec, name, ...own } = typeof entry === "string" ? { task: entry, name: undefined } : entry;
    const options = { shots, limit, fixedShots, chatTemplate, ...own, seed, templateFolders, reporter };
    // Without models there is already a problem to report, and no template.
    const task = await problems.attempt(() =>
      loadTask(spec, { ...options, chatTemplate: options.chatTemplate && models.length > 0 }),
    );
    if (!task) continue;
    // Task names share one space with the checks, `retrieval`, `retrieval:LANG` and `loss:LANG`.
    const wanted = (name ?? task.name).replace(/^(loss|retrieval):/, "$1-");
    const taken = new Set(["retrieval", "__proto__", ...checks, ...loaded.map((other) => other.name)]);
    let unique = wanted;
    for (let count = 2; taken.has(unique); count++) unique = `${wanted}-${count}`;
    if (unique !== wanted) reporter.notice(`The name ${wanted} is taken, so the task ${spec} is called ${unique}.`);
    const labels = name === undefined ? labelsFor(spec, task) : [];
    const label = labels.find((candidate) => loaded.every((other) => other.label !== candidate)) ?? unique;
    loaded.push({ ...task, name: unique, label });
  }
  return loaded;
}

/** Best first. */
function labelsFor(spec: string, { name }: Task): string[] {
  const title = TITLES.get(name) ?? name;
  const source = spec.replace(/^\w+:/, "");
  const code = TITLES.has(name) ? source.split(/[\\/.]/).findLast(isFloresCode) : undefined;
  return [code ? `${title} (${languageName(code)})` : title, `${title} (${basename(source)})`];
}
