// The paper's three tasks, plain multiple choice, and translation.
import { readdir } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { findColumn, type Row, shown, textIn } from "../data/columns.js";
import { languageName, likeliestLanguage } from "../data/languages.js";
import { readParallel } from "../data/parallel.js";
import { isFloresCode } from "../data/sources.js";
import { readTable } from "../data/table.js";
import { isBlank, isNamedAsTable, readLines, stemOf } from "../data/text-file.js";
import { fetchBelebele, fetchSib200 } from "../huggingface/datasets.js";
import { InputError } from "../support/errors.js";
import { kindOfPath } from "../support/files.js";
import { pythonStrip } from "../support/python-text.js";
import type { Reporter } from "../support/reporter.js";
import { translationSides } from "./task-names.js";
import {
  choiceExample,
  choicesIn,
  type Example,
  examplesOf,
  generationExample,
  HARNESS_SHOTS,
  listIn,
  ownShots,
  type TaskSource,
} from "./task-source.js";

const SIB200_TOPICS = ["science/technology", "travel", "politics", "sports", "health", "entertainment", "geography"];
const LETTERS = ["A", "B", "C", "D"];

const IRISHQA_WORDS = {
  irish: {
    description: "Sliocht eolas as an gcomhthéacs chun an cheist a fhreagairt:\n\n",
    context: "Comhthéacs",
    question: "Ceist",
    answer: "Freagra",
  },
  english: {
    description: "Extract information from the context to answer the question:\n\n",
    context: "Context",
    question: "Question",
    answer: "Answer",
  },
};

async function isHubName(location: string): Promise<boolean> {
  return isFloresCode(location) && (await kindOfPath(location)) === "missing";
}

/** The one table in a folder that has one of these stems, in any format. */
async function tableIn(folder: string, stems: string[], wayOut: string): Promise<string> {
  const kind = await kindOfPath(folder);
  if (kind !== "folder") throw new InputError(`${folder} is ${kind === "file" ? "a file" : "missing"}. ${wayOut}`);
  const names = (await readdir(folder)).filter(
    (name) => isNamedAsTable(name) && stems.includes(stemOf(name).toLowerCase()),
  );
  if (names.length === 0) throw new InputError(`${folder} has no table named ${stems.join(" or ")}. ${wayOut}`);
  if (names.length > 1) throw new InputError(`${folder} has both ${names.sort().join(" and ")}. Move one away.`);
  return join(folder, names[0]);
}

function filledText(row: Row, column: string, place: string): string {
  const text = textIn(row, column, place);
  if (isBlank(text)) throw new InputError(`${place}: ${shown(column)} is blank. Fill it in, or remove the row.`);
  return text;
}

/** CSV cells have no types, so `1` may be an index or a choice's text. */
function indexOrText(answer: unknown, choices: string[], place: string): unknown {
  if (typeof answer !== "string" || isBlank(answer) || !Number.isInteger(Number(answer))) return answer;
  const [asIndex, asText] = [Number(answer), choices.indexOf(answer.trim())];
  if (asText < 0 || asText === asIndex) return asIndex;
  if (choices[asIndex] === undefined) return asText;
  throw new InputError(
    `${place}: the answer ${shown(answer)} could be an index or the text of a choice. Use JSON Lines, with a number.`,
  );
}

export async function readSib200(location: string, reporter: Reporter): Promise<TaskSource> {
  const folder = (await isHubName(location)) ? await fetchSib200(location, reporter) : location;
  const path = await tableIn(
    folder,
    ["test"],
    "Name the folder of test.tsv and train.tsv, or a code such as gle_Latn.",
  );
  const topics = await topicsIn(folder);
  const read = async (file: string): Promise<Example[]> => {
    const { rows } = await readTable(file, { columns: ["category", "text"], reporter });
    return examplesOf(file, rows, (row, place) => {
      const label = textIn(row, "category", place);
      const topic = topics.find((known) => plainLabel(known) === plainLabel(label));
      if (topic === undefined) {
        throw new InputError(
          `${place}: the category ${shown(label)} is not one of ${topics.join(", ")}. Mend the row.`,
        );
      }
      return choiceExample(row, place, `The category of "${filledText(row, "text", place)}" is:`, topics, topic);
    });
  };
  const readPool = async (): Promise<Example[]> => read(await tableIn(folder, ["train"], "Add it, or use zero shots."));
  const shots = { ...HARNESS_SHOTS, count: 10, delimiter: "\n", excludesItem: false, readPool };
  return { name: "sib200", path, items: await read(path), targetDelimiter: " ", shots };
}

function plainLabel(label: string): string {
  return label.normalize("NFKC").trim().toLowerCase();
}

/** `labels.txt` matters only when it names other topics: the usual seven keep the paper's order. */
async function topicsIn(folder: string): Promise<string[]> {
  const path = join(folder, "labels.txt");
  if ((await kindOfPath(path)) !== "file") return SIB200_TOPICS;
  const labels = new Set((await readLines(path)).filter((line) => !isBlank(line)).map((line) => line.trim()));
  return [...labels].every((label) => SIB200_TOPICS.includes(plainLabel(label))) ? SIB200_TOPICS : [...labels];
}

function lettered(options: string[]): string {
  return options.map((option, index) => `${LETTERS[index]}: ${option}\n`).join("");
}

export async function readBelebele(location: string, reporter: Reporter): Promise<TaskSource> {
  const path = (await isHubName(location)) ? await fetchBelebele(location, reporter) : location;
  const optionColumns = ["mc_answer1", "mc_answer2", "mc_answer3", "mc_answer4"];
  const columns = ["flores_passage", "question", ...optionColumns, "correct_answer_num"];
  const { rows } = await readTable(path, { columns, reporter });
  const items = examplesOf(path, rows, (row, place) => {
    const number = Number(textIn(row, "correct_answer_num", place));
    if (LETTERS[number - 1] === undefined) {
      throw new InputError(
        `${place}: correct_answer_num is ${shown(row.correct_answer_num)}. It must be 1, 2, 3 or 4.`,
      );
    }
    // The harness trims the question and nothing else.
    const text =
      `P: ${filledText(row, "flores_passage", place)}\nQ: ${pythonStrip(filledText(row, "question", place))}\n` +
      `${lettered(optionColumns.map((column) => textIn(row, column, place)))}Answer:`;
    return choiceExample(row, place, text, LETTERS, number - 1);
  });
  return { name: "belebele", path, items, targetDelimiter: " ", shots: { ...ownShots(items), sampler: "first_n" } };
}

export async function readChoices(path: string, reporter: Reporter): Promise<TaskSource> {
  const { rows } = await readTable(path, { columns: ["context", "choices", "answer"], reporter });
  const items = examplesOf(path, rows, (row, place) => {
    const choices = choicesIn(row.choices, "choices", place);
    return choiceExample(row, place, textIn(row, "context", place), choices, indexOrText(row.answer, choices, place));
  });
  return { name: stemOf(path), path, items, targetDelimiter: " ", shots: ownShots(items) };
}

/** `location` is the folder, or a test file in it. A file whose name ends in `_en` gets English prompts. */
export async function readIrishQa(location: string, reporter: Reporter): Promise<TaskSource> {
  const path =
    (await kindOfPath(location)) === "file"
      ? location
      : await tableIn(location, ["context_test", "test"], "Name the folder of context_test.json, or a test file.");
  const words = IRISHQA_WORDS[/_en$/i.test(stemOf(path)) ? "english" : "irish"];
  const read = async (file: string): Promise<Example[]> => {
    const { columns, rows } = await readTable(file, { columns: ["context", "question", "answer"], reporter });
    const optionsColumn = findColumn(columns, ["choices", "options"]);
    const letterColumns = LETTERS.flatMap((letter) => findColumn(columns, [letter]) ?? []);
    return examplesOf(file, rows, (row, place) => {
      const opening = `${words.context}: ${filledText(row, "context", place)}\n${words.question}: ${filledText(row, "question", place)}\n`;
      const options = optionsColumn
        ? choicesIn(row[optionsColumn], optionsColumn, place)
        : letterColumns.map((column) => textIn(row, column, place));
      const text = `${opening}${lettered(options)}${words.answer}:`;
      const example =
        optionsColumn || letterColumns.length > 0
          ? choiceExample(row, place, text, LETTERS, letterOf(row.answer, options, place))
          : generationExample(row, place, text, listIn(row.answer));
      return { ...example, description: words.description };
    });
  };
  const items = await read(path);
  const isChoice = items[0].choices.length > 0;
  if (isChoice)
    reporter.notice(`${path}: the paper does not give its multiple-choice prompt, so scores may differ from it.`);
  const readPool = async (): Promise<Example[]> => {
    const stem = stemOf(path).toLowerCase();
    const shotStem = stem.includes("test") ? stem.replace("test", "fewshot") : `${stem}_fewshot`;
    const file = await tableIn(dirname(path), [shotStem], "Add it, or use zero shots.");
    const pool = await read(file);
    if (pool[0].choices.length === items[0].choices.length) return pool;
    throw new InputError(`Only one of ${path} and ${basename(file)} has choices. Give both the same form.`);
  };
  const generation = isChoice ? undefined : { stop: ["\n", ".", ","], maxTokens: 256 };
  const shots = { ...HARNESS_SHOTS, count: 5, excludesItem: false, readPool };
  return { name: "irishqa", path, items, targetDelimiter: " ", generation, shots };
}

/** The answer to a lettered question, given as its letter, its index from 0 or its text. */
function letterOf(answer: unknown, options: string[], place: string): unknown {
  if (options.length !== LETTERS.length) {
    throw new InputError(`${place} has ${options.length} options, not 4. Mend it, or read the file with choices:FILE.`);
  }
  const given = indexOrText(answer, options, place);
  if (typeof given !== "string") return given;
  const letter = given.trim().toUpperCase();
  return LETTERS.includes(letter) ? letter : (LETTERS[options.indexOf(given)] ?? given);
}

const TRANSLATION_SHOTS = 5;
/** Scripts without spaces between words, for which we have no rule that finds them. */
const UNSPACED = /[\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}\p{sc=Tibetan}]/gu;

/** By the code in the side's name if it has one, and otherwise by its text. A FLORES code without a name stands for itself. */
async function languageOf(name: string, sentences: string[]): Promise<string> {
  const code = /^([a-z]{2,3})(?:_[A-Z][a-z]{3}(?:_\w+)?|-[A-Z]{2})?$/.exec(name)?.[1];
  if (code && languageName(code) !== code) return languageName(code);
  return isFloresCode(name) ? name : languageName(await likeliestLanguage(sentences));
}

/** From any parallel text, with the prompt of the harness's FLORES tasks. */
export async function readTranslation(given: string, reporter: Reporter): Promise<TaskSource> {
  const { names, sentences } = await readParallel(await translationSides(given), { reporter, keepsRepeats: true });
  const [from, to] = await Promise.all(names.map((name, side) => languageOf(name, sentences[side])));
  const items = sentences[0].map((source, index) => {
    const reference = sentences[1][index];
    return generationExample({ source, reference }, given, `${from} sentence: ${source}\n${to} sentence:`, reference);
  });
  const letters = sentences[1].slice(0, 200).join("").replace(/\P{L}/gu, "");
  const shareOf = (script: RegExp): number => (letters.match(script)?.length ?? 0) / letters.length;
  const isUnspaced = shareOf(UNSPACED) > 0.2;
  if (isUnspaced) reporter.notice(`${to} has no spaces between words, so its BLEU and chrF++ say little. Go by chrF.`);
  const wordRule = !isUnspaced && shareOf(/\p{sc=Han}/gu) > 0.5 ? "zh" : "13a";
  return {
    name: `${from} to ${to}`,
    path: given,
    items,
    targetDelimiter: " ",
    generation: { stop: ["\n"], maxTokens: 256 },
    originals: sentences[0],
    metrics: ["chrf", "chrf++", "bleu"].map((metric) => ({ name: metric, metric, wordRule })),
    // The first pairs, so that all items share one pass over them.
    shots: { ...ownShots(items), count: TRANSLATION_SHOTS, sampler: "first_n" },
  };
}
