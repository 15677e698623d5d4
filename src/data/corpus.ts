// A corpus by its source: its files, its rows in order, and its digest. It is streamed, so its size does not matter.
// A row is a line of a text file, or the text field of a table's row.
import { createHash } from "node:crypto";
import { stat } from "node:fs/promises";
import { moscarShards, type Shard, wikipediaShards } from "../huggingface/datasets.js";
import { InputError } from "../support/errors.js";
import { digestOf } from "../support/files.js";
import { sum } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { documentsInFile } from "./corpus-file.js";
import { localFiles, type Purpose } from "./corpus-folder.js";
import { formatOf } from "./file-format.js";
import { chosenColumns, namedSource } from "./sources.js";
import { isBlank, MEBI, streamStoredBytes } from "./text-file.js";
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
const MAX_BATCH_ROWS = 4096;
const MAX_BATCH_CHARACTERS = MEBI;
/** Part of a run's identity, so it never changes. */
const DIGEST_VERSION = 1;

/** Batches of the rows that are not blank. */
export async function* streamCorpus(source: string, options: CorpusOptions = {}): AsyncGenerator<string[]> {
  for await (const rows of streamWithBlanks(source, options)) yield* inBatches(rows.filter((row) => !isBlank(row)));
}

/** The end of a text file counts as a blank row, since such a file may be one document. */
export async function* streamWithBlanks(source: string, options: CorpusOptions = {}): AsyncGenerator<string[]> {
  const named = await namedSource(source, SCHEMES);
  if (named?.scheme === "udhr") return yield [...(await readDeclaration(named.name)).values()].flat();
  const [column] = (await chosenColumns(source)).columns;
  const shards = await shardsToRead(source, options);
  const share = (options.readBytes ?? Infinity) / sum(shards.map(({ size }) => size));
  const keepsGroup = (index: number, count: number): boolean => isAmongSpaced(index, count, Math.ceil(share * count));
  let isEmpty = true;
  for (const shard of shards) {
    const path = await shard.fetch();
    for await (const rows of documentsInFile(path, { reporter: options.reporter, keepsGroup }, column)) {
      isEmpty &&= rows.every(isBlank);
      yield rows;
    }
    if ((await formatOf(path)) === "text") yield [""];
  }
  if (isEmpty) throw new InputError(`${source} holds no text. Check that this is the right corpus.`);
}

/** Reads the start of every local file, so that a bad one is found before the work begins. */
export async function checkCorpus(source: string, options: CorpusOptions = {}): Promise<void> {
  if (!(await namedSource(source, SCHEMES))) {
    const [column] = (await chosenColumns(source)).columns;
    for (const shard of await shardsOf(source, options)) {
      for await (const _ of documentsInFile(await shard.fetch(), options, column)) break;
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
  if (named) return (named.scheme === "wikipedia" ? wikipediaShards : moscarShards)(named.name, options);
  const paths = await localFiles((await chosenColumns(source)).path, options.reporter, options.purpose);
  // Reading a file says what is wrong with it.
  const sizes = await Promise.all(paths.map((path) => stat(path).catch(() => ({ size: 0 }))));
  return paths.map((path, index) => ({ size: sizes[index].size, fetch: async () => path }));
}

/** Whether `index` is one of `kept` evenly spaced places among `count`. With no `shift`, the last is one. */
function isAmongSpaced(index: number, count: number, kept: number, shift = 0.5): boolean {
  return kept >= count || Math.floor(((index + 1) * kept) / count + shift) > Math.floor((index * kept) / count + shift);
}

function* inBatches(rows: string[]): Generator<string[]> {
  let batch: string[] = [];
  let characters = 0;
  for (const text of rows) {
    batch.push(text);
    characters += text.length;
    if (batch.length < MAX_BATCH_ROWS && characters < MAX_BATCH_CHARACTERS) continue;
    yield batch;
    batch = [];
    characters = 0;
  }
  if (batch.length > 0) yield batch;
}
