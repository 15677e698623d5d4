// What every kind of task file is read into, before shots are drawn and prompts are put together.
import { type Row, shown } from "../data/columns.js";
import { isBlank } from "../data/text-file.js";
import { InputError } from "../support/errors.js";
import type { MetricRule } from "./grading.js";
import { parsePythonList } from "./python-values.js";

export interface Example {
  /** Equal for equal rows. The harness compares whole rows to keep an item out of its own shots. */
  identity: string;
  /** Its own prompt. */
  text: string;
  /** What comes before the shots. */
  description: string;
  /** Empty in a generation task. */
  choices: string[];
  /** The right choice alone, or every accepted answer. A shot shows the first. */
  answers: string[];
  /** Index into `choices`; -1 in a generation task. */
  gold: number;
  /** The start of the answer, which the model is given. */
  prefix?: string;
  /** Where the choices are contexts, as in Winograd schemas: the text that is scored after each. */
  ending?: string;
}

export interface TaskSource {
  name: string;
  /** The file of the items, for messages. */
  path: string;
  items: Example[];
  targetDelimiter: string;
  /** Present where the model writes its answers. */
  generation?: { stop: string[]; maxTokens: number };
  /** Present where the likelihood of the answer is scored: after its prompt, or as a whole document. */
  likelihood?: "continuation" | "document";
  /** By item, in a translation: the sentence to translate, which a model that cannot will often copy. */
  originals?: string[];
  /** The first leads. Without them, a task has its kind's usual ones. */
  metrics?: MetricRule[];
  shots: {
    count: number;
    sampler: "default" | "first_n";
    /** Whether the harness would take the pool to be the items themselves. It then draws one shot more. */
    excludesItem: boolean;
    targetDelimiter: string;
    delimiter: string;
    /** Not called for zero shots, which need no file of examples. */
    readPool: () => Promise<Example[]>;
  };
}

export const HARNESS_SHOTS = { sampler: "default", targetDelimiter: " ", delimiter: "\n\n" } as const;

/** Drawn from the items themselves, and none unless asked for. */
export function ownShots(items: Example[]): TaskSource["shots"] {
  return { ...HARNESS_SHOTS, count: 0, excludesItem: true, readPool: async () => items };
}

function identityOf(row: Row): string {
  return JSON.stringify(Object.entries(row).sort(([a], [b]) => (a < b ? -1 : 1)));
}

/** A list, or a list written into a CSV cell or by a template. */
export function listIn(value: unknown): unknown {
  return (typeof value === "string" && parsePythonList(value)) || value;
}

export function choicesIn(value: unknown, name: string, place: string): string[] {
  const list = listIn(value);
  if (Array.isArray(list) && list.every((item) => ["string", "number"].includes(typeof item))) return list.map(String);
  throw new InputError(`${place}: ${name} must be a list such as ["yes", "no"], not ${shown(value)}. Mend the row.`);
}

/** `answer` is an index from 0, or the text of a choice. */
export function choiceExample(
  row: Row,
  place: string,
  text: string,
  choices: string[],
  answer: unknown,
  mayBeBlank = false,
): Example {
  if (choices.length < 2 || (!mayBeBlank && choices.some(isBlank))) {
    throw new InputError(`${place} needs two or more choices, none blank; it has ${shown(choices)}. Mend the row.`);
  }
  const gold = typeof answer === "string" ? choices.indexOf(answer) : answer;
  if (typeof gold !== "number" || choices[gold] === undefined) {
    throw new InputError(
      `${place}: the answer ${shown(answer)} is not among the choices (${choices.map(shown).join(", ")}). ` +
        `Give one of them, or its index from 0 to ${choices.length - 1}.`,
    );
  }
  return { identity: identityOf(row), text, description: "", choices, answers: [choices[gold]], gold };
}

export function generationExample(row: Row, place: string, text: string, answer: unknown): Example {
  const answers = [answer].flat().map((value) => (typeof value === "number" ? String(value) : value));
  if (!answers.every((value) => typeof value === "string") || answers.every(isBlank)) {
    throw new InputError(`${place}: the answer must be text or a list of texts, not ${shown(answer)}. Mend the row.`);
  }
  return { identity: identityOf(row), text, description: "", choices: [], answers, gold: -1 };
}

/** `build` is handed each row with the words that name it in a message. */
export function examplesOf(path: string, rows: Row[], build: (row: Row, place: string) => Example): Example[] {
  if (rows.length === 0) throw new InputError(`${path} has no rows. Check that this is the right file.`);
  return rows.map((row, index) => build(row, `${path}, row ${index + 1}`));
}
