// The text on which loss is measured: a sample of passages, enough for an interval to rest on, and none trained on.

import { basename, dirname, join } from "node:path";
import { z } from "zod";
import { RUN_RECORD } from "../checkpoint/training-run.js";
import { checkCorpus, corpusDigest, type Purpose } from "../data/corpus.js";
import {
  type CorpusSample,
  type Passage,
  rowsOf,
  type SampleOptions,
  sampleCorpus,
  type Text,
} from "../data/corpus-sample.js";
import { byteCount, PassageCutter } from "../data/running-text.js";
import { InputError } from "../support/errors.js";
import { digestOf, readJsonIfPresent } from "../support/files.js";
import { sum } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";

export const TEXT_RECORD = "text.json";
const FEWEST_PASSAGES = 16;
export const PASSAGE_BYTES = 512;
const SHORTEST_PASSAGE_BYTES = 128;
/** Of a corpus, the sample by which it is known again. Shorter rows may be in two texts by chance. */
const [FINGERPRINT_BYTES, TELLING_ROW_BYTES] = [2 ** 18, 32];
/** Of a text's bytes: how many must seem to be trained on for it to count as training text, and how many be seen to. */
const [TRAINED_SHARE, SEEN_SHARE] = [0.2, 0.01];

export interface PassageOptions extends Omit<SampleOptions, "passageBytes"> {
  /** The size of the text that an interval will rest on, given the corpus's. Default: the sample's. */
  sizedFor?: (corpusBytes: number) => number;
}

/** At most `bytes` of them, in the order in which they were drawn. Little text is cut finer. */
export async function drawPassages(text: Text, options: PassageOptions): Promise<CorpusSample> {
  const { bytes, separateLines, sizedFor = (all: number): number => Math.min(all, bytes) } = options;
  const sizeAt = (total: number): number => {
    const even = 2 ** Math.floor(Math.log2(total / FEWEST_PASSAGES));
    return separateLines
      ? Math.max(PASSAGE_BYTES, even)
      : Math.max(SHORTEST_PASSAGE_BYTES, Math.min(PASSAGE_BYTES, even));
  };
  const first = sizeAt(sizedFor(Infinity));
  let sample = await sampleCorpus(text, { ...options, passageBytes: first });
  const total = sizedFor(sample.bytes);
  if (separateLines && sample.bytes <= bytes) {
    const rows = await sampleCorpus(text, { ...options, bytes: Infinity, passageBytes: bytes });
    const passages = rows.passages.flatMap((row) =>
      withLongOnesCut([row.text], total).map((piece) => ({ ...row, text: piece })),
    );
    return { ...rows, passages };
  }
  if (sizeAt(total) !== first) sample = await sampleCorpus(text, { ...options, passageBytes: sizeAt(total) });
  const passages = firstWithin(sample.passages, bytes);
  return { ...sample, passages, isWhole: sample.isWhole && passages.length === sample.passages.length };
}

/** Those at the start that hold at most `bytes`, but one at least unless `bytes` is 0. */
export function firstWithin(passages: readonly Passage[], bytes: number): Passage[] {
  let used = 0;
  return passages.filter(({ text }, place) => {
    used += Buffer.byteLength(text);
    return used <= bytes || (place === 0 && bytes > 0);
  });
}

/** For separate lines: cuts those that would weigh too much in a text of `total` bytes. */
export function withLongOnesCut(lines: readonly string[], total = byteCount(lines)): string[] {
  const pieces: string[] = [];
  const pieceBytes = Math.ceil(Math.max(SHORTEST_PASSAGE_BYTES, total / (2 * FEWEST_PASSAGES)));
  const cutter = new PassageCutter(pieceBytes, (piece) => pieces.push(piece));
  for (const [index, text] of lines.entries()) {
    if (Buffer.byteLength(text) <= Math.max(PASSAGE_BYTES, total / FEWEST_PASSAGES)) pieces.push(text);
    else cutter.add({ text: text.trim(), index, endsDocument: true });
  }
  return pieces;
}

/** What a run keeps of its corpora, so that their text is known in any other file. It holds only rows' digests. */
export const textRecord = z.object({
  formatVersion: z.literal(1),
  /** For each corpus: the rows of a sample, and the share of the corpus that those are. */
  corpora: z.array(z.object({ rows: z.array(z.string()), share: z.number() })),
  heldOut: z.array(z.string()),
});

export type TextRecord = z.infer<typeof textRecord>;

export async function fingerprintOf(text: Text, purpose?: Purpose): Promise<{ rows: Passage["rows"]; share: number }> {
  const sample = await sampleCorpus(text, { bytes: FINGERPRINT_BYTES, passageBytes: PASSAGE_BYTES, purpose });
  const rows = rowsOf(sample.passages);
  return { rows, share: sum(rows.map(({ bytes }) => bytes)) / sample.bytes };
}

export interface ScoredTextOptions extends PassageOptions {
  reporter: Reporter;
  /** The folders of the checkpoints that will be scored. */
  checkpoints: readonly string[];
  /** By the run's name: what runs that have yet to begin will train on. */
  planned?: ReadonlyMap<string, TextRecord>;
}

/** Of a text that a checkpoint's run trained on, only the rows that the run is known not to have seen are used. */
export async function scoredPassages(text: Text, given: ScoredTextOptions): Promise<Passage[]> {
  const options: ScoredTextOptions = { ...given, purpose: "scoring" };
  if (typeof text === "string") await checkCorpus(text, options);
  if (options.bytes === 0) return [];
  const runs = new Set(options.checkpoints.filter((own) => /^checkpoint-\d+$/.test(basename(own))).map(dirname));
  const records = new Map(options.planned);
  let trainer: string | undefined;
  for (const run of runs) {
    // Other programs write files of these names too.
    const read = (file: string): Promise<unknown> => readJsonIfPresent(join(run, file)).catch(() => null);
    const record = textRecord.safeParse(await read(TEXT_RECORD)).data;
    if (record) records.set(run, record);
    else if (await isOnlyCorpus(text, await read(RUN_RECORD))) [options.only, trainer] = [new Set(), run];
  }
  const rows = records.size > 0 ? (await fingerprintOf(text, "scoring")).rows : [];
  const telling = rows.filter(({ bytes }) => bytes >= TELLING_ROW_BYTES);
  const bytesOf = (some: Passage["rows"]): number => sum(some.map(({ bytes }) => bytes));
  for (const [run, { corpora, heldOut }] of records) {
    const unseen = new Set(heldOut);
    for (const { rows: sampled, share } of corpora) {
      const trained = new Set(sampled.filter((row) => !unseen.has(row)));
      const seen = bytesOf(telling.filter(({ digest }) => trained.has(digest))) / bytesOf(telling);
      if (!(seen >= Math.max(SEEN_SHARE, TRAINED_SHARE * share))) continue;
      trainer = run;
      // All the rows of a small corpus are on record, so any others may stay.
      if (share === 1) options.without = new Set([...(options.without ?? []), ...trained]);
      else options.only = new Set(heldOut.filter((row) => options.only?.has(row) ?? true));
    }
  }
  const { passages } = await drawPassages(text, options);
  if (!trainer) return passages;
  const found = `${typeof text === "string" ? text : "The parallel text"} holds text that ${trainer} is trained on`;
  if (passages.length === 0) {
    throw new InputError(
      `${found}, so its loss would show what was memorised, and no held-out part is left. Give other text in that language.`,
    );
  }
  options.reporter.notice(`${found}, so only the part that was held out is used.`);
  return passages;
}

const firstRunRecord = z.object({
  content: z.object({ "the training text": z.string() }),
  text: z.tuple([z.object({ language: z.string() })]),
});

/** A run of the first format has one digest for all its files, so only a lone corpus can be known again. */
async function isOnlyCorpus(text: Text, stored: unknown): Promise<boolean> {
  const record = firstRunRecord.safeParse(stored).data;
  if (!record || typeof text !== "string") return false;
  const corpora = [[record.text[0].language, [await corpusDigest(text, { purpose: "scoring" })]]];
  return digestOf(corpora) === record.content["the training text"];
}

/** Lines for counting tokens per word, and for telling the language. */
export async function sampleLines(text: Text): Promise<string[]> {
  const { passages } = await sampleCorpus(text, { bytes: 2 ** 16, passageBytes: 2048, separateLines: true });
  return passages.sort((a, b) => a.index - b.index).map((passage) => passage.text);
}
