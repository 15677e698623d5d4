// Tasks as finished prompts, equal to lm-evaluation-harness's character for character.

import { shown } from "../data/columns.js";
import { extensionOf } from "../data/file-format.js";
import { namedSource } from "../data/sources.js";
import { isBlank, MEBI } from "../data/text-file.js";
import type { Metric } from "../stats/metrics.js";
import { InputError } from "../support/errors.js";
import { digestOf } from "../support/files.js";
import { samplePositions } from "../support/random.js";
import { type Reporter, silentReporter } from "../support/reporter.js";
import { openChat } from "../tokenizer/chat-template.js";
import { readBelebele, readChoices, readIrishQa, readSib200 } from "./builtin-tasks.js";
import { CONTINUATION_METRICS, DOCUMENT_METRICS, grade, type MetricRule } from "./grading.js";
import { readHarnessTask } from "./harness-task.js";
import { loadInstalledTask } from "./installed-task.js";
import { delimiterOf, promptOf } from "./prompt.js";
import { drawShots } from "./shots.js";
import { TASK_FORMS, TASK_KINDS } from "./task-names.js";
import type { TaskSource } from "./task-source.js";
import { readTranslation } from "./translation-task.js";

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
  /** Where each choice has a whole prompt of its own. */
  contexts?: string[];
}

interface GenerationItem extends Item {
  answers: string[];
}

interface TaskBase {
  name: string;
  shots: number;
  /** Of the finished items and settings, without the name. */
  digest: string;
  /** What closes an answer in the chat template of the prompts. */
  turnEnd?: string;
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

export type Task = ChoiceTask | GenerationTask | GradedTask;

export interface TaskOptions {
  /** By default the task's own number. */
  shots?: number;
  /** Keeps a seeded sample of the items, in file order. Their shots stay as they are. */
  limit?: number;
  /** Of that sample. */
  seed?: number;
  /** Gives every item the shots that the first would draw. */
  fixedShots?: boolean;
  chatTemplate?: boolean;
  /** The tokenizers' folders to take that template from, best first. */
  templateFolders?: string[];
  reporter?: Reporter;
}

const READERS = {
  sib200: readSib200,
  belebele: readBelebele,
  irishqa: readIrishQa,
  choices: readChoices,
  translate: readTranslation,
};
const MAX_SHOTS = 1000;
const MAX_PROMPT_CHARACTERS = 512 * MEBI;

export async function loadTask(spec: string, options: TaskOptions = {}): Promise<Task> {
  const { limit, fixedShots = false, templateFolders = [], reporter = silentReporter } = options;
  const requireShots = (shots: number): number => {
    if (Number.isInteger(shots) && shots >= 0 && shots <= MAX_SHOTS) return shots;
    throw new InputError(`${spec}: the number of shots must be a whole number from 0 to ${MAX_SHOTS}, not ${shots}.`);
  };
  requireShots(options.shots ?? 0);
  const chat = options.chatTemplate ? await openChat(templateFolders, reporter) : undefined;
  const named = await namedSource(spec, TASK_KINDS);
  if (!named?.name && ![".yaml", ".yml"].includes(extensionOf(spec))) {
    throw new InputError(`${shown(spec)} is not a task. Write ${TASK_FORMS}.`);
  }
  if (named?.scheme === "harness") return loadInstalledTask(named.name, options, chat, reporter);
  const source = await (named ? READERS[named.scheme](named.name, reporter) : readHarnessTask(spec, reporter));
  const shots = source.likelihood === "document" ? 0 : requireShots(options.shots ?? source.shots.count);
  if (source.likelihood !== "document") noticeEmptyPrompts(source, reporter);
  const drawn = await drawShots(source, shots, fixedShots, reporter);
  let characters = 0;
  const promptFor = (row: number, context?: string): string => {
    const prompt = promptOf(source, source.items[row], drawn[row], chat, context);
    characters += prompt.length;
    if (characters <= MAX_PROMPT_CHARACTERS) return prompt;
    throw new InputError(
      `${spec}: the prompts pass ${MAX_PROMPT_CHARACTERS} characters in all. Use fewer items or shots.`,
    );
  };
  const rows = samplePositions(source.items.length, limit, options.seed);
  const prompts = rows.map((row): Item => ({ row, context: promptFor(row), text: source.items[row].text }));
  const { name, generation, likelihood, metrics } = source;
  const digestOfAll = (items: Item[], ...settings: unknown[]): string =>
    digestOf([shots, ...settings, items.map(digestOf), ...(metrics ? [metrics] : [])]);
  if (generation || likelihood) {
    const items = prompts.map((prompt) => ({ ...prompt, answers: source.items[prompt.row].answers }));
    const shared = { name, shots, digest: digestOfAll(items, generation ?? likelihood) };
    if (generation) return { kind: "generation", ...shared, items, ...generation, metrics, turnEnd: chat?.turnEnd };
    return { ...shared, ...likelihoodTask(source, items) };
  }
  const items = prompts.map((prompt): ChoiceItem => {
    const example = source.items[prompt.row];
    const { choices, gold, ending } = example;
    const continuations = choices.map((choice) => delimiterOf(source, example, chat) + (ending ?? choice));
    const item = { ...prompt, continuations, choices: [...choices], gold };
    if (ending === undefined) return item;
    return { ...item, text: `… ${ending}`, contexts: choices.map((choice) => promptFor(prompt.row, choice)) };
  });
  return { kind: "choice", name, shots, items, metrics, digest: digestOfAll(items) };
}

function likelihoodTask(
  { likelihood, metrics: rules = [] }: TaskSource,
  items: GenerationItem[],
): Omit<GradedTask, keyof TaskBase> {
  const isWhole = likelihood === "document";
  return {
    kind: "graded",
    chance: null,
    items: items.map(({ context, ...item }) => {
      const [text] = item.answers;
      if (isWhole) return { ...item, text, answers: [], requests: [{ type: "loglikelihood_rolling", text }] };
      return { ...item, requests: [{ type: "loglikelihood", context, continuation: text }] };
    }),
    async grade(responses) {
      const scored = responses.map(([response], index) => {
        const [logLikelihood, isGreedy] = Array.isArray(response) ? response : [Number(response), false];
        return { text: items[index].answers[0], logLikelihood, isGreedy };
      });
      const metrics = rules.map((rule) => grade(isWhole ? DOCUMENT_METRICS : CONTINUATION_METRICS, rule, scored));
      const valuesAt = (index: number): [string, unknown][] =>
        metrics.map(({ name, counts }) => [name, isWhole ? counts[index] : counts[index][0]]);
      return { metrics, values: items.map((_, index) => Object.fromEntries(valuesAt(index))) };
    },
  };
}

function noticeEmptyPrompts({ path, items }: TaskSource, reporter: Reporter): void {
  const blank = items.findIndex(({ text }) => isBlank(text));
  if (items.length > 1 && items.every(({ text }) => text === items[0].text)) {
    reporter.notice(`${path}: every item has the same prompt, ${shown(items[0].text)}.`);
  } else if (blank >= 0) {
    reporter.notice(`${path}: some items have a blank prompt, first row ${blank + 1}.`);
  }
}
