// Each outcome, with the means to turn any model's records into a sample and a score.

import { z } from "zod";
import { languageName } from "../data/languages.js";
import { type ChoiceRecord, type Hits, type LossRecord, metricsOf } from "../measure/records.js";
import { accuracySample, estimate, intervalOf, ratioSample, type Sample, wilson } from "../stats/intervals.js";
import { confusionMatrix, macroF1, metricSample, metricValue } from "../stats/metrics.js";
import { InputError } from "../support/errors.js";
import { entryOf, groupBy, mean, range, sum } from "../support/lists.js";
import type { OutcomeRecords } from "./suite.js";
import type { NamedTask } from "./tasks.js";

/** Something that every model is scored on. */
export const outcomeSchema = z.object({
  /** `retrieval`, `retrieval:LANG` for a further target language, a task's name, or `loss:LANG`. */
  id: z.string(),
  kind: z.enum(["retrieval", "choice", "generation", "graded", "loss"]),
  label: z.string(),
  /** Sentences, items or documents. */
  n: z.number(),
  chance: z.number().nullable(),
  majority: z.number().nullable(),
  /** Of a task that names its own. One that is no accuracy has lm-evaluation-harness's scale. */
  metric: z.object({ name: z.string(), isAccuracy: z.boolean(), higherIsBetter: z.boolean() }).optional(),
});

/** One model on one outcome: an accuracy from 0 to 1 (retrieval's is the mean over layers), bits per byte, or a task's own metric. */
export const scoreSchema = estimate.extend({
  /** Multiple choice only. */
  normalizedAccuracy: z.number().optional(),
  macroF1: z.number().optional(),
  mostPredictedShare: z.number().optional(),
  /** By name: every metric of a task that names its own. */
  metrics: z.record(z.string(), z.number()).optional(),
  /** Retrieval only: the accuracy after each language's mean vector is subtracted. */
  centredAccuracy: z.number().optional(),
});

export type Outcome = z.infer<typeof outcomeSchema>;
export type Score = z.infer<typeof scoreSchema>;
type ScoreDetails = Omit<Score, "value" | "low" | "high">;

export interface Scorer<Part extends keyof OutcomeRecords = keyof OutcomeRecords> {
  outcome: Outcome;
  /** 1 where a higher score is better, -1 for a loss. */
  direction: 1 | -1;
  /** Null where the model was not measured on this outcome. */
  measure(model: Pick<OutcomeRecords, Part>): Measured | null;
}

export interface Measured {
  sample: Sample;
  details: ScoreDetails;
}

interface Scored {
  base: OutcomeRecords;
  tasks: Pick<NamedTask, "name" | "label" | "kind">[];
  /** The one whose retrieval is plain `retrieval`. */
  targetLanguage: string;
  /** Whether retrieval is judged on the odd sentences alone, the hub having been chosen on the even ones. */
  splitHalf: boolean;
}

/** Retrieval, then the tasks, then the losses. An outcome without items is left out. */
export function scorersOf({ base, tasks, targetLanguage, splitHalf }: Scored): Scorer[] {
  const scorers: Scorer[] = [
    ...Object.keys(base.retrieval).map((language) => {
      const scorer = retrievalScorer(language, base, splitHalf);
      const id = language === targetLanguage ? "retrieval" : `retrieval:${language}`;
      const isAlone = id === "retrieval" && Object.keys(base.retrieval).length === 1;
      const label = isAlone ? "Retrieval" : `Retrieval (${languageName(language)})`;
      return { ...scorer, outcome: { ...scorer.outcome, id, label } };
    }),
    ...tasks.flatMap((task) => taskScorer(task, base) ?? []),
    ...Object.entries(base.loss).flatMap(([language, record]) => lossScorer(language, record) ?? []),
  ];
  for (const [id, same] of groupBy(scorers, (scorer) => scorer.outcome.id)) {
    if (same.length > 1) throw new InputError(`Two outcomes are named "${id}". Give the task another name.`);
  }
  for (const same of groupBy(scorers, ({ outcome }) => outcome.label).values()) {
    for (const { outcome } of same.slice(1)) outcome.label = outcome.id;
  }
  return scorers;
}

export function scoreOf({ sample, details }: Measured): Score {
  if (sample.accuracy) return { ...wilson(sample.value, sample.deviations.length), ...details };
  const interval = intervalOf(sample);
  const mayBeNegative = sample.resamples?.some((value) => value < 0);
  return { ...interval, low: mayBeNegative ? interval.low : Math.max(0, interval.low), ...details };
}

/** Whether its scores run from 0 to 1, and are read in percent. */
export function isAccuracy({ kind, metric }: Pick<Outcome, "kind" | "metric">): boolean {
  return metric?.isAccuracy ?? kind !== "loss";
}

/** 1 where a higher score is better, and -1 where a lower one is. */
export function directionOf({ kind, metric }: Outcome): 1 | -1 {
  return (metric?.higherIsBetter ?? kind !== "loss") ? 1 : -1;
}

/** The better of guessing at random and always giving the commonest answer. */
export function guessingLevel({ chance, majority }: Pick<Outcome, "chance" | "majority">): number {
  return Math.max(chance ?? 0, majority ?? 0);
}

/** Only an accuracy can be guessed. */
export function beatsGuessing(
  { low }: Pick<Score, "low">,
  outcome: Pick<Outcome, "chance" | "majority" | "metric">,
): boolean {
  return outcome.metric?.isAccuracy === false || low > guessingLevel(outcome);
}

export function lossSample({ nats, bytes }: LossRecord): Sample {
  return ratioSample(
    nats.map((value) => value / Math.LN2),
    bytes,
  );
}

export function retrievalScorer(
  language: string,
  base: Pick<OutcomeRecords, "retrieval">,
  splitHalf = false,
): Scorer<"retrieval"> {
  const candidates = base.retrieval[language].hits[0].length;
  const sentences = range(candidates).filter((sentence) => !splitHalf || sentence % 2 === 1);
  const meanOverLayers = (hits: Hits): number[] => {
    const totals = new Float64Array(sentences.length);
    for (const layer of hits) {
      for (let index = 0; index < totals.length; index++) totals[index] += layer[sentences[index]];
    }
    return Array.from(totals, (total) => total / hits.length);
  };
  const n = sentences.length;
  return {
    outcome: { id: "retrieval", kind: "retrieval", label: "Retrieval", n, chance: 1 / candidates, majority: null },
    direction: 1,
    measure({ retrieval }) {
      const { hits, views } = retrieval[language];
      return {
        sample: accuracySample(meanOverLayers(hits)),
        details: views.centred ? { centredAccuracy: mean(meanOverLayers(views.centred)) } : {},
      };
    },
  };
}

export function taskScorer(
  { name, label, kind }: Scored["tasks"][number],
  base: Pick<OutcomeRecords, "tasks">,
): Scorer<"tasks"> | null {
  const baseRecord = entryOf(base.tasks, name);
  if (!baseRecord || baseRecord.items.length === 0) return null;
  const lead = baseRecord.metrics?.[0];
  const metric = lead && { name: lead.name, isAccuracy: lead.isAccuracy, higherIsBetter: lead.higherIsBetter };
  const baselines =
    baseRecord.kind === "choice" && metric?.isAccuracy !== false
      ? {
          chance: mean(baseRecord.items.map((item) => 1 / item.logLikelihoods.length)),
          majority: commonestShare(baseRecord.items.map((item) => item.gold)),
        }
      : { chance: baseRecord.kind === "graded" ? baseRecord.chance : null, majority: null };
  const outcome = { id: name, kind, label, n: baseRecord.items.length, ...baselines, ...(metric && { metric }) };
  return {
    outcome,
    direction: directionOf(outcome),
    measure(model) {
      const record = entryOf(model.tasks, name);
      if (!record) return null;
      const metrics = record.metrics && Object.fromEntries(record.metrics.map((own) => [own.name, metricValue(own)]));
      const details = { ...(record.kind === "choice" && choiceDetails(record)), ...(metrics && { metrics }) };
      return { sample: metricSample(metricsOf(record)[0]), details };
    },
  };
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

function choiceDetails(record: ChoiceRecord): ScoreDetails {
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

function lossScorer(language: string, baseRecord: LossRecord): Scorer | null {
  if (sum(baseRecord.bytes) === 0) return null;
  const label = lossLabel(language);
  return {
    outcome: { id: `loss:${language}`, kind: "loss", label, n: baseRecord.bytes.length, chance: null, majority: null },
    direction: -1,
    measure(model) {
      const record = entryOf(model.loss, language);
      return record ? { sample: lossSample(record), details: {} } : null;
    },
  };
}

export function lossLabel(language: string): string {
  return `Loss (${languageName(language)})`;
}
