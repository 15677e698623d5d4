// What a kind of outcome is given, and what it must say of itself. Each file of kinds/ is one, and outcomes.ts lists them.
import { z } from "zod";
import { languageName } from "../data/languages.js";
import type { Parallel } from "../data/parallel.js";
import type { Measurement } from "../measure/measurement.js";
import type { ByModel } from "../measure/notices.js";
import type { RetrievalView } from "../measure/records.js";
import type { Model } from "../model/model.js";
import {
  accuracySample,
  clampEstimate,
  estimate,
  intervalOf,
  meanSample,
  type Sample,
  wilson,
} from "../stats/intervals.js";
import type { Task } from "../tasks/task.js";
import type { Chat } from "../tokenizer/chat-template.js";
import type { SuiteSettings } from "./settings.js";

/** Something that every model is scored on. */
export const outcomeSchema = z.object({
  /** `retrieval`, `retrieval:LANG` for a further target language, a task's or a check's name, or `loss:LANG`. */
  id: z.string(),
  /** `retrieval`, `loss`, a check's name, or for a task `choice`, `generation` or `graded`. */
  kind: z.string(),
  label: z.string(),
  /** Sentences, items or passages. */
  n: z.number(),
  /** What a model that knows nothing gets: by guessing at random, or in a translation by copying the source. */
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

/** A model on one outcome, item by item. */
export interface Measured {
  sample: Sample;
  details?: Omit<Score, "value" | "low" | "high">;
}

export function scoreOf({ sample, details }: Measured): Score {
  if (sample.accuracy && sample.apart) return { ...clampEstimate(intervalOf(sample), 0, 1), ...details };
  if (sample.accuracy) return { ...wilson(sample.value, sample.deviations.length), ...details };
  const interval = intervalOf(sample);
  const mayBeNegative = sample.value < 0 || sample.resamples?.some((value) => value < 0);
  return { ...interval, low: mayBeNegative ? interval.low : Math.max(0, interval.low), ...details };
}

/** `name` is a task's key in results, and `label` what readers see. */
export type NamedTask = Task & { label: string };

/** What models are scored on. */
export interface SuiteData {
  settings: SuiteSettings;
  /** By language. */
  passages: ReadonlyMap<string, readonly string[]>;
  /** By the language of their second side. */
  pairs: ReadonlyMap<string, Parallel>;
  tasks: readonly NamedTask[];
  /** Samples of the base. With them come the checks on running text. */
  ownText?: readonly string[];
  /** With this come the chat checks. `template` serves models that have none, and `prompts` join the built-in ones. */
  chat?: { template: Chat; prompts: readonly string[] };
  /** Every model is asked by its rules. Without one, each follows its own. */
  base?: Model;
  /** Other ways to score a model's retrieval, from the same sweep. */
  views?(model: Model): readonly RetrievalView[];
  /** For a caller that itself keeps a loss over unknown tokens out of its comparisons. */
  allowsUnknown?: boolean;
}

/** How records become scores. It needs no model and no data, so stored records can be scored again. */
export interface Reading {
  tasks: readonly Pick<NamedTask, "name" | "label" | "untranslatedScore">[];
  /** The one whose retrieval is plain `retrieval`. Default: the first. */
  targetLanguage?: string;
  /** Whether retrieval is judged on the odd sentences alone, the hub having been chosen on the even ones. */
  splitHalf?: boolean;
  /** Which of an outcome's items count. Default: all. */
  part?<Item>(items: readonly Item[]): Item[];
}

/** All that the commands and the pages may know of an outcome. */
export interface Traits {
  /** In the middle of a sentence. */
  name: string;
  /** Null for an accuracy, which runs from 0 to 1, is read in percent, and can be guessed. */
  unit: string | null;
  /** 1 where a higher score is better, and -1 where a lower one is. */
  direction: 1 | -1;
  /** What `n` counts. */
  item: string;
  /** Set where it shows how well a model knows that language. Gain and forgetting are read off these. */
  language?: string;
  /** Whether it is something that users want of a model, and no probe of its insides. */
  isTask?: boolean;
  /** What its score is a mean over, besides the items. */
  meanOver?: string;
  /** Set where it is a check of a model's health. */
  limits?: Limits;
}

/** By how much a model may be worse than the base. */
export interface Limits {
  worse: number;
  broken: number;
  /** Whether those are shares of the base's score. Otherwise they are differences. */
  isRelative?: boolean;
  /** A base that scores worse than this fails the check itself. */
  baseFailsAt?: number;
  /** Set where the training text teaches the fault. Otherwise it is forgetting, which replay holds back. */
  isTaught?: boolean;
  /** The cause and the remedy, in a sentence. */
  advice: string;
}

export interface OutcomeKind<Result> {
  /** The values of `kind` in its outcomes. */
  kinds: readonly string[];
  /** For a check of health: the ids that its outcomes may have, with text in these languages. */
  checkIds?(languages: string[]): string[];
  /** Whether it is left out where many hybrids are swept. */
  isSlow?: boolean;
  /** By a name of its own choice, such as a language. */
  measurements(data: SuiteData): [name: string, measurement: Measurement<Result>][];
  /** `base` holds the base's records, by those names. Null where there are no items. */
  scorer(
    name: string,
    base: Record<string, Result>,
    reading: Reading,
  ): { outcome: Outcome; measure(record: Result): Measured } | null;
  traits(outcome: Outcome): Traits;
  /** What a reader must know about these records. */
  notices?(name: string, records: ByModel<Result>): string[];
  /** The form in which a record is held in memory. */
  packed?(record: Result): Result;
}

/** The name of a check's measurement on the base's own text, or on none. No language can have it. */
export const NO_LANGUAGE = "";

/** The checks of a model's answers have the ids that end in `:chat`, which a user's name for some text must not take. */
function checkId(kind: string, language: string): string {
  return `${kind}:${language === "chat" ? "chat-text" : language}`;
}

export function checkOutcome(kind: string, language: string, n: number, chance: number | null = null): Outcome {
  const title = kind[0].toUpperCase() + kind.slice(1);
  const [id, label] = language ? [checkId(kind, language), `${title} (${languageName(language)})`] : [kind, title];
  return { id, kind, label, n, chance, majority: null };
}

interface CheckRules<Result> extends Pick<OutcomeKind<Result>, "measurements"> {
  /** The score of each item that counts. */
  items(record: Result, base: Result): number[];
  limits: Limits;
  chance?: number;
  /** Without these, it is the share of some texts on which something goes wrong, also in each language that is given. */
  traits?: Partial<Traits>;
}

/** A check of health whose score is a mean over its items. */
export function checkKind<Result>(kind: string, rules: CheckRules<Result>): OutcomeKind<Result> {
  const { measurements, items, limits, chance, traits } = rules;
  const sampleOf = traits?.unit ? meanSample : accuracySample;
  return {
    kinds: [kind],
    checkIds: (languages) => [kind, ...(traits ? [] : languages).map((name) => checkId(kind, name))],
    measurements,
    scorer(name, base, { part = Array.from }) {
      const scores = (record: Result): number[] => part(items(record, base[name]));
      const outcome = checkOutcome(kind, name, scores(base[name]).length, chance);
      return outcome.n > 1 ? { outcome, measure: (record) => ({ sample: sampleOf(scores(record)) }) } : null;
    },
    traits: ({ label }) => ({ name: label.toLowerCase(), unit: null, direction: -1, item: "text", limits, ...traits }),
  };
}
