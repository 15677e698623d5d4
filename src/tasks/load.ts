// Tasks as finished prompts, equal to lm-evaluation-harness's character for character.
import { shown } from "../data/columns.js";
import { namedSource } from "../data/sources.js";
import { extensionOf, isBlank, MEBI } from "../data/text-file.js";
import { metricValue } from "../stats/metrics.js";
import { InputError } from "../support/errors.js";
import { digestOf } from "../support/files.js";
import { groupBy, range } from "../support/lists.js";
import { SPACES } from "../support/python-text.js";
import { Random, randomFor, samplePositions } from "../support/random.js";
import { type Reporter, silentReporter } from "../support/reporter.js";
import { type Chat, type Message, openChat } from "../tokenizer/chat-template.js";
import { readBelebele, readChoices, readIrishQa, readSib200, readTranslation } from "./builtin-tasks.js";
import { CONTINUATION_METRICS, DOCUMENT_METRICS, grade, gradeTexts } from "./grading.js";
import { readHarnessTask } from "./harness-task.js";
import { loadInstalledTask } from "./installed-task.js";
import type { ChoiceItem, GenerationItem, GradedTask, Item, Task, TaskBase, TaskOptions } from "./task.js";
import { TASK_FORMS, TASK_KINDS } from "./task-names.js";
import type { Example, TaskSource } from "./task-source.js";

const READERS = {
  sib200: readSib200,
  belebele: readBelebele,
  irishqa: readIrishQa,
  choices: readChoices,
  translate: readTranslation,
};
const MAX_SHOTS = 1000;
const MAX_PROMPT_CHARACTERS = 512 * MEBI;

/** Fewer items would gain little by sharing shots, and leave too few sets for an interval. */
const FEWEST_SHARING_ITEMS = 16;

export async function loadTask(spec: string, options: TaskOptions = {}): Promise<Task> {
  return {
    ...(await readTask(spec, options)),
    cheaper: (limit) => readTask(spec, { ...options, limit, sharesShots: true, reporter: silentReporter }),
  };
}

async function readTask(spec: string, options: TaskOptions): Promise<Task> {
  const { limit, seed = 0, fixedShots = false, templateFolders = [], reporter = silentReporter } = options;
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
  const rows = samplePositions(source.items.length, limit, seed);
  const drawsEach = shots > 0 && !fixedShots && source.shots.sampler === "default";
  const shares = options.sharesShots && drawsEach && rows.length >= FEWEST_SHARING_ITEMS;
  const shotSets = shares ? dealToSets(rows.length, seed) : undefined;
  const setAt = new Map(shotSets?.map((set, place) => [rows[place], set]));
  const stream = new Random(HARNESS_SEED);
  const randomAt = (row: number): Random => {
    const set = setAt.get(row);
    if (set !== undefined) return randomFor("shots", seed, set);
    return fixedShots ? new Random(HARNESS_SEED) : stream;
  };
  const drawn = await drawShots(source, shots, randomAt, reporter);
  let characters = 0;
  const promptFor = (row: number, context?: string): string => {
    const prompt = promptOf(source, source.items[row], drawn[row], chat, context);
    characters += prompt.length;
    if (characters <= MAX_PROMPT_CHARACTERS) return prompt;
    throw new InputError(
      `${spec}: the prompts pass ${MAX_PROMPT_CHARACTERS} characters in all. Use fewer items or shots.`,
    );
  };
  const prompts = rows.map((row): Item => ({ row, context: promptFor(row), text: source.items[row].text }));
  const { name, generation, likelihood, metrics, originals } = source;
  const digestOfAll = (items: Item[], ...settings: unknown[]): string =>
    digestOf([shots, ...settings, items.map(digestOf), ...(metrics ? [metrics] : [])]);
  if (generation || likelihood) {
    const items = prompts.map((prompt) => ({ ...prompt, answers: source.items[prompt.row].answers }));
    const shared = { name, shots, shotSets, digest: digestOfAll(items, generation ?? likelihood) };
    if (!generation) return { ...shared, ...likelihoodTask(source, items) };
    const copies = originals && items.map(({ row, answers }) => ({ generated: originals[row], answers }));
    const untranslatedScore = copies && metricValue(gradeTexts(metrics?.slice(0, 1), copies)[0]);
    return { kind: "generation", ...shared, items, ...generation, metrics, turnEnd: chat?.turnEnd, untranslatedScore };
  }
  const items = prompts.map((prompt): ChoiceItem => {
    const example = source.items[prompt.row];
    const { choices, gold, ending } = example;
    const continuations = choices.map((choice) => delimiterOf(source, example, chat) + (ending ?? choice));
    const item = { ...prompt, continuations, choices: [...choices], gold };
    if (ending === undefined) return item;
    return { ...item, text: `… ${ending}`, contexts: choices.map((choice) => promptFor(prompt.row, choice)) };
  });
  return { kind: "choice", name, shots, shotSets, items, metrics, digest: digestOfAll(items) };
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

// Which examples precede each item: the draws of lm-evaluation-harness 0.4.13, one for one.

const HARNESS_SEED = 1234;

/**
 * The item itself, or its prompt in another row. Any written answer to that prompt helps, such as a second translation.
 * Items with choices may share one prompt, so there it must be the same answer.
 */
function givesAway(shot: Example, item: Example): boolean {
  if (shot.identity === item.identity) return true;
  if (shot.text !== item.text) return false;
  return shot.gold < 0 || (shot.answers[0] === item.answers[0] && shot.ending === item.ending);
}

/** As many sets as a set has items, so that the luck of the shots shrinks as the task grows, and so does their cost. */
function dealToSets(items: number, seed: number): number[] {
  const sets = range(items).map((place) => place % Math.floor(Math.sqrt(items)));
  // Files are often sorted by label.
  randomFor("sets of shots", seed).shuffle(sets);
  return sets;
}

/** The shots of every item. They may come from one stream, so all are drawn even when few items are scored. */
async function drawShots(
  source: TaskSource,
  count: number,
  randomAt: (row: number) => Random,
  reporter: Reporter,
): Promise<Example[][]> {
  const { items, path, shots } = source;
  if (count === 0) return items.map(() => []);
  const pool = await shots.readPool();
  const copies = groupBy(pool, (example) => example.identity);
  const requireRows = (available: number): void => {
    if (count <= available) return;
    throw new InputError(
      `${path}: ${count} shots were asked for, but only ${available} rows can serve as shots for an item. ` +
        `Ask for ${available} or fewer.`,
    );
  };
  requireRows(
    items.reduce(
      (least, item) => Math.min(least, pool.length - (copies.get(item.identity)?.length ?? 0)),
      pool.length - (shots.excludesItem && shots.sampler === "default" ? 1 : 0),
    ),
  );
  const sample = (random: Random, from: Example[], size: number): Example[] =>
    random.sample(from.length, size).map((position) => from[position]);
  const without = (item: Example, examples: Example[]): Example[] =>
    examples.filter((example) => example.identity !== item.identity);
  const draw = (item: Example, row: number): Example[] => {
    if (shots.sampler === "first_n") {
      return shots.excludesItem ? without(item, pool.slice(0, count + 1)).slice(0, count) : pool.slice(0, count);
    }
    const random = randomAt(row);
    if (!shots.excludesItem) return sample(random, pool, count);
    const drawn = without(item, sample(random, pool, count + 1)).slice(0, count);
    return drawn.length === count ? drawn : sample(random, without(item, pool), count);
  };

  let mended = 0;
  const drawn = items.map((item, row) => {
    const examples = draw(item, row);
    const kept = examples.filter((shot) => !givesAway(shot, item));
    if (kept.length === count) return kept;
    // Here the harness would show an item its own answer. Another generator keeps the other items' shots the same.
    if (kept.length < examples.length) mended++;
    const spare = pool.filter((shot) => !givesAway(shot, item) && !kept.includes(shot));
    requireRows(kept.length + spare.length);
    const missing = count - kept.length;
    return [
      ...kept,
      ...(shots.sampler === "first_n" ? spare.slice(0, missing) : sample(new Random(row), spare, missing)),
    ];
  });
  if (mended > 0) {
    reporter.notice(
      `${path}: ${mended} items were drawn among their own shots and got another shot instead. ` +
        "lm-evaluation-harness would show them their answers, so its score will differ.",
    );
  }
  return drawn;
}

// An item and its shots as one prompt, in plain text or as a conversation.

/** `after` follows it in plain text. */
type Turn = Message & { after: string };

function needsSpace(before: string, after: string): boolean {
  return before !== "" && after !== "" && !SPACES.includes(before.slice(-1)) && !SPACES.includes(after[0]);
}

function turnsOf(question: string, prefix: string, answer: string, between: string, after: string): Turn[] {
  const isParted = prefix ? needsSpace(question, prefix) : answer !== "";
  const asked = { role: "user", content: question, after: isParted ? between : "" };
  const content = prefix + (needsSpace(prefix, answer) ? " " : "") + answer;
  return content ? [asked, { role: "assistant", content, after: answer ? after : "" }] : [asked];
}

/** `context` takes the place of the item's text, where each choice is a context. */
function promptOf(source: TaskSource, item: Example, shots: Example[], chat?: Chat, context?: string): string {
  const { targetDelimiter, delimiter } = source.shots;
  const turns = [
    ...(item.description ? [{ role: "system", content: item.description, after: "" }] : []),
    ...shots.flatMap(({ text, prefix = "", answers, ending }) =>
      turnsOf(text, prefix, ending ?? answers[0], targetDelimiter, delimiter),
    ),
    ...turnsOf(context ?? item.text, item.prefix ?? "", "", context === undefined ? source.targetDelimiter : "", ""),
  ];
  if (chat) return chat(turns.map(({ role, content }) => ({ role, content })));
  return turns.map(({ content, after }) => content + after).join("");
}

/** What stands between the prompt and a choice. A turn of a conversation starts without it. */
function delimiterOf({ targetDelimiter }: TaskSource, { prefix }: Example, chat?: Chat): string {
  return !chat || (prefix && !SPACES.includes(prefix.slice(-1))) ? targetDelimiter : "";
}
