// Running text for training, loss and neurons, streamed so that its size does not matter.
import { createHash } from "node:crypto";
import { moscarFiles, wikipediaFiles } from "../huggingface/datasets.js";
import { digestOf } from "../support/digest.js";
import { InputError } from "../support/errors.js";
import { kindOfPath } from "../support/files.js";
import type { Reporter } from "../support/reporter.js";
import { documentsInFile } from "./corpus-file.js";
import { localFiles } from "./corpus-folder.js";
import { formatOf } from "./file-format.js";
import { chosenColumns, namedSource } from "./sources.js";
import { isBlank, MEBI, streamStoredBytes } from "./text-file.js";
import { readDeclaration } from "./udhr.js";

interface CorpusOptions {
  reporter?: Reporter;
}

const SCHEMES = ["wikipedia", "moscar", "udhr"] as const;
const MAX_BATCH_DOCUMENTS = 4096;
const MAX_BATCH_CHARACTERS = MEBI;
/** Part of a run's identity, so it never changes. */
const DIGEST_VERSION = 1;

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
