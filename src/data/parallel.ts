// Sentences and their translations, pair by pair. A pair is kept or dropped whole.
import { resolve } from "node:path";
import { fetchFloresPlus } from "../huggingface/datasets.js";
import { InputError } from "../support/errors.js";
import { digestOf, isRecord } from "../support/files.js";
import { groupBy } from "../support/lists.js";
import { samplePositions } from "../support/random.js";
import { type Reporter, silentReporter } from "../support/reporter.js";
import { columnKey, findColumn, isLabelRow, type Row, shown, textColumnOf, textIn } from "./columns.js";
import { layoutOf, MarkupCheck } from "./plain-text.js";
import { chosenColumns, isFloresCode, namedSource } from "./sources.js";
import { readTable } from "./table.js";
import { formatOf, isBlank, readLines, stemOf } from "./text-file.js";
import { type Declaration, readDeclaration } from "./udhr.js";

export interface Parallel {
  /** Short, distinct labels for the two languages. */
  names: [string, string];
  sentences: [string[], string[]];
  /** Of the sentences alone, so that moving or renaming the files changes nothing. */
  digest: string;
}

type SentencePair = [string, string];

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

function align(first: Side, second: Side, reporter: Reporter): SentencePair[] {
  const label = `${first.source} and ${second.source}`;
  if (first.declaration && second.declaration) {
    // Translators split paragraphs differently, so only parts with equal counts can be trusted.
    const pairs = [...first.declaration].flatMap(([part, paragraphs]) => {
      const others = second.declaration?.get(part);
      return others?.length === paragraphs.length
        ? paragraphs.map((text, index): SentencePair => [text, others[index]])
        : [];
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
    const pairs = [...left].flatMap(([id, row]): SentencePair[] => {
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

function isUntranslated([text, other]: SentencePair): boolean {
  return text.trim() === other.trim();
}

function usablePairs(label: string, aligned: SentencePair[], reporter: Reporter): SentencePair[] {
  const long = aligned.findIndex((pair) => pair.some((text) => text.length > MAX_SENTENCE_CHARACTERS));
  if (long >= 0) {
    throw new InputError(
      `${label}: pair ${long + 1} is over ${MAX_SENTENCE_CHARACTERS} characters, the limit. Put one sentence on each line.`,
    );
  }
  const isHalf = ([text, other]: SentencePair): boolean => isBlank(text) !== isBlank(other);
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
  pairs: SentencePair[],
  isBad: (pair: SentencePair) => boolean,
  why: string,
  reporter: Reporter,
): SentencePair[] {
  const groups = groupBy(pairs, isBad);
  const [bad, kept] = [groups.get(true), groups.get(false)];
  if (!kept) throw new InputError(`${label}: all the pairs that are left ${why}. Check the files.`);
  if (bad) {
    reporter.notice(`${label}: left out ${bad.length} of ${pairs.length} pairs that ${why}, such as ${shown(bad[0])}.`);
  }
  return kept;
}

function soundPairs(label: string, given: SentencePair[], reporter: Reporter): SentencePair[] {
  const isGarbled = (pair: SentencePair): boolean => pair.some((text) => BAD_CONVERSION.test(text));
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
function withoutRepeats(label: string, pairs: SentencePair[], reporter: Reporter): SentencePair[] {
  const keyOf = (text: string): string => text.trim().normalize();
  const pairsWith = [0, 1].map((side) => groupBy(pairs, (pair) => keyOf(pair[side])));
  const taken = [new Set<string>(), new Set<string>()];
  const isRepeat = (pair: SentencePair): boolean => {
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

// Each form of parallel text as one or two `Side`s, ready to be paired.

interface Side {
  source: string;
  /** Set where the source itself names its language. */
  name?: string;
  sentences: string[];
  ids?: string[];
  /** The one split that the rows come from, where that is known. */
  split?: string;
  declaration?: Declaration;
}

const ID_COLUMNS = ["id", "index_id", "sentence_id", "sent_id"];

function sentencesIn(path: string, rows: Row[], column: string): string[] {
  return rows.map((row, index) => (row[column] === null ? "" : textIn(row, column, `${path}, row ${index + 1}`)));
}

async function readSide(source: string, reporter?: Reporter): Promise<Side> {
  const named = await namedSource(source, ["udhr", "flores"]);
  if (named?.scheme === "udhr") {
    const declaration = await readDeclaration(named.name);
    return { source, name: named.name, sentences: [...declaration.values()].flat(), declaration };
  }
  if (named) {
    const [name, split = "dev"] = named.name.split(":");
    if (split !== "dev" && split !== "devtest") {
      throw new InputError(`${source}: FLORES+ has the splits dev and devtest. Write flores:${name}:devtest.`);
    }
    return { ...(await readSide(await fetchFloresPlus(name, split, reporter), reporter)), source, name, split };
  }
  const {
    path,
    columns: [chosen],
  } = await chosenColumns(source);
  if ((await formatOf(path)) === "text" && !chosen) {
    if ((await layoutOf(path)).kind === "text") return { source, sentences: await readLines(path) };
    throw new InputError(`${path} is a table, not one sentence a line. Write its column's number, as in ${path}#2.`);
  }
  const { columns, rows } = await readTable(path, {
    reporter,
    isHeader: isLabelRow,
    keepsBlankCells: true,
    keepsNeedlessQuotes: true,
  });
  const sentences = sentencesIn(path, rows, columns.length === 1 ? columns[0] : textColumnOf(path, columns, chosen));
  const idColumn = findColumn(columns, ID_COLUMNS);
  if (idColumn === undefined) return { source, sentences };
  // FLORES+ counts from 0 again in each split.
  const splitColumn = findColumn(columns, ["split"]);
  const splits = groupBy(rows, (row) => splitColumn && row[splitColumn]);
  const ids = sentencesIn(source, rows, idColumn).map((id, index) => {
    if (isBlank(id))
      throw new InputError(`${source}, row ${index + 1}, has no ${idColumn}. Give it one, or remove it.`);
    const plain = id.trim().replace(/^0*(\d+)(\.0+)?$/, "$1");
    return splitColumn && splits.size > 1 ? `${rows[index][splitColumn]}/${plain}` : plain;
  });
  return { source, sentences, ids, split: splitColumn && splits.size === 1 ? String(rows[0][splitColumn]) : undefined };
}

/** Both languages from one table. Columns of ids, numbers, licences and language codes are passed over. */
async function readBothSides(given: string, reporter?: Reporter): Promise<[Side, Side]> {
  const { path, columns: chosen } = await chosenColumns(given);
  const twoSources = "Give two sources, one for each language, or choose two columns as FILE#FIRST,SECOND.";
  if (await namedSource(path, ["udhr", "flores"])) throw new InputError(`${path} is one language. ${twoSources}`);
  const table = await readTable(path, { reporter, isHeader: isLabelRow, keepsNeedlessQuotes: true });
  // Translation data sets on the Hub nest both languages under one key.
  const nested = table.rows.map((row) => row.translation).filter(isRecord);
  const rows = nested.length > 0 && nested.length === table.rows.length ? nested : table.rows;
  if (rows.length === 0) throw new InputError(`${path} has a header but no rows. Check that this is the right file.`);
  const isNumbers = (column: string): boolean => rows.every((row) => /^[\d\s.]*$/.test(String(row[column] ?? "")));
  const idKeys = ID_COLUMNS.map(columnKey);
  const isLicence = (column: string): boolean => rows.every((row) => /^CC[- ]?(BY|0)/.test(String(row[column])));
  const all = rows === nested ? Object.keys(rows[0]) : table.columns;
  const isCode = (column: string): boolean =>
    all.length > 2 && rows.every((row) => /^[a-z]{2,3}([_-]\w{2,4})?$/.test(String(row[column])));
  // Beside one other column, `id` is Indonesian.
  const isId = (column: string): boolean => all.length > 2 && idKeys.includes(columnKey(column));
  const columns =
    chosen.length > 0
      ? chosen.map((name) => textColumnOf(path, all, name))
      : all.filter((column) => ![isId, isNumbers, isLicence, isCode].some((isPassedOver) => isPassedOver(column)));
  if (columns.length !== 2) {
    throw new InputError(`${path} has ${columns.length} columns of text (${shown(columns)}), not 2. ${twoSources}`);
  }
  const unnamed = columns.every((column) => /^\d+$/.test(column));
  const codes = all.filter(isCode).map((column) => String(rows[0][column]));
  const inFileName = /(?:^|[._ ])([a-z]{2,3})[-_]([a-z]{2,3})$/.exec(stemOf(path))?.slice(1);
  const names = chosen.length > 0 ? undefined : codes.length === 2 ? codes : inFileName;
  const [first, second] = columns.map((column, index) => ({
    source: `${path}, column ${column}`,
    name: unnamed ? (names ?? ["first", "second"])[index] : column,
    sentences: sentencesIn(path, rows, column),
  }));
  for (const { source, sentences } of [first, second]) {
    if (sentences.length >= 20 && new Set(sentences).size * 10 <= sentences.length) {
      throw new InputError(`${source} holds labels, not sentences: nearly all its cells are repeats. ${twoSources}`);
    }
  }
  return [first, second];
}
