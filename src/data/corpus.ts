// A corpus by its source: its files, its rows in order, and its digest. It is streamed, so its size does not matter.
// A row is a line of a text file, or the text field of a table's row.
import { createHash } from "node:crypto";
import { readdir, stat } from "node:fs/promises";
import { basename, dirname, join, relative } from "node:path";
import { moscarShards, type Shard, wikipediaShards } from "../huggingface/datasets.js";
import { InputError } from "../support/errors.js";
import { digestOf, isRecord, kindOfPath } from "../support/files.js";
import { groupBy, inBatches, listText, sum } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { streamArrow, streamParquet } from "./columnar.js";
import {
  CHAT_COLUMNS,
  findColumn,
  isLabelRow,
  type Row,
  shown,
  TEXT_COLUMNS,
  textColumnOf,
  textIn,
} from "./columns.js";
import { languageLines, layoutOf, MarkupCheck } from "./plain-text.js";
import { FEWEST_GROUPS } from "./running-text.js";
import { chosenColumns, namedSource } from "./sources.js";
import { objectOnLine, parseJsonLine, readTable } from "./table.js";
import {
  DOCUMENT_BREAK,
  extensionOf,
  formatOf,
  isBlank,
  isNamedAsTable,
  MEBI,
  openingOf,
  stemOf,
  streamLines,
  streamStoredBytes,
} from "./text-file.js";
import { readDeclaration } from "./udhr.js";

export interface CorpusOptions {
  reporter?: Reporter;
  purpose?: Purpose;
  /** Of a corpus that is larger on disk, read only about this much, from shards all through it. Default: no limit. */
  readBytes?: number;
}

const SCHEMES = ["wikipedia", "moscar", "udhr"] as const;
/** However little is to be read. Those on the Hub must be downloaded. */
const FEWEST_SHARDS = { local: 16, named: 4 };
/** Text files that are mostly larger than this are shards. */
const DOCUMENT_FILE_BYTES = MEBI / 4;
/** A shorter row counts as the second, which bounds the number in a batch. */
const [BATCH_CHARACTERS, LEAST_CHARACTERS] = [MEBI, 256];
/** Part of a run's identity, so it never changes. */
const DIGEST_VERSION = 1;

/** Batches of the rows that are not blank. */
export async function* streamCorpus(source: string, options: CorpusOptions = {}): AsyncGenerator<string[]> {
  for await (const rows of streamWithBlanks(source, options)) {
    const filled = rows.filter((row) => !isBlank(row));
    yield* inBatches(filled, ({ length }) => Math.max(length, LEAST_CHARACTERS), BATCH_CHARACTERS);
  }
}

/** Among many small text files, each is a document. The end of any other counts as a blank row. */
export async function* streamWithBlanks(source: string, options: CorpusOptions = {}): AsyncGenerator<string[]> {
  const named = await namedSource(source, SCHEMES);
  if (named?.scheme === "udhr") return yield [...(await readDeclaration(named.name)).values()].flat();
  const [column] = (await chosenColumns(source)).columns;
  const shards = await shardsToRead(source, options);
  const share = (options.readBytes ?? Infinity) / sum(shards.map(({ size }) => size));
  const keepsGroup = (index: number, count: number): boolean => isAmongSpaced(index, count, Math.ceil(share * count));
  const small = shards.filter(({ size }) => size <= DOCUMENT_FILE_BYTES).length;
  const fileEnd = shards.length >= FEWEST_GROUPS && 2 * small > shards.length ? DOCUMENT_BREAK : "";
  let isEmpty = true;
  for (const shard of shards) {
    const path = await shard.fetch();
    for await (const rows of rowsInFile(path, { reporter: options.reporter, keepsGroup }, column)) {
      isEmpty &&= rows.every(isBlank);
      yield rows;
    }
    if ((await formatOf(path)) === "text") yield [fileEnd];
  }
  if (isEmpty) throw new InputError(`${source} holds no text. Check that this is the right corpus.`);
}

/** Reads the start of every local file, so that a bad one is found before the work begins. */
export async function checkCorpus(source: string, options: CorpusOptions = {}): Promise<void> {
  if (!(await namedSource(source, SCHEMES))) {
    const [column] = (await chosenColumns(source)).columns;
    for (const shard of await shardsOf(source, options)) {
      for await (const _ of rowsInFile(await shard.fetch(), options, column)) break;
    }
  }
  for await (const _ of streamCorpus(source, options)) break;
}

export async function isOnHub(source: string): Promise<boolean> {
  const named = await namedSource(source, SCHEMES);
  return named !== undefined && named.scheme !== "udhr";
}

/** A hash of the content. A Hub corpus is known by its name and its first file. */
export async function corpusDigest(source: string, options: CorpusOptions = {}): Promise<string> {
  const named = await namedSource(source, SCHEMES);
  if (named?.scheme === "udhr") return digestOf([DIGEST_VERSION, [...(await readDeclaration(named.name))]]);
  const files: string[][] = [];
  for (const shard of (await shardsOf(source, options)).slice(0, named && 1)) {
    const [path, hash] = [await shard.fetch(), createHash("sha256")];
    for await (const chunk of streamStoredBytes(path)) hash.update(chunk);
    files.push([await formatOf(path), hash.digest("hex")]);
  }
  return digestOf([DIGEST_VERSION, named ?? null, files, ...(await chosenColumns(source)).columns]);
}

/** With the first and the last shard of the corpus. */
export async function shardsToRead(source: string, options: CorpusOptions): Promise<Shard[]> {
  const shards = await shardsOf(source, options);
  const share = (options.readBytes ?? Infinity) / sum(shards.map(({ size }) => size));
  const count = Math.max(FEWEST_SHARDS[(await isOnHub(source)) ? "named" : "local"], Math.ceil(share * shards.length));
  return shards.filter((_, index) => index === 0 || isAmongSpaced(index - 1, shards.length - 1, count - 1, 0));
}

async function shardsOf(source: string, options: CorpusOptions): Promise<Shard[]> {
  const named = await namedSource(source, SCHEMES);
  if (named?.scheme === "udhr") return [];
  if (named) return (named.scheme === "wikipedia" ? wikipediaShards : moscarShards)(named.name, options.reporter);
  const paths = await localFiles((await chosenColumns(source)).path, options.reporter, options.purpose);
  // Reading a file says what is wrong with it.
  const sizes = await Promise.all(paths.map((path) => stat(path).catch(() => ({ size: 0 }))));
  return paths.map((path, index) => ({ size: sizes[index].size, fetch: async () => path }));
}

/** Whether `index` is one of `kept` evenly spaced places among `count`. With no `shift`, the last is one. */
function isAmongSpaced(index: number, count: number, kept: number, shift = 0.5): boolean {
  return kept >= count || Math.floor(((index + 1) * kept) / count + shift) > Math.floor((index * kept) / count + shift);
}

// Which files of a folder are a corpus. Downloads and dumps also hold checksums, metadata and tables of counts.

const MAX_FOLDER_DEPTH = 8;
const NAMED_FILES = 4;
const NOT_TEXT =
  /^(readme|licen[cs]e|dataset_infos?|dataset_dict|state|_success|(.*[_.-])?(md5|sha\d+|check)_?sums?)$/i;
/** What `datasets` keeps of its own work, beside the data. */
const ARROW_CACHE = /^cache-\w+$/;

/** The words by which `datasets` knows a split, in the name of a folder or a file. */
const SPLIT_WORDS = {
  train: ["train", "training"],
  validation: ["validation", "valid", "dev", "val"],
  test: ["test", "testing", "eval", "evaluation", "devtest"],
};

/** What the text is for, which decides the split that is read. */
export type Purpose = "training" | "scoring" | "every split";

/** Beside their sentences, the Leipzig corpora put tables and metadata whose names start alike. */
function isLeipzigSentences(path: string): boolean {
  return stemOf(path).endsWith("-sentences") && extensionOf(path) === ".txt";
}

function filesText(source: string, paths: string[]): string {
  const more = paths.length > NAMED_FILES ? [`${paths.length - NAMED_FILES} more`] : [];
  return listText([...paths.slice(0, NAMED_FILES).map((path) => relative(source, path)), ...more]);
}

function splitIn(name: string): string | undefined {
  const word = name.split(/[-._ \d/\\]/).findLast((own) => Object.values(SPLIT_WORDS).flat().includes(own));
  return word && Object.entries(SPLIT_WORDS).find(([, words]) => words.includes(word))?.[0];
}

/** Those of a folder's `files` that serve the purpose. Without splits, that is all of them. */
function filesForPurpose(source: string, files: string[], purpose: Purpose): string[] {
  const readings = [dirname, basename].map((part) => {
    const splits = groupBy(files, (path) => splitIn(part(relative(source, path))));
    const [train, heldOut] = [splits.get("train"), splits.get("validation") ?? splits.get("test")];
    const others = splits.get(undefined)?.length ?? 0;
    // Among many articles, one may well be called `night-train.txt`.
    return { train, heldOut, isClear: others === 0 || (!!train && 2 * others <= files.length) };
  });
  const { train, heldOut, isClear } =
    readings.find(({ train, heldOut, isClear }) => train && heldOut && isClear) ??
    readings.find(({ train, heldOut }) => train || heldOut) ??
    readings[0];
  if (!isClear && !heldOut) return files;
  const chosen = purpose === "scoring" ? (heldOut ?? train) : train;
  if (isClear && chosen) return chosen;
  throw new InputError(
    `${source} has files named as a validation or test split (${filesText(source, heldOut ?? [])}), and no clear train ` +
      'split. Name the file or subfolder to read, or move the text to train on into a subfolder "train".',
  );
}

/** The data files under a folder, in an order that is the same on every machine. */
export async function localFiles(
  source: string,
  reporter?: Reporter,
  purpose: Purpose = "training",
): Promise<string[]> {
  if ((await kindOfPath(source)) !== "folder") return [source];
  const walk = async (folder: string, depth: number): Promise<string[]> => {
    if (depth > MAX_FOLDER_DEPTH) {
      throw new InputError(
        `${source} has folders more than ${MAX_FOLDER_DEPTH} deep, the limit. Look for a link loop.`,
      );
    }
    const found: string[][] = [];
    for (const name of (await readdir(folder)).filter((entry) => !/^(\.|__MACOSX$)/.test(entry)).sort()) {
      const path = join(folder, name);
      found.push((await kindOfPath(path)) === "folder" ? await walk(path, depth + 1) : [path]);
    }
    return found.flat();
  };
  const all = await walk(source, 0);
  const collections = all.filter(isLeipzigSentences).map((path) => path.slice(0, path.lastIndexOf("sentences")));
  const isData = (path: string): boolean =>
    (isNamedAsTable(path) || [".txt", ".text", ""].includes(extensionOf(path))) &&
    !NOT_TEXT.test(stemOf(path)) &&
    !(extensionOf(path) === ".arrow" && ARROW_CACHE.test(stemOf(path))) &&
    (isLeipzigSentences(path) || !collections.some((start) => path.startsWith(start)));
  const data: string[] = [];
  for (const path of all.filter(isData)) {
    const isPlain = !isNamedAsTable(path) && (await formatOf(path)) === "text";
    if (!isPlain || (await layoutOf(path)).kind !== "side table") data.push(path);
  }
  if (data.length === 0) {
    throw new InputError(
      `${source} has no .txt, .jsonl, .json, .csv, .tsv, .parquet or .arrow files of text. Name the file itself.`,
    );
  }
  const read = new Set(purpose === "every split" ? data : filesForPurpose(source, data, purpose));
  const skipped = all.filter((path) => !read.has(path));
  const rest = skipped.length > 0 ? `; skipped ${filesText(source, skipped)}` : "";
  reporter?.notice(`${source}: read ${filesText(source, [...read])}${rest}.`);
  return [...read];
}

// One file of a corpus, in any of the formats that are read, as its lines or rows of text.

interface FileOptions {
  reporter?: Reporter;
  /** Which row groups of a Parquet file to decode. Default: all. */
  keepsGroup?: (index: number, count: number) => boolean;
}

/** Raise it when the same bytes would give other text. */
export const READER_VERSION = 4;

/** Batches of the lines of a text file, or of the text field of each row. Blank ones stay, as they may part documents. */
export async function* rowsInFile(path: string, options: FileOptions, column?: string): AsyncGenerator<string[]> {
  if (column) return yield* rowTexts(path, options, column);
  const format = await formatOf(path);
  const batches = format === "text" ? languageLines(path, options.reporter) : languageRows(path, options);
  if (format === "parquet" || format === "arrow") return yield* batches;
  // A little behind, so that a short file is judged whole even if the caller stops at its first batch.
  const held: string[][] = [];
  for await (const batch of batches) if (held.push(batch) > 2) yield* held.splice(0, 1);
  yield* held;
}

async function* languageRows(path: string, options: FileOptions): AsyncGenerator<string[]> {
  const markup = new MarkupCheck(path, "row", " To read it as code, name its column, as in FILE#text.");
  let number = 0;
  for await (const texts of rowTexts(path, options)) {
    for (const text of texts) markup.add(text, ++number);
    yield texts;
  }
  markup.judge();
}

async function* rowTexts(path: string, options: FileOptions, column?: string): AsyncGenerator<string[]> {
  const format = await formatOf(path);
  let number = 0;
  const inRow = (row: Row): string => textOfRow(row, `${path}, row ${++number}`, column);
  if (format === "parquet") {
    const choose = (columns: string[]): string[] => [corpusColumnOf(path, columns, column)];
    for await (const rows of streamParquet(path, { choose, keepsGroup: options.keepsGroup })) {
      yield rows.map((row) => textOfRow(row, `${path}, row ${++number}`, Object.keys(row)[0]));
    }
  } else if (format === "arrow") {
    for await (const rows of streamArrow(path)) yield rows.map(inRow);
  } else if (format === "json" && (await isJsonLines(path))) {
    for await (const lines of streamLines(path)) {
      yield lines.map((line) => {
        number++;
        return isBlank(line) ? "" : textOfRow(parseJsonLine(path, line, number), `${path}, line ${number}`, column);
      });
    }
  } else {
    const reading = { ...options, keepsBlankCells: true, keepsNeedlessQuotes: true };
    yield (await readTable(path, { ...reading, ...(column && { isHeader: isLabelRow }) })).rows.map(inRow);
  }
}

async function isJsonLines(path: string): Promise<boolean> {
  // An array is often one line, longer than any that is streamed.
  if ((await openingOf(path)).startsWith("[")) return false;
  const filled: string[] = [];
  for await (const lines of streamLines(path)) {
    filled.push(...lines.filter((line) => !isBlank(line)).slice(0, 2));
    if (filled.length >= 2) return isRecord(objectOnLine(filled[0]));
  }
  return filled.length === 0;
}

function corpusColumnOf(place: string, columns: string[], chosen?: string): string {
  const found = chosen ? undefined : findColumn(columns, [...TEXT_COLUMNS, ...CHAT_COLUMNS]);
  return found ?? textColumnOf(place, columns, chosen);
}

function textOfRow(row: Row, place: string, chosen?: string): string {
  const column = corpusColumnOf(place, Object.keys(row), chosen);
  return textOfCell(row[column], column, place);
}

/** A list is the turns of a chat, or paragraphs: mOSCAR's `{idx, text}`, or the `{type, text}` parts of a turn. */
function textOfCell(value: unknown, column: string, place: string): string {
  if (value === null || value === undefined) return "";
  if (!Array.isArray(value)) return textIn({ [column]: value }, column, place);
  if (value.some((turn) => isRecord(turn) && ("role" in turn || "from" in turn))) {
    if (value.length === 1)
      return textOfCell(value[0].content ?? value[0].value ?? value[0].text ?? [{}], column, place);
    // Joined without their roles, turns would teach a format that the model is never asked in.
    throw new InputError(
      `${place} is a chat of ${value.length} turns, and only rows of one turn are running text. ` +
        'Write each chat as the model should see it, with its chat template, in a "text" field.',
    );
  }
  const paragraphs = value.map((paragraph) => (isRecord(paragraph) ? paragraph.text : paragraph));
  if (paragraphs.every((text) => typeof text === "string" || text === null)) return paragraphs.join("\n");
  throw new InputError(`${place}: the list in ${shown(column)} must hold text, or objects with a "text" field.`);
}
