// Running text for training, loss and neurons, streamed so that its size does not matter.
import { createHash } from "node:crypto";
import { stat } from "node:fs/promises";
import { resolve } from "node:path";
import { moscarFiles, wikipediaFiles } from "../huggingface/datasets.js";
import { digestOf } from "../support/digest.js";
import { InputError } from "../support/errors.js";
import { isRecord, kindOfPath } from "../support/files.js";
import { mean } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { streamArrow } from "./arrow.js";
import { isLabelRow, type Row, shown, textColumnOf, textIn } from "./columns.js";
import { isLeipzigSentences, localFiles } from "./corpus-folder.js";
import { formatOf, openingOf, TAGGED_LINE } from "./file-format.js";
import { streamParquet } from "./parquet.js";
import { chosenColumns, namedSource } from "./sources.js";
import { objectOnLine, parseJsonLine, readTable } from "./table.js";
import { isBlank, MEBI, streamLines, streamStoredBytes } from "./text-file.js";
import { readDeclaration } from "./udhr.js";

interface CorpusOptions {
  reporter?: Reporter;
}

const SCHEMES = ["wikipedia", "moscar", "udhr"] as const;
const MAX_BATCH_DOCUMENTS = 4096;
const MAX_BATCH_CHARACTERS = MEBI;
/** Part of a run's identity, so it never changes. */
const DIGEST_VERSION = 1;
/** Raise it when the same bytes would give other documents. */
export const READER_VERSION = 2;
/** A row group of Parquet is decoded whole, and a study reads the start of its text many times. So that is kept. */
const [KEPT_CHARACTERS, KEPT_STARTS] = [2 * MEBI, 40];
const keptStarts = new Map<string, string[]>();
const WIKI_TAG = /^<(doc id=.*|\/doc)>\s*$/;

/** Batches of non-blank documents: the lines of a text file, or the text field of each row. */
export async function* streamCorpus(source: string, options: CorpusOptions = {}): AsyncGenerator<string[]> {
  let isEmpty = true;
  for await (const documents of documentsOf(source, options)) {
    for (const batch of inBatches(documents.filter((text) => !isBlank(text)))) {
      isEmpty = false;
      yield batch;
    }
  }
  if (isEmpty) throw new InputError(`${source} holds no text. Check that this is the right corpus.`);
}

/** Reads the start of every local file, so that a bad one is found before the work begins. */
export async function checkCorpus(source: string, options: CorpusOptions = {}): Promise<void> {
  const { path: place, columns } = await chosenColumns(source);
  if ((await kindOfPath(place)) === "folder") {
    for (const path of await localFiles(place, options.reporter)) {
      for await (const _ of documentsInFile(path, options, columns[0])) break;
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
  for await (const path of filesOf(source, options)) {
    const hash = createHash("sha256");
    for await (const chunk of streamStoredBytes(path)) hash.update(chunk);
    files.push([await formatOf(path), hash.digest("hex")]);
    if (named) break;
  }
  return digestOf([DIGEST_VERSION, named ?? null, files, ...(await chosenColumns(source)).columns]);
}

async function* documentsOf(source: string, options: CorpusOptions): AsyncGenerator<string[]> {
  const named = await namedSource(source, SCHEMES);
  const [column] = (await chosenColumns(source)).columns;
  if (named?.scheme === "udhr") yield [...(await readDeclaration(named.name)).values()].flat();
  else for await (const path of filesOf(source, options)) yield* documentsInFile(path, options, column);
}

async function* filesOf(source: string, options: CorpusOptions): AsyncGenerator<string> {
  const named = await namedSource(source, SCHEMES);
  if (named) yield* (named.scheme === "wikipedia" ? wikipediaFiles : moscarFiles)(named.name, options);
  else yield* await localFiles((await chosenColumns(source)).path, options.reporter);
}

async function* documentsInFile(path: string, options: CorpusOptions, column?: string): AsyncGenerator<string[]> {
  const format = await formatOf(path);
  let number = 0;
  const inRow = (row: Row): string => documentIn(row, `${path}, row ${++number}`, column);
  if (format === "text" && !column) {
    yield* textLines(path, options);
  } else if (format === "parquet") {
    yield* parquetDocuments(path, column);
  } else if (format === "arrow") {
    for await (const rows of streamArrow(path)) yield rows.map(inRow);
  } else if (format === "json" && (await isJsonLines(path))) {
    for await (const lines of streamLines(path)) {
      yield lines.map((line) => {
        number++;
        return isBlank(line) ? "" : documentIn(parseJsonLine(path, line, number), `${path}, line ${number}`, column);
      });
    }
  } else {
    yield (await readTable(path, { ...options, ...(column && { isHeader: isLabelRow }) })).rows.map(inRow);
  }
}

/** Without WikiExtractor's tags and Leipzig's numbers. Other things that look like structure stay, with a notice. */
async function* textLines(path: string, { reporter }: CorpusOptions): AsyncGenerator<string[]> {
  const isNumbered = isLeipzigSentences(path);
  let isFirst = true;
  for await (const given of streamLines(path)) {
    const untagged = given.filter((line) => !WIKI_TAG.test(line));
    const lines = isNumbered ? untagged.map((line) => line.replace(/^\d+\t/, "")) : untagged;
    if (isFirst && lines.length > 0) {
      const shareOf = (pattern: RegExp): number => mean(lines.map((line) => Number(pattern.test(line))));
      if (untagged.length < given.length) reporter?.notice("The <doc> tags of WikiExtractor are left out of the text.");
      if (shareOf(TAGGED_LINE) > 0.05)
        reporter?.notice(`${path} has lines of markup, which is read as language. Remove the tags.`);
      if (shareOf(/\S\t/) > 0.9) {
        reporter?.notice(
          `${path} has tabs in nearly every line, and is read as text. To choose a column, write FILE#2.`,
        );
      }
      isFirst = false;
    }
    yield lines;
  }
}

async function* parquetDocuments(path: string, column?: string): AsyncGenerator<string[]> {
  const { size, mtimeMs, ino } = await stat(path);
  const key = JSON.stringify([resolve(path), size, mtimeMs, ino, column]);
  const kept = keptStarts.get(key) ?? [];
  yield kept;
  let number = 0;
  for await (const rows of streamParquet(path, { choose: (columns) => [textColumnOf(path, columns, column)] })) {
    const documents = rows.map((row) => documentIn(row, `${path}, row ${++number}`, Object.keys(row)[0]));
    if (!keptStarts.has(key)) {
      let [count, characters] = [0, 0];
      while (count < documents.length && characters < KEPT_CHARACTERS) characters += documents[count++].length;
      keptStarts.set(key, documents.slice(0, count));
      for (const old of [...keptStarts.keys()].slice(0, -KEPT_STARTS)) keptStarts.delete(old);
    }
    yield documents.slice(Math.max(0, kept.length - (number - documents.length)));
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

/** mOSCAR keeps a page as a list of `{idx, text}` paragraphs. */
function documentIn(row: Row, place: string, chosen?: string): string {
  const column = textColumnOf(place, Object.keys(row), chosen);
  const value = row[column];
  if (value === null || value === undefined) return "";
  if (!Array.isArray(value)) return textIn(row, column, place);
  const paragraphs = value.map((paragraph) => (isRecord(paragraph) ? paragraph.text : paragraph));
  if (paragraphs.every((text) => typeof text === "string" || text === null)) return paragraphs.join("\n");
  throw new InputError(`${place}: the list in ${shown(column)} must hold text, or objects with a "text" field.`);
}

function* inBatches(documents: string[]): Generator<string[]> {
  let batch: string[] = [];
  let characters = 0;
  for (const text of documents) {
    batch.push(text);
    characters += text.length;
    if (batch.length < MAX_BATCH_DOCUMENTS && characters < MAX_BATCH_CHARACTERS) continue;
    yield batch;
    batch = [];
    characters = 0;
  }
  if (batch.length > 0) yield batch;
}
