// Each outcome, with the means to turn any model's records into a sample and a score.
import type { ChoiceItemResult, Hits, LossRecord, RetrievalRecord } from "../../measure/records.js";
import { confusionMatrix, macroF1, wilson } from "../../stats/proportions.js";
import { accuracySample, intervalOf, ratioSample, type Sample } from "../../stats/samples.js";
import { InputError } from "../../support/errors.js";
import { groupBy, mean, range, sum } from "../../support/lists.js";
import type { Outcomes, StudyMeasurements, TaskFacts } from "../measurements.js";
import type { Outcome, Score } from "../results.js";

type ScoreDetails = Omit<Score, "value" | "low" | "high">;

export interface Scorer<Part extends keyof Outcomes = keyof Outcomes> {
  outcome: Outcome;
  /** 1 where a higher score is better, -1 for a loss. */
  direction: 1 | -1;
  /** Null where the model was not measured on this outcome. */
  measure(model: Pick<Outcomes, Part>): Measured | null;
}

export interface Measured {
  sample: Sample;
  details: ScoreDetails;
}

interface Scored extends Pick<StudyMeasurements, "testSentences"> {
  base: Outcomes;
  tasks: Pick<TaskFacts, "name" | "kind">[];
}

/** Retrieval, then the tasks, then the losses. An outcome without items is left out. */
export function scorersOf(study: Scored): Scorer[] {
  const scorers = [
    retrievalScorer(study.base.retrieval, study.testSentences),
    ...study.tasks.flatMap((task) => taskScorer(task, study.base) ?? []),
    ...Object.entries(study.base.loss).flatMap(([language, record]) => lossScorer(language, record) ?? []),
  ];
  for (const [id, same] of groupBy(scorers, (scorer) => scorer.outcome.id)) {
    if (same.length > 1) throw new InputError(`Two outcomes are named "${id}". Give the task another name.`);
  }
  return scorers;
}

export function scoreOf({ sample, details }: Measured): Score {
  if (sample.accuracy) return { ...wilson(sample.value, sample.deviations.length), ...details };
  const interval = intervalOf(sample);
  return { ...interval, low: Math.max(0, interval.low), ...details };
}

/** The better of guessing at random and always giving the commonest answer. */
export function guessingLevel({ chance, majority }: Pick<Outcome, "chance" | "majority">): number {
  return Math.max(chance ?? 0, majority ?? 0);
}

export function beatsGuessing({ low }: Pick<Score, "low">, outcome: Pick<Outcome, "chance" | "majority">): boolean {
  return low > guessingLevel(outcome);
}

export function bitsPerByte({ nats, bytes }: LossRecord): Sample {
  return ratioSample(
    nats.map((value) => value / Math.LN2),
    bytes,
  );
}

/** Names come from users, and may be those of `Object`'s own members. */
export function entryOf<Value>(record: Record<string, Value>, name: string): Value | undefined {
  return Object.hasOwn(record, name) ? record[name] : undefined;
}

export function retrievalScorer(base: RetrievalRecord, testSentences: number[] | null): Scorer<"retrieval"> {
  const candidates = base.hits[0].length;
  const sentences = testSentences ?? range(candidates);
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
    measure: ({ retrieval: { hits, views } }) => ({
      sample: accuracySample(meanOverLayers(hits)),
      details: views.centred ? { centredAccuracy: mean(meanOverLayers(views.centred)) } : {},
    }),
  };
}

export function taskScorer(
  { name, kind }: Scored["tasks"][number],
  base: Pick<Outcomes, "tasks">,
): Scorer<"tasks"> | null {
  const baseRecord = entryOf(base.tasks, name);
  if (!baseRecord || baseRecord.items.length === 0) return null;
  const baselines =
    baseRecord.kind === "choice"
      ? {
          chance: mean(baseRecord.items.map((item) => 1 / item.logLikelihoods.length)),
          majority: commonestShare(baseRecord.items.map((item) => item.gold)),
        }
      : { chance: null, majority: null };
  return {
    outcome: { id: name, kind, label: name, n: baseRecord.items.length, ...baselines },
    direction: 1,
    measure(model) {
      const record = entryOf(model.tasks, name);
      if (!record) return null;
      if (record.kind === "choice") return measureChoices(record.items);
      return { sample: accuracySample(record.items.map((item) => Number(item.correct))), details: {} };
    },
  };
}

function measureChoices(items: ChoiceItemResult[]): Measured {
  const classes = items.reduce((most, item) => Math.max(most, item.logLikelihoods.length), 0);
  return {
    sample: accuracySample(items.map((item) => Number(item.predicted === item.gold))),
    details: {
      normalizedAccuracy: mean(items.map((item) => Number(item.predictedNormalized === item.gold))),
      macroF1: macroF1(confusionMatrix(items, classes)),
      mostPredictedShare: commonestShare(items.map((item) => item.predicted)),
    },
  };
}

function commonestShare(labels: number[]): number {
  return Math.max(...[...groupBy(labels, (label) => label).values()].map((same) => same.length)) / labels.length;
}

function lossScorer(language: string, baseRecord: LossRecord): Scorer | null {
  if (sum(baseRecord.bytes) === 0) return null;
  const label = `Loss (${language})`;
  return {
    outcome: { id: `loss:${language}`, kind: "loss", label, n: baseRecord.bytes.length, chance: null, majority: null },
    direction: -1,
    measure(model) {
      const record = entryOf(model.loss, language);
      return record ? { sample: bitsPerByte(record), details: {} } : null;
    },
  };
}
