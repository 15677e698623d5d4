import type { Metric } from "../stats/metrics.js";
import type { Reporter } from "../support/reporter.js";
import type { MetricRule } from "./grading.js";

export interface Item {
  /** Position in the task's file, from 0. */
  row: number;
  /** The whole prompt: description, shots and `text`. */
  context: string;
  /** The item's own prompt. */
  text: string;
}

export interface ChoiceItem extends Item {
  /** The choices as they are scored, each after the target delimiter. */
  continuations: string[];
  choices: string[];
  gold: number;
  /** Where each choice has a whole prompt of its own. */
  contexts?: string[];
}

export interface GenerationItem extends Item {
  answers: string[];
}

export interface TaskBase {
  name: string;
  shots: number;
  /** Of the finished items and settings, without the name. */
  digest: string;
  /** What closes an answer in the chat template of the prompts. */
  turnEnd?: string;
  /** By item, where items share a few sets of shots: its set, from 0. */
  shotSets?: number[];
  /** Of a translation: what its first metric gives to the sentences left as they are, for their names and numbers. */
  untranslatedScore?: number;
}

export interface ChoiceTask extends TaskBase {
  kind: "choice";
  items: ChoiceItem[];
  metrics?: MetricRule[];
}

export interface GenerationTask extends TaskBase {
  kind: "generation";
  items: GenerationItem[];
  stop: string[];
  maxTokens: number;
  metrics?: MetricRule[];
}

/** What the harness can ask of a model. */
export type Request =
  | { type: "loglikelihood"; context: string; continuation: string }
  | { type: "loglikelihood_rolling"; text: string }
  | { type: "generate_until"; context: string; stop: string[]; maxTokens: number };

/** For each type of request in turn: a log-likelihood and whether greedy decoding would give the text; a log-likelihood; a text. */
export type Response = [number, boolean] | number | string;

interface Grades {
  /** The first leads. */
  metrics: Metric[];
  /** By item and metric, as the harness logs them. */
  values: Record<string, unknown>[];
}

/** Any requests, and a way of its own to grade the responses. */
export interface GradedTask extends TaskBase {
  kind: "graded";
  items: (Omit<GenerationItem, "context"> & { requests: Request[] })[];
  /** What guessing would score on an accuracy. */
  chance: number | null;
  /** `responses` is [item][request]. */
  grade(responses: Response[][]): Promise<Grades>;
}

export type Task = (ChoiceTask | GenerationTask | GradedTask) & {
  /** The same task on a sample of so many items, with `sharesShots`. */
  cheaper?(items: number): Promise<Task>;
};

export interface TaskOptions {
  /** By default the task's own number. */
  shots?: number;
  /** Keeps a seeded sample of the items, in file order. Their shots stay as they are. */
  limit?: number;
  /** Of that sample. */
  seed?: number;
  /** Gives every item the shots that the first would draw. */
  fixedShots?: boolean;
  /** Deals the items to a few seeded sets of shots, where each would draw its own. */
  sharesShots?: boolean;
  chatTemplate?: boolean;
  /** The tokenizers' folders to take that template from, best first. */
  templateFolders?: string[];
  reporter?: Reporter;
}
