// The text on which loss is measured: a sample of passages, enough for an interval to rest on, and none trained on.

import { realpath } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { z } from "zod";
import { RUN_RECORD } from "../checkpoint/training-run.js";
import { checkCorpus, corpusDigest, type Purpose } from "../data/corpus.js";
import {
  type CorpusSample,
  type Fingerprint,
  fingerprintOf,
  NO_BAR,
  type Passage,
  type SampleOptions,
  sampleCorpus,
  type Text,
} from "../data/corpus-sample.js";
import { byteCount, PassageCutter } from "../data/running-text.js";
import { InputError } from "../support/errors.js";
import { digestOf, readJsonAs } from "../support/files.js";
import { sum } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";

export const TEXT_RECORD = "text.json";
const FEWEST_PASSAGES = 16;
export const PASSAGE_BYTES = 512;
const SHORTEST_PASSAGE_BYTES = 128;
/** Fewer lines may be in two texts by chance. */
const FEWEST_SHARED_LINES = 3;
/** Of a text's bytes: how many must be trained on for those to be left out, and for all of it to count as training text. */
const [SEEN_SHARE, TRAINED_SHARE] = [0.01, 0.1];

interface PassageOptions extends Omit<SampleOptions, "passageBytes"> {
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
  for (const text of lines) {
    if (Buffer.byteLength(text) <= Math.max(PASSAGE_BYTES, total / FEWEST_PASSAGES)) pieces.push(text);
    else cutter.add({ text: text.trim(), gap: "", endsDocument: true });
  }
  return pieces;
}

const digests = z.array(z.string());
/** The lines whose digests sort before `bar`. The `frequent` ones are in other text too, so they tell nothing. */
const recordedLines = z.object({ bar: z.string(), lines: digests, frequent: digests, isWhole: z.boolean() });

/** What a run keeps of its corpora, and of its base's, so that their text is known in any other file. */
const textRecord = z.object({
  formatVersion: z.literal(1),
  runs: z.array(
    z.object({
      samples: z.array(recordedLines),
      heldOut: digests,
      /** Of a run of the first format: one digest for all its files, so only a lone corpus can be known again. */
      lone: z.object({ language: z.string(), digest: z.string() }).optional(),
    }),
  ),
});

export type TextRecord = z.infer<typeof textRecord>;
type RecordedLines = z.infer<typeof recordedLines>;

/** Of a corpus too large to record whole, also the start, which is the part most often copied. */
export async function samplesToRecord(source: string, purpose?: Purpose): Promise<RecordedLines[]> {
  const { bar, lines, frequent, opening } = await fingerprintOf(source, { purpose });
  const sample = { bar, lines: lines.map(([digest]) => digest), frequent, isWhole: bar === NO_BAR };
  return sample.isWhole ? [sample] : [sample, { bar: NO_BAR, lines: opening, frequent, isWhole: false }];
}

const firstRunRecord = z.object({
  content: z.object({ "the training text": z.string() }),
  text: z.tuple([z.object({ language: z.string() })]),
});

/** The folder of the run that wrote a checkpoint, and its record. */
export async function textRecordFor(checkpoint: string): Promise<[run: string, TextRecord] | undefined> {
  // Either the checkpoint or its run's folder may be a link.
  for (const folder of [await realpath(checkpoint).catch(() => checkpoint), resolve(checkpoint)]) {
    if (!/^checkpoint-\d+$/.test(basename(folder))) continue;
    const run = dirname(folder);
    // Other programs write files of these names too.
    const record = await readJsonAs(textRecord, join(run, TEXT_RECORD));
    if (record) return [run, record];
    const first = await readJsonAs(firstRunRecord, join(run, RUN_RECORD));
    const lone = first && { language: first.text[0].language, digest: first.content["the training text"] };
    if (lone) return [run, { formatVersion: 1, runs: [{ samples: [], heldOut: [], lone }] }];
  }
  return undefined;
}

/** Estimates the share of a text's bytes that lie in the corpora of `samples`, and were not `unseen`. */
function trainedShare(text: Fingerprint, samples: RecordedLines[], unseen: ReadonlySet<string>): number {
  const shared = new Set<string>();
  const bytesOf = (lines: Fingerprint["lines"]): number => sum(lines.map(([, bytes]) => bytes));
  const shares = samples.map(({ bar, lines, frequent }) => {
    const trained = new Set(lines.filter((digest) => !unseen.has(digest)));
    for (const digest of frequent) trained.delete(digest);
    const drawn = text.lines.filter(([digest]) => digest < bar);
    const found = drawn.filter(([digest]) => trained.has(digest));
    for (const [digest] of found) shared.add(digest);
    return bytesOf(found) / Math.max(1, bytesOf(drawn));
  });
  return shared.size >= Math.min(FEWEST_SHARED_LINES, text.lines.length) ? sum(shares) : 0;
}

export interface ScoredTextOptions extends PassageOptions {
  reporter: Reporter;
  /** The folders of the checkpoints that will be scored. */
  checkpoints: readonly string[];
  /** By the run's name: what runs that have yet to begin will train on. */
  planned?: ReadonlyMap<string, TextRecord>;
}

/** Of a text that a checkpoint's run trained on, only the lines that the run is known not to have seen are used. */
export async function scoredPassages(text: Text, given: ScoredTextOptions): Promise<Passage[]> {
  const options: ScoredTextOptions = { ...given, purpose: "scoring" };
  if (typeof text === "string") await checkCorpus(text, options);
  if (options.bytes === 0) return [];
  const stored = await Promise.all(options.checkpoints.map(textRecordFor));
  const records = new Map([...(options.planned ?? []), ...stored.filter((entry) => entry !== undefined)]);
  let trainer: string | undefined;
  let fingerprint: Fingerprint | undefined;
  for (const [name, { runs }] of records) {
    for (const { samples, heldOut, lone } of runs) {
      if (lone) {
        const corpus = typeof text === "string" && (await corpusDigest(text, { purpose: "scoring" }));
        if (digestOf([[lone.language, [corpus]]]) === lone.digest) [options.only, trainer] = [new Set(), name];
        continue;
      }
      fingerprint ??= await fingerprintOf(text, { purpose: "scoring" });
      const unseen = new Set(heldOut);
      const [whole, partial] = [true, false].map((is) => samples.filter(({ isWhole }) => isWhole === is));
      if (trainedShare(fingerprint, partial, unseen) >= TRAINED_SHARE) {
        [options.only, trainer] = [new Set(heldOut.filter((digest) => options.only?.has(digest) ?? true)), name];
      } else if (trainedShare(fingerprint, whole, unseen) >= SEEN_SHARE) {
        // All the lines of a small corpus are on record, so any others may stay.
        const trained = whole.flatMap(({ lines }) => lines).filter((digest) => !unseen.has(digest));
        [options.without, trainer] = [new Set([...(options.without ?? []), ...trained]), name];
      }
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

/** Lines for counting tokens per word, and for telling the language. */
export async function sampleLines(text: Text): Promise<string[]> {
  const { passages } = await sampleCorpus(text, { bytes: 2 ** 16, passageBytes: 2048, separateLines: true });
  return passages.sort((a, b) => a.index - b.index).map((passage) => passage.text);
}
