// A sample of a corpus is a seeded draw of passages from all through it. Its start would mislead, since corpora are
// seldom shuffled. Every passage draws a number, and the sample is those with the lowest, so a larger one holds a smaller.
// A fingerprint is a sample of lines in which each line's digest is its number, so two texts draw the same ones.
import { stat } from "node:fs/promises";
import { join, resolve } from "node:path";
import { cacheFolder, digestOf, readJsonObject, writeAtomically } from "../support/files.js";
import { sum } from "../support/lists.js";
import { randomFor } from "../support/random.js";
import { type CorpusOptions, READER_VERSION, shardsToRead, streamWithBlanks } from "./corpus.js";
import { type Line, lineDigest, PassageCutter, runningLines } from "./running-text.js";
import { MEBI } from "./text-file.js";

/** Of a larger corpus, a sample is drawn from shards and row groups all through it. One file of lines is read whole. */
export const READ_BYTES = 128 * MEBI;
/** A sample of a corpus this large on disk is kept in the cache. */
const CACHED_BYTES = 8 * MEBI;
const FORMAT_VERSION = 2;
/** A longer document is no unit that could be held out. */
const ORDINARY_BYTES = 2 ** 14;
const [FINGERPRINT_LINES, OPENING_LINES] = [2 ** 16, 1024];
/** Sorts after every digest. */
export const NO_BAR = "~";

/** A corpus by its source, or its rows. */
export type Text = string | readonly string[];

export interface SampleOptions extends CorpusOptions {
  /** The sample holds at least this many, or else the whole corpus. */
  bytes: number;
  /** The most in a passage. */
  passageBytes: number;
  separateLines?: boolean;
  seed?: number;
  /** Lines by their digests: only these are drawn, or all but these. */
  only?: ReadonlySet<string>;
  without?: ReadonlySet<string>;
}

export interface Passage {
  text: string;
  /** Counts the corpus's passages from 0. */
  index: number;
  /** Those that it holds, whole or in part: each with its place in the corpus, and where it starts in `text`. */
  lines: { index: number; digest: string; bytes: number; start: number }[];
  /** All the lines of its document, if that is of ordinary size. */
  document?: { digests: string[]; bytes: number };
}

export interface CorpusSample {
  /** In the order in which they were drawn. */
  passages: Passage[];
  isWhole: boolean;
  /** Of all that was read. `bytes` lacks one for each gap between the lines of a document. */
  bytes: number;
  lines: number;
  rows: number;
  documents: number;
}

export async function sampleCorpus(text: Text, given: SampleOptions): Promise<CorpusSample> {
  const options = { readBytes: Math.max(READ_BYTES, 4 * given.bytes), ...given };
  // Samples of about one size share a draw.
  const shared = 4 ** Math.ceil(Math.log2(Math.max(MEBI, options.bytes)) / 2);
  const { readBytes, passageBytes, separateLines = false, seed = 0, only, without = [] } = options;
  const key = [shared, readBytes, passageBytes, separateLines, seed, only && [...only].sort(), [...without].sort()];
  const sample = await readOnce(text, options, shared <= 16 * MEBI && key, (batches, isCached) =>
    draw(batches, { ...options, bytes: isCached ? shared : options.bytes }),
  );
  return upTo(sample, options.bytes);
}

type Batches = AsyncIterable<string[]> | Iterable<string[]>;

/** What `read` finds in a large corpus is kept in the cache, if there is a `key`. */
async function readOnce<Found>(
  text: Text,
  options: CorpusOptions,
  key: unknown[] | false,
  read: (batches: Batches, isCached: boolean) => Promise<Found>,
): Promise<Found> {
  if (typeof text !== "string") return read([[...text]], false);
  const shards = await shardsToRead(text, options);
  if (sum(shards.map(({ size }) => size)) < CACHED_BYTES) return read(streamWithBlanks(text, options), false);

  const files = [];
  for (const shard of shards) {
    const path = await shard.fetch();
    const { size, mtimeMs, ctimeMs } = await stat(path);
    files.push([resolve(path), size, mtimeMs, ctimeMs]);
  }
  const path = join(
    cacheFolder(),
    `samples-v${FORMAT_VERSION}`,
    `${digestOf([READER_VERSION, text, files, key])}.json`,
  );
  const stored = await readJsonObject(path, 256 * MEBI).catch(() => undefined);
  if (stored) return stored as Found;
  const progress = options.reporter?.progress(`Drawing a sample of ${text}`, 1);
  const found = await read(streamWithBlanks(text, options), !!key).finally(() => progress?.finish());
  // A cache that cannot be written only costs time.
  if (key) await writeAtomically(path, JSON.stringify(found)).catch(() => {});
  return found;
}

async function draw(
  batches: Batches,
  { bytes: wanted, passageBytes, separateLines, seed = 0, only, without }: SampleOptions,
): Promise<CorpusSample> {
  const random = randomFor("passages", seed);
  let kept: { passage: Passage; number: number }[] = [];
  let [bar, keptBytes, count] = [1, 0, 0];
  const totals = { bytes: 0, lines: 0, rows: 0, documents: 0 };
  const lowest = (): CorpusSample => {
    const passages = kept.sort((a, b) => a.number - b.number).map(({ passage }) => passage);
    return upTo({ passages, isWhole: bar === 1, ...totals }, wanted);
  };
  let document = { lines: [] as Line[], bytes: 0, passages: [] as Passage[] };
  const cutter = new PassageCutter<Line & { index: number }>(passageBytes, (text, touched) => {
    const [number, index] = [random.uniform(), count++];
    if (number >= bar) return;
    // A copy, since a slice of a string keeps all of that string in memory.
    const copy = Buffer.from(text);
    const lines = touched.map(({ line, start }) => {
      return { index: line.index, digest: lineDigest(line.text), bytes: Buffer.byteLength(line.text), start };
    });
    const passage = { text: copy.toString(), index, lines };
    kept.push({ passage, number });
    if (document.bytes <= ORDINARY_BYTES) document.passages.push(passage);
    keptBytes += copy.length;
    if (keptBytes <= 2 * (wanted + passageBytes)) return;
    const { length } = lowest().passages;
    [bar, kept, keptBytes] = [kept[length].number, kept.slice(0, length), wanted];
  });
  const keeps = (digest: string): boolean => (only?.has(digest) ?? true) && !without?.has(digest);
  for await (const lines of runningLines(batches, { separateLines, keeps: (only || without) && keeps })) {
    for (const line of lines) {
      const bytes = Buffer.byteLength(line.text) + (line.endsDocument ? 0 : line.gap.length - 1);
      totals.bytes += bytes;
      totals.rows += Number(!!line.endsRow);
      document.bytes += bytes;
      if (document.bytes <= ORDINARY_BYTES) document.lines.push(line);
      cutter.add({ ...line, index: totals.lines++ });
      if (!line.endsDocument) continue;
      totals.documents++;
      if (document.bytes <= ORDINARY_BYTES && document.passages.length > 0) {
        const digests = document.lines.map(({ text }) => lineDigest(text));
        for (const passage of document.passages) passage.document = { digests, bytes: document.bytes };
      }
      document = { lines: [], bytes: 0, passages: [] };
    }
  }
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

/** Footers and the like: the lines that occur far more often than most do, even if a whole corpus is repeated. */
export function frequentAmong(counts: ReadonlyMap<string, number>): Set<string> {
  const usual = Float64Array.from(counts.values()).sort()[(counts.size - 1) >> 1];
  return new Set([...counts].flatMap(([digest, count]) => (count > 2 * usual ? digest : [])));
}

export interface Fingerprint {
  /** It holds each distinct line whose digest sorts before this. */
  bar: string;
  lines: [digest: string, bytes: number][];
  frequent: string[];
  /** The digests of the corpus's first lines. */
  opening: string[];
}

export function fingerprintOf(text: Text, given: CorpusOptions): Promise<Fingerprint> {
  return readOnce(text, { ...given, readBytes: READ_BYTES }, ["fingerprint"], async (batches) => {
    const [counts, sizes, opening] = [new Map<string, number>(), new Map<string, number>(), new Set<string>()];
    let bar = NO_BAR;
    const keepLowest = (): void => {
      const rest = [...counts.keys()].sort().slice(FINGERPRINT_LINES);
      bar = rest[0] ?? bar;
      for (const digest of rest) for (const map of [counts, sizes]) map.delete(digest);
    };
    for await (const lines of runningLines(batches, { separateLines: true })) {
      for (const line of lines) {
        const digest = lineDigest(line.text);
        if (opening.size < OPENING_LINES) opening.add(digest);
        if (digest >= bar) continue;
        counts.set(digest, (counts.get(digest) ?? 0) + 1);
        sizes.set(digest, Buffer.byteLength(line.text));
      }
      if (counts.size > 2 * FINGERPRINT_LINES) keepLowest();
    }
    keepLowest();
    return { bar, lines: [...sizes], frequent: [...frequentAmong(counts)], opening: [...opening] };
  });
}
