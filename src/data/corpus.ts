// Running text for training, loss and neurons, streamed so that its size does not matter.
import { createHash } from "node:crypto";
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { moscarFiles, wikipediaFiles } from "../huggingface/datasets.js";
import { digestOf } from "../support/digest.js";
import { InputError } from "../support/errors.js";
import { isRecord, kindOfPath } from "../support/files.js";
import type { Reporter } from "../support/reporter.js";
import { type Row, shown, textColumnOf, textIn } from "./columns.js";
import { extensionOf, formatOf, headOf, isNamedAsTable, stemOf } from "./file-format.js";
import { namedSource } from "./named-source.js";
import { streamParquet } from "./parquet.js";
import { objectOnLine, parseJsonLine, readTable } from "./table.js";
import { isBlank, MEBI, streamLines, streamStoredBytes } from "./text-file.js";
import { readDeclaration } from "./udhr.js";

interface CorpusOptions {
  reporter?: Reporter;
}

const SCHEMES = ["wikipedia", "moscar", "udhr"] as const;
const MAX_BATCH_DOCUMENTS = 4096;
const MAX_BATCH_CHARACTERS = MEBI;
const MAX_FOLDER_DEPTH = 8;
/** Raise it when the same bytes would give other documents. */
const READER_VERSION = 1;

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
  if ((await kindOfPath(source)) === "folder") {
    for (const path of await localFiles(source, options)) for await (const _ of documentsInFile(path, options)) break;
  }
  for await (const _ of streamCorpus(source, options)) break;
}

/** A hash of the content. A Hub corpus is known by its name and its first file. */
export async function corpusDigest(source: string, options: CorpusOptions = {}): Promise<string> {
  const named = await namedSource(source, SCHEMES);
  if (named?.scheme === "udhr") return digestOf([READER_VERSION, [...(await readDeclaration(named.name))]]);
  const files: string[][] = [];
  for await (const path of filesOf(source, options)) {
    const hash = createHash("sha256");
    for await (const chunk of streamStoredBytes(path)) hash.update(chunk);
    files.push([await formatOf(path), hash.digest("hex")]);
    if (named) break;
  }
  return digestOf([READER_VERSION, named ?? null, files]);
}

async function* documentsOf(source: string, options: CorpusOptions): AsyncGenerator<string[]> {
  const named = await namedSource(source, SCHEMES);
  if (named?.scheme === "udhr") yield [...(await readDeclaration(named.name)).values()].flat();
  else for await (const path of filesOf(source, options)) yield* documentsInFile(path, options);
}

async function* filesOf(source: string, options: CorpusOptions): AsyncGenerator<string> {
  const named = await namedSource(source, SCHEMES);
  if (named) yield* (named.scheme === "wikipedia" ? wikipediaFiles : moscarFiles)(named.name, options);
  else yield* await localFiles(source, options);
}

/** The data files under a folder, in an order that is the same on every machine. */
async function localFiles(source: string, { reporter }: CorpusOptions): Promise<string[]> {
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
  const isData = (path: string): boolean =>
    (isNamedAsTable(path) || [".txt", ".text", ""].includes(extensionOf(path))) &&
    !/^(readme|licen[cs]e|dataset_infos?|dataset_dict|state|_success)$/i.test(stemOf(path));
  const all = await walk(source, 0);
  const skipped = all.filter((path) => !isData(path));
  if (skipped.length === all.length) {
    throw new InputError(`${source} has no .txt, .jsonl, .json, .csv, .tsv or .parquet files. Name the file itself.`);
  }
  if (skipped.length > 0) {
    reporter?.notice(`${source}: skipped ${skipped.length} files that are not named as text, such as ${skipped[0]}.`);
  }
  return all.filter(isData);
}

async function* documentsInFile(path: string, options: CorpusOptions): AsyncGenerator<string[]> {
  const format = await formatOf(path);
  if (format === "text") {
    yield* streamLines(path);
  } else if (format === "parquet") {
    let number = 0;
    for await (const rows of streamParquet(path, { choose: (columns) => [textColumnOf(path, columns)] })) {
      yield rows.map((row) => documentIn(row, `${path}, row ${++number}`));
    }
  } else if (format === "json" && (await isJsonLines(path))) {
    let number = 0;
    for await (const lines of streamLines(path)) {
      yield lines.map((line) => {
        number++;
        return isBlank(line) ? "" : documentIn(parseJsonLine(path, line, number), `${path}, line ${number}`);
      });
    }
  } else {
    const { rows } = await readTable(path, options);
    yield rows.map((row, index) => documentIn(row, `${path}, row ${index + 1}`));
  }
}

async function isJsonLines(path: string): Promise<boolean> {
  // An array is often one line, longer than any that is streamed.
  if ((await headOf(path)).startsWith("[")) return false;
  const filled: string[] = [];
  for await (const lines of streamLines(path)) {
    filled.push(...lines.filter((line) => !isBlank(line)).slice(0, 2));
    if (filled.length >= 2) return isRecord(objectOnLine(filled[0]));
  }
  return filled.length === 0;
}

/** mOSCAR keeps a page as a list of `{idx, text}` paragraphs. */
function documentIn(row: Row, place: string): string {
  const column = textColumnOf(place, Object.keys(row));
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
