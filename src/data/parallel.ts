// Sentences and their translations, pair by pair. A pair is kept or dropped whole.

import { resolve } from "node:path";
import { digestOf } from "../support/digest.js";
import { InputError } from "../support/errors.js";
import { groupBy } from "../support/lists.js";
import { samplePositions } from "../support/random.js";
import { type Reporter, silentReporter } from "../support/reporter.js";
import { shown } from "./columns.js";
import { TAGGED_LINE } from "./file-format.js";
import { readBothSides, readSide, type Side } from "./parallel-sides.js";
import { isFloresCode } from "./sources.js";
import { isBlank } from "./text-file.js";

export interface Parallel {
  /** Short, distinct labels for the two languages. */
  names: [string, string];
  sentences: [string[], string[]];
  /** Of the sentences alone, so that moving or renaming the files changes nothing. */
  digest: string;
}

type Pair = [string, string];

const MAX_SENTENCE_CHARACTERS = 100_000;

/** Sentences are kept as written, so what may be a mistake is reported. */
const ODDITIES: { isOdd: (pair: Pair) => boolean; toleratedShare: number; effect: string }[] = [
  { isOdd: isUntranslated, toleratedShare: 0.05, effect: "are the same on both sides, which raises accuracy" },
  {
    isOdd: (pair) => pair.some((text) => text !== text.trim()),
    toleratedShare: 0.25,
    effect: "start or end with white space, which is kept and becomes tokens",
  },
  {
    isOdd: (pair) => pair.some((text) => TAGGED_LINE.test(text)),
    toleratedShare: 0.02,
    effect: "are markup, such as <seg> or <doc>, which is read as language. Remove the tags",
  },
  {
    isOdd: (pair) => pair.some((text) => text.includes("\t")),
    toleratedShare: 0.25,
    effect: 'hold tabs. If those separate columns, add a header that names one of them "text"',
  },
  {
    isOdd: (pair) => pair.some((text) => /\uFFFD|(?![\t\n\x85])\p{Cc}/u.test(text)),
    toleratedShare: 0,
    effect: "hold control characters or U+FFFD, the marks of an earlier bad conversion",
  },
];

/** The sources of each parallel text among a pivot and its other sides, or in one table. */
export function sidesOfEach(sources: string[]): string[][] {
  return sources.length === 1 ? [sources] : sources.slice(1).map((side) => [sources[0], side]);
}

/** `sources` is two sources, or one table of two columns. `limit` takes a seeded sample, kept in file order. */
export async function readParallel(
  sources: string[],
  options: { limit?: number; seed?: number; reporter?: Reporter } = {},
): Promise<Parallel> {
  const { limit, seed, reporter = silentReporter } = options;
  if (sources.length < 1 || sources.length > 2) {
    throw new InputError(`Parallel text is two sources, or one table of two columns; ${sources.length} were given.`);
  }
  const [first, second] =
    sources.length === 1
      ? await readBothSides(sources[0], reporter)
      : [await readSide(sources[0], reporter), await readSide(sources[1], reporter)];
  const label = sources.join(" and ");
  const all = usablePairs(label, align(first, second, reporter), reporter);
  const pairs = samplePositions(all.length, limit, seed).map((position) => all[position]);
  noticeOddities(label, pairs, reporter);
  const sentences: Parallel["sentences"] = [pairs.map((pair) => pair[0]), pairs.map((pair) => pair[1])];
  return { names: namesOf(first, second), sentences, digest: digestOf(sentences) };
}

function align(first: Side, second: Side, reporter: Reporter): Pair[] {
  const label = `${first.source} and ${second.source}`;
  if (first.declaration && second.declaration) {
    // Translators split paragraphs differently, so only parts with equal counts can be trusted.
    const pairs = [...first.declaration].flatMap(([part, paragraphs]) => {
      const others = second.declaration?.get(part);
      return others?.length === paragraphs.length ? paragraphs.map((text, index): Pair => [text, others[index]]) : [];
    });
    if (pairs.length < first.sentences.length) {
      reporter.notice(
        `${label}: ${pairs.length} of ${first.sentences.length} paragraphs align; the rest are left out.`,
      );
    }
    return pairs;
  }
  if (first.split && second.split && first.split !== second.split) {
    throw new InputError(`${label} are the splits ${first.split} and ${second.split}. Use the same split of both.`);
  }
  if (first.ids && second.ids) {
    const [left, right] = [byId(first.source, first.ids), byId(second.source, second.ids)];
    const pairs = [...left].flatMap(([id, row]): Pair[] => {
      const other = right.get(id);
      return other === undefined ? [] : [[first.sentences[row], second.sentences[other]]];
    });
    const counts = `${label} have ${left.size} and ${right.size} rows, and ${pairs.length} ids in common`;
    if (pairs.length * 2 < Math.min(left.size, right.size)) {
      throw new InputError(`${counts}. Use the same split of both, or remove the ids to pair the rows by position.`);
    }
    if (left.size === right.size && pairs.length === left.size - 1 && left.has("0") !== right.has("0")) {
      throw new InputError(
        `${counts}: one seems to count from 0 and the other from 1. Renumber one, or remove the ids.`,
      );
    }
    if (pairs.length < Math.max(left.size, right.size)) reporter.notice(`${counts}; the rest are left out.`);
    return pairs;
  }
  const [count, otherCount] = [first, second].map(
    ({ sentences }) => sentences.findLastIndex((text) => !isBlank(text)) + 1,
  );
  if (count !== otherCount && first.sentences.length !== second.sentences.length) {
    throw new InputError(
      `${first.source} has ${count} lines of text but ${second.source} has ${otherCount}. ` +
        "Line N of one must translate line N of the other: look for a missing, split or extra line.",
    );
  }
  return first.sentences.slice(0, Math.max(count, otherCount)).map((text, index) => [text, second.sentences[index]]);
}

function byId(source: string, ids: string[]): Map<string, number> {
  const rows = new Map<string, number>();
  ids.forEach((id, row) => {
    const earlier = rows.get(id);
    if (earlier !== undefined) {
      throw new InputError(
        `${source} has the id ${shown(id)} in rows ${earlier + 1} and ${row + 1}. Remove one of them.`,
      );
    }
    rows.set(id, row);
  });
  return rows;
}

function isUntranslated([text, other]: Pair): boolean {
  return text.trim() === other.trim();
}

function usablePairs(label: string, aligned: Pair[], reporter: Reporter): Pair[] {
  const long = aligned.findIndex((pair) => pair.some((text) => text.length > MAX_SENTENCE_CHARACTERS));
  if (long >= 0) {
    throw new InputError(
      `${label}: pair ${long + 1} is over ${MAX_SENTENCE_CHARACTERS} characters, the limit. Put one sentence on each line.`,
    );
  }
  const isHalf = ([text, other]: Pair): boolean => isBlank(text) !== isBlank(other);
  const halves = aligned.filter(isHalf).length;
  if (halves > 0) {
    reporter.notice(
      `${label}: left out ${halves} of ${aligned.length} pairs that are blank on one side, first pair ` +
        `${aligned.findIndex(isHalf) + 1}. Check that the lines after it still match.`,
    );
  }
  const pairs = aligned.filter((pair) => !pair.some(isBlank));
  if (pairs.length === 0) throw new InputError(`${label}: no pair has text on both sides. Check the files.`);
  if (pairs.every(isUntranslated)) {
    throw new InputError(`${label}: both sides are the same text. Give a text and its translation.`);
  }
  return pairs;
}

function noticeOddities(label: string, pairs: Pair[], reporter: Reporter): void {
  for (const side of [0, 1]) {
    const groups = [...groupBy(pairs, (pair) => pair[side])];
    const repeated = groups.find(([, members]) => members.length > 1);
    if (!repeated) continue;
    reporter.notice(
      `${label}: ${pairs.length - groups.length} of ${pairs.length} sentences in the ${side ? "second" : "first"} ` +
        `language are repeats, such as ${shown(repeated[0])}. Retrieval cannot tell them apart, which lowers accuracy.`,
    );
  }
  for (const { isOdd, toleratedShare, effect } of ODDITIES) {
    const count = pairs.filter(isOdd).length;
    if (count > toleratedShare * pairs.length)
      reporter.notice(`${label}: ${count} of ${pairs.length} pairs ${effect}.`);
  }
}

/** The part of each path that tells the two apart: `gle_Latn` from `sib200/gle_Latn/test.tsv`, `ga` from `news.ga`. */
function namesOf(first: Side, second: Side): [string, string] {
  const wordsOf = ({ source }: Side): string[] =>
    resolve(source)
      .replace(/(\.(txt|tsv|csv|jsonl?|parquet|dev|devtest|gz))+$/i, "")
      .split(/[\\/.#]/)
      .filter((word) => word !== "")
      .reverse();
  const nameOf = (side: Side, other: Side): string => {
    const [words, otherWords] = [wordsOf(side), wordsOf(other)];
    const own = words.filter((word) => !otherWords.includes(word));
    return side.name ?? own.find(isFloresCode) ?? own[0] ?? words[0];
  };
  const names: [string, string] = [nameOf(first, second), nameOf(second, first)];
  return names[0] === names[1] ? [`${names[0]}-1`, `${names[1]}-2`] : names;
}
