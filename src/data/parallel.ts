// Sentences and their translations, pair by pair. A pair is kept or dropped whole.

import { resolve } from "node:path";
import { InputError } from "../support/errors.js";
import { digestOf } from "../support/files.js";
import { groupBy } from "../support/lists.js";
import { samplePositions } from "../support/random.js";
import { type Reporter, silentReporter } from "../support/reporter.js";
import { shown } from "./columns.js";
import { readBothSides, readSide, type Side } from "./parallel-sides.js";
import { MarkupCheck } from "./plain-text.js";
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

/** Up to these shares of the pairs, names that need no translation and stray spaces are part of the text. */
const USUAL_SHARES = { untranslated: 0.05, padded: 0.25 };
const BAD_CONVERSION = /\uFFFD|(?![\t\n\r\x85])\p{Cc}/u;

interface ParallelOptions {
  /** Takes a seeded sample, kept in file order. */
  limit?: number;
  seed?: number;
  /** For uses that judge each pair alone, such as translation. Retrieval needs one right answer for each sentence. */
  keepsRepeats?: boolean;
  reporter?: Reporter;
}

/** The sources of each parallel text among a pivot and its other sides, or in one table. */
export function sidesOfEach(sources: string[]): string[][] {
  return sources.length === 1 ? [sources] : sources.slice(1).map((side) => [sources[0], side]);
}

/** `sources` is two sources, or one table of two columns. */
export async function readParallel(sources: string[], options: ParallelOptions = {}): Promise<Parallel> {
  const { limit, seed, keepsRepeats, reporter = silentReporter } = options;
  if (sources.length < 1 || sources.length > 2) {
    throw new InputError(`Parallel text is two sources, or one table of two columns; ${sources.length} were given.`);
  }
  const [first, second] =
    sources.length === 1
      ? await readBothSides(sources[0], reporter)
      : [await readSide(sources[0], reporter), await readSide(sources[1], reporter)];
  const label = sources.join(" and ");
  for (const side of [first, second]) refuseMarkup(side);
  const sound = soundPairs(label, usablePairs(label, align(first, second, reporter), reporter), reporter);
  const all = keepsRepeats ? sound : withoutRepeats(label, sound, reporter);
  const pairs = samplePositions(all.length, limit, seed).map((position) => all[position]);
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

function refuseMarkup({ source, sentences }: Side): void {
  const markup = new MarkupCheck(source, "sentence");
  for (const [index, text] of sentences.entries()) markup.add(text, index + 1);
  markup.judge();
}

function leaveOut(
  label: string,
  pairs: Pair[],
  isBad: (pair: Pair) => boolean,
  why: string,
  reporter: Reporter,
): Pair[] {
  const groups = groupBy(pairs, isBad);
  const [bad, kept] = [groups.get(true), groups.get(false)];
  if (!kept) throw new InputError(`${label}: all the pairs that are left ${why}. Check the files.`);
  if (bad) {
    reporter.notice(`${label}: left out ${bad.length} of ${pairs.length} pairs that ${why}, such as ${shown(bad[0])}.`);
  }
  return kept;
}

function soundPairs(label: string, given: Pair[], reporter: Reporter): Pair[] {
  const isGarbled = (pair: Pair): boolean => pair.some((text) => BAD_CONVERSION.test(text));
  let pairs = leaveOut(label, given, isGarbled, "hold control characters or U+FFFD from a bad conversion", reporter);
  if (pairs.filter(isUntranslated).length > USUAL_SHARES.untranslated * pairs.length) {
    pairs = leaveOut(label, pairs, isUntranslated, "are the same on both sides", reporter);
  }
  const padded = pairs.filter((pair) => pair.some((text) => text !== text.trim())).length;
  if (padded <= USUAL_SHARES.padded * pairs.length) return pairs;
  reporter.notice(`${label}: took the white space off the ends of ${padded} of ${pairs.length} pairs.`);
  return pairs.map(([text, other]) => [text.trim(), other.trim()]);
}

/** Keeps a pair unless one of its sentences is, or anywhere translates, a sentence of a pair that was kept before. */
function withoutRepeats(label: string, pairs: Pair[], reporter: Reporter): Pair[] {
  const keyOf = (text: string): string => text.trim().normalize();
  const pairsWith = [0, 1].map((side) => groupBy(pairs, (pair) => keyOf(pair[side])));
  const taken = [new Set<string>(), new Set<string>()];
  const isRepeat = (pair: Pair): boolean => {
    const keys = pair.map(keyOf);
    if (keys.some((key, side) => taken[side].has(key))) return true;
    for (const side of [0, 1]) {
      for (const linked of pairsWith[side].get(keys[side]) ?? []) taken[1 - side].add(keyOf(linked[1 - side]));
    }
    return false;
  };
  return leaveOut(label, pairs, isRepeat, "repeat a sentence", reporter);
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
