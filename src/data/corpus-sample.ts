// A sample of a corpus is a seeded draw of passages from all through it. Its start would mislead, since corpora are
// seldom shuffled. Every passage draws a number, and the sample is those with the lowest, so a larger one holds a smaller.
import { stat } from "node:fs/promises";
import { join, resolve } from "node:path";
import { cacheFolder, digestOf, readJsonObject, writeAtomically } from "../support/files.js";
import { sum } from "../support/lists.js";
import { randomFor } from "../support/random.js";
import { type CorpusOptions, READER_VERSION, shardsToRead, streamWithBlanks } from "./corpus.js";
import { type CorpusRow, PassageCutter, rowDigest, runningRows } from "./running-text.js";
import { MEBI } from "./text-file.js";

/** Of a larger corpus, a sample is drawn from shards and row groups all through it. One file of lines is read whole. */
export const READ_BYTES = 128 * MEBI;
/** A sample of a corpus this large on disk is kept in the cache. */
const CACHED_BYTES = 8 * MEBI;
const FORMAT_VERSION = 1;

/** A corpus by its source, or its rows. */
export type Text = string | readonly string[];

export interface SampleOptions extends CorpusOptions {
  /** The sample holds at least this many, or else the whole corpus. */
  bytes: number;
  /** The most in a passage. */
  passageBytes: number;
  separateLines?: boolean;
  seed?: number;
  /** Rows by their digests: only these are drawn, or all but these. */
  only?: ReadonlySet<string>;
  without?: ReadonlySet<string>;
}

export interface Passage {
  text: string;
  /** Counts the corpus's passages from 0. */
  index: number;
  /** Those that it holds, whole or in part. */
  rows: { index: number; digest: string; bytes: number }[];
}

export interface CorpusSample {
  /** In the order in which they were drawn. */
  passages: Passage[];
  isWhole: boolean;
  /** Of all that was read. */
  bytes: number;
  rows: number;
  documents: number;
}

export async function sampleCorpus(text: Text, given: SampleOptions): Promise<CorpusSample> {
  const options = { readBytes: Math.max(READ_BYTES, 4 * given.bytes), ...given };
  if (typeof text !== "string") return draw([[...text]], options);
  const shards = await shardsToRead(text, options);
  if (sum(shards.map(({ size }) => size)) < CACHED_BYTES) return draw(streamWithBlanks(text, options), options);

  const files = [];
  for (const shard of shards) {
    const path = await shard.fetch();
    const { size, mtimeMs, ctimeMs } = await stat(path);
    files.push([resolve(path), size, mtimeMs, ctimeMs]);
  }
  // Samples of about one size share a draw.
  const bytes = 4 ** Math.ceil(Math.log2(Math.max(MEBI, options.bytes)) / 2);
  const { readBytes, passageBytes, separateLines = false, seed = 0, only, without = [], reporter } = options;
  const filters = [only && [...only].sort(), [...without].sort()];
  const key = digestOf([READER_VERSION, text, files, bytes, readBytes, passageBytes, separateLines, seed, filters]);
  const path = join(cacheFolder(), `samples-v${FORMAT_VERSION}`, `${key}.json`);
  let sample = (await readJsonObject(path, 256 * MEBI).catch(() => undefined)) as CorpusSample | undefined;
  if (!sample) {
    const progress = reporter?.progress(`Drawing a sample of ${text}`, 1);
    sample = await draw(streamWithBlanks(text, options), { ...options, bytes }).finally(() => progress?.finish());
    // A cache that cannot be written only costs time.
    if (bytes <= 16 * MEBI) await writeAtomically(path, JSON.stringify(sample)).catch(() => {});
  }
  return upTo(sample, options.bytes);
}

async function draw(
  batches: AsyncIterable<string[]> | Iterable<string[]>,
  { bytes: wanted, passageBytes, separateLines, seed = 0, only, without }: SampleOptions,
): Promise<CorpusSample> {
  const random = randomFor("passages", seed);
  let kept: { passage: Passage; number: number }[] = [];
  let [bar, keptBytes, count] = [1, 0, 0];
  const totals = { bytes: 0, rows: 0, documents: 0 };
  const lowest = (): CorpusSample => {
    const passages = kept.sort((a, b) => a.number - b.number).map(({ passage }) => passage);
    return upTo({ passages, isWhole: bar === 1, ...totals }, wanted);
  };
  // A long row lies in many passages.
  const described = new WeakMap<CorpusRow, Passage["rows"][number]>();
  const describe = (row: CorpusRow): Passage["rows"][number] => {
    const { index, text } = row;
    const found = described.get(row) ?? { index, digest: rowDigest(text), bytes: Buffer.byteLength(text) };
    described.set(row, found);
    return found;
  };
  const cutter = new PassageCutter(passageBytes, (text, rows) => {
    const [number, index] = [random.uniform(), count++];
    if (number >= bar) return;
    // A copy, since a slice of a string keeps all of that string in memory.
    const copy = Buffer.from(text);
    kept.push({ passage: { text: copy.toString(), index, rows: rows.map(describe) }, number });
    keptBytes += copy.length;
    if (keptBytes <= 2 * (wanted + passageBytes)) return;
    const { length } = lowest().passages;
    [bar, kept, keptBytes] = [kept[length].number, kept.slice(0, length), wanted];
  });
  const keeps = (digest: string): boolean => (only?.has(digest) ?? true) && !without?.has(digest);
  for await (const rows of runningRows(batches, { separateLines, keeps: (only || without) && keeps })) {
    for (const row of rows) {
      totals.bytes += Buffer.byteLength(row.text);
      totals.rows++;
      totals.documents += Number(row.endsDocument);
      cutter.add(row);
    }
  }
  cutter.finish();
  return lowest();
}

function upTo(sample: CorpusSample, bytes: number): CorpusSample {
  const { passages } = sample;
  let count = 0;
  for (let room = bytes; room > 0 && count < passages.length; ) room -= Buffer.byteLength(passages[count++].text);
  return { ...sample, passages: passages.slice(0, count), isWhole: sample.isWhole && count === passages.length };
}

/** Their text, in the corpus's order. */
export function textsInOrder(passages: readonly Passage[]): string[] {
  return passages.toSorted((a, b) => a.index - b.index).map(({ text }) => text);
}

/** Each once, though it may lie in several passages. */
export function rowsOf(passages: readonly Passage[]): Passage["rows"] {
  return [...new Map(passages.flatMap(({ rows }) => rows.map((row) => [row.index, row]))).values()];
}
