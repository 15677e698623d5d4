// Tasks as finished prompts, equal to lm-evaluation-harness's character for character.

import { shown } from "../data/columns.js";
import { extensionOf } from "../data/file-format.js";
import { namedSource } from "../data/named-source.js";
import { samplePositions } from "../data/sample.js";
import { isBlank, MEBI } from "../data/text-file.js";
import { digestOf } from "../support/digest.js";
import { InputError } from "../support/errors.js";
import { sum } from "../support/lists.js";
import { type Reporter, silentReporter } from "../support/reporter.js";
import { readBelebele, readChoices, readIrishQa, readSib200 } from "./builtin-tasks.js";
import { readHarnessTask } from "./harness-task.js";
import { drawShots } from "./shots.js";
import type { TaskSource } from "./task-source.js";

interface Item {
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
}

export interface GenerationItem extends Item {
  answers: string[];
}

interface TaskBase {
  name: string;
  shots: number;
  /** Of the finished items and settings, without the name. */
  digest: string;
}

export interface ChoiceTask extends TaskBase {
  kind: "choice";
  items: ChoiceItem[];
}

export interface GenerationTask extends TaskBase {
  kind: "generation";
  items: GenerationItem[];
  stop: string[];
  maxTokens: number;
}

export type Task = ChoiceTask | GenerationTask;

export interface TaskOptions {
  /** By default the task's own number. */
  shots?: number;
  /** Keeps a seeded sample of the items, in file order. Their shots stay as they are. */
  limit?: number;
  /** Of that sample. */
  seed?: number;
  /** Gives every item the shots that the first would draw. */
  fixedShots?: boolean;
  reporter?: Reporter;
}

const READERS = { sib200: readSib200, belebele: readBelebele, irishqa: readIrishQa, choices: readChoices };
export const TASK_KINDS = Object.keys(READERS) as (keyof typeof READERS)[];
const MAX_SHOTS = 1000;
const MAX_PROMPT_CHARACTERS = 512 * MEBI;

export async function loadTask(spec: string, options: TaskOptions = {}): Promise<Task> {
  const { limit, fixedShots = false, reporter = silentReporter } = options;
  const source = await readSource(spec, reporter);
  const shots = options.shots ?? source.shots.count;
  if (!Number.isInteger(shots) || shots < 0 || shots > MAX_SHOTS) {
    throw new InputError(`${spec}: the number of shots must be a whole number from 0 to ${MAX_SHOTS}, not ${shots}.`);
  }
  const rows = samplePositions(source.items.length, limit, options.seed);
  noticeEmptyPrompts(source, reporter);
  const drawn = await drawShots(source, shots, fixedShots, reporter);
  const { name, targetDelimiter, generation } = source;
  const prompts = rows.map((row): Item => {
    const { description, text } = source.items[row];
    let context = description;
    for (const shot of drawn[row])
      context += shot.text + source.shots.targetDelimiter + shot.answers[0] + source.shots.delimiter;
    return { row, context: context + text, text };
  });
  if (sum(prompts.map(({ context }) => context.length)) > MAX_PROMPT_CHARACTERS) {
    throw new InputError(
      `${spec}: the prompts pass ${MAX_PROMPT_CHARACTERS} characters in all. Use fewer items or shots.`,
    );
  }
  if (generation) {
    const items = prompts.map((prompt) => ({ ...prompt, answers: source.items[prompt.row].answers }));
    return {
      kind: "generation",
      name,
      shots,
      items,
      ...generation,
      digest: digestOf([shots, generation, items.map(digestOf)]),
    };
  }
  const items = prompts.map((prompt) => {
    const { choices, gold } = source.items[prompt.row];
    return { ...prompt, continuations: choices.map((choice) => targetDelimiter + choice), choices: [...choices], gold };
  });
  return { kind: "choice", name, shots, items, digest: digestOf([shots, items.map(digestOf)]) };
}

function noticeEmptyPrompts({ path, items }: TaskSource, reporter: Reporter): void {
  const blank = items.findIndex(({ text }) => isBlank(text));
  if (items.length > 1 && items.every(({ text }) => text === items[0].text)) {
    reporter.notice(`${path}: every item has the same prompt, ${shown(items[0].text)}.`);
  } else if (blank >= 0) {
    reporter.notice(`${path}: some items have a blank prompt, first row ${blank + 1}.`);
  }
}

async function readSource(spec: string, reporter: Reporter): Promise<TaskSource> {
  const named = await namedSource(spec, TASK_KINDS);
  if (named?.name) return READERS[named.scheme](named.name, reporter);
  if ([".yaml", ".yml"].includes(extensionOf(spec))) return readHarnessTask(spec, reporter);
  throw new InputError(
    `${shown(spec)} is not a task. Write sib200:DIR, belebele:FILE, irishqa:DIR, choices:FILE or the path of a .yaml file.`,
  );
}

function normalized(text: string): string {
  // The symbols are the rest of Python's `string.punctuation`.
  return text
    .normalize("NFC")
    .toLowerCase()
    .replace(/[\p{P}$+<=>^`|~]/gu, "")
    .replace(/\s+/g, " ")
    .trim();
}

/** Whether the text equals an accepted answer, ignoring case, punctuation and spacing. Accents count. */
export function matchesAnswer(generated: string, answers: string[]): boolean {
  const text = normalized(generated);
  // An answer that is all punctuation must not be matched by silence.
  if (text === "") return generated.trim() !== "" && answers.some((answer) => answer.trim() === generated.trim());
  return answers.some((answer) => normalized(answer) === text);
}
