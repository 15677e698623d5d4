// The text on which a run is scored. It depends on the corpora and on `heldOutBytes` alone, not even on the recipe's
// seed or tokenizer, so that runs on the same text can be compared.
import { type CorpusOptions, streamWithBlanks } from "../data/corpus.js";
import { frequentAmong, type Passage, textsInOrder } from "../data/corpus-sample.js";
import {
  blocksOf,
  exactDigest,
  firstBytes,
  lineDigestsOf,
  type RowOptions,
  runningLines,
} from "../data/running-text.js";
import { drawPassages, firstWithin } from "../measure/passages.js";
import { groupBy, sum } from "../support/lists.js";
import { randomFor } from "../support/random.js";
import type { Reporter } from "../support/reporter.js";

const MAX_SLICE_SHARE = 0.05;
/** A slice has room for this many of the documents that are kept out whole. */
const FEWEST_DOCUMENTS = 8;
/** A slice is chosen among this much text, in which repeats show. */
const CANDIDATE_BYTES = 2 ** 20;
/** Separate lines are chosen among all of a corpus up to this size. */
const SHUFFLED_BYTES = 2 ** 24;
/** Only the start of a long line is scored, so that a few of them do not make up the whole slice. */
const SCORED_START = /^.{1,1024}/su;

/** How a run reads its corpora. */
export interface Reading extends Pick<RowOptions, "separateLines">, Pick<CorpusOptions, "purpose"> {
  /** Set for a run of the first format, which goes on as it began: with the start of every split, as it is written. */
  isFirstFormat?: boolean;
}

interface HeldOut {
  /** What is scored, by language. */
  passages: Map<string, string[]>;
  /** The digests of the lines that each language must not be trained on. A line that is scored in part is kept out whole. */
  excluded: Map<string, Set<string>>;
}

interface Slice {
  passages: string[];
  lines: string[];
}

export async function chooseHeldOut(
  training: Map<string, string[]>,
  given: Map<string, string[]>,
  { heldOutBytes, ...reading }: Reading & { heldOutBytes: number },
  reporter: Reporter,
): Promise<HeldOut> {
  const heldOut: HeldOut = { passages: new Map(), excluded: new Map() };
  if (heldOutBytes === 0) return heldOut;
  const fromFiles: Slice[] = [];
  for (const [language, sources] of given) {
    const slices: Slice[] = [];
    for (const source of sources) {
      slices.push(await sampleOfFile(source, Math.ceil(heldOutBytes / sources.length), reading, reporter));
    }
    fromFiles.push(...slices);
    heldOut.passages.set(language, joined(slices).passages);
  }
  for (const [language, sources] of training) {
    const slice = given.has(language) ? joined([]) : await sliceOfCorpora(sources, heldOutBytes, reading, reporter);
    heldOut.excluded.set(language, new Set(joined([...fromFiles, slice]).lines));
    if (slice.passages.length > 0) heldOut.passages.set(language, slice.passages);
    else if (!given.has(language)) {
      reporter.notice(
        `${sources.join(", ")}: too few documents to hold any out, so there are no bits per byte for "${language}". ` +
          `Give --held-out ${language}=FILE.`,
      );
    }
  }
  return heldOut;
}

function joined(slices: Slice[]): Slice {
  return { passages: slices.flatMap(({ passages }) => passages), lines: slices.flatMap(({ lines }) => lines) };
}

/** The rest of a passage's document is kept out with it, since it would give the passage away. */
function sliceOf(passages: Passage[]): Slice {
  return { passages: textsInOrder(passages), lines: passages.flatMap(digestsKeptOut) };
}

function digestsKeptOut({ lines, document }: Passage): string[] {
  return document?.digests ?? lines.map(({ digest }) => digest);
}

function countsOf(digests: string[]): Map<string, number> {
  return new Map([...groupBy(digests, (digest) => digest)].map(([digest, { length }]) => [digest, length]));
}

/** A run of the first format leaves rows out as they are written. Other commands know them by their lines. */
function firstFormatDigests(row: string): string[] {
  return [exactDigest(row), ...lineDigestsOf(row)];
}

async function sampleOfFile(source: string, bytes: number, reading: Reading, reporter: Reporter): Promise<Slice> {
  if (!reading.isFirstFormat) {
    const { passages, documents } = await drawPassages(source, { bytes, ...reading, purpose: "scoring", reporter });
    // Sentences that run on through a whole file are no document.
    return sliceOf(documents > 1 ? passages : passages.map((passage) => ({ ...passage, document: undefined })));
  }
  const { lines } = await firstLines(source, bytes, reading, reporter);
  const room = bytes - sum(lines.slice(0, -1).map((line) => Buffer.byteLength(line)));
  const passages = lines.map((line, place) => (place < lines.length - 1 ? line : firstBytes(line, room)));
  return { passages: passages.filter((passage) => passage !== ""), lines: lines.flatMap(firstFormatDigests) };
}

async function sliceOfCorpora(sources: string[], bytes: number, reading: Reading, reporter: Reporter): Promise<Slice> {
  if (reading.separateLines) {
    const starts = [];
    for (const source of sources) {
      starts.push(await firstLines(source, SHUFFLED_BYTES / sources.length, reading, reporter));
    }
    const lines = starts.flatMap((start) => start.lines);
    if (reading.isFirstFormat || starts.every(({ isWhole }) => isWhole)) return sliceOfRows(lines, bytes, reading);
  }
  const slices: Slice[] = [];
  for (const source of sources) slices.push(await sliceOfPassages(source, bytes / sources.length, reading, reporter));
  return joined(slices);
}

async function sliceOfPassages(source: string, bytes: number, reading: Reading, reporter: Reporter): Promise<Slice> {
  const sizedFor = (all: number): number => Math.min(bytes, MAX_SLICE_SHARE * all);
  const sample = await drawPassages(source, { bytes: CANDIDATE_BYTES + bytes, sizedFor, ...reading, reporter });
  // A line may lie in several passages.
  const lines = [...new Map(sample.passages.flatMap((own) => own.lines.map((line) => [line.index, line]))).values()];
  const counts = countsOf(lines.map(({ digest }) => digest));
  const frequent = frequentAmong(counts);
  // Holding a line out removes its repeats too, and those in the sample stand for the corpus's.
  const scale = sample.bytes / sum(lines.map((line) => line.bytes));
  const copiesOf = (digest: string): number => 1 + ((counts.get(digest) ?? 1) - 1) * scale;
  const room = MAX_SLICE_SHARE * sample.bytes;
  const taken = new Set<string>();
  let spare = room;
  const affordable = sample.passages.flatMap((drawn) => {
    const passage = withoutLines(drawn, frequent);
    if ((passage.document?.bytes ?? 0) > room / FEWEST_DOCUMENTS) passage.document = undefined;
    const { document } = passage;
    const sizes = new Map(document?.digests.map((digest) => [digest, document.bytes / document.digests.length]));
    if (!document) for (const line of passage.lines) sizes.set(line.digest, line.bytes);
    const cost = sum([...sizes].map(([digest, size]) => (taken.has(digest) ? 0 : size * copiesOf(digest))));
    if (passage.text === "" || cost > spare) return [];
    spare -= cost;
    for (const digest of sizes.keys()) taken.add(digest);
    return [passage];
  });
  return sliceOf(firstWithin(affordable, bytes));
}

/** Such lines stay in training, so they are not scored. */
function withoutLines({ text, lines, document, index }: Passage, frequent: ReadonlySet<string>): Passage {
  const stays = (digest: string): boolean => !frequent.has(digest);
  const kept = lines.filter(({ digest }) => stays(digest));
  const parts = lines.map(({ digest, start }, at) => (stays(digest) ? text.slice(start, lines[at + 1]?.start) : ""));
  return {
    text: kept.length < lines.length ? parts.join("").trim() : text,
    index,
    lines: kept,
    document: document && { ...document, digests: document.digests.filter(stays) },
  };
}

function sliceOfRows(lines: string[], maxBytes: number, { isFirstFormat }: Reading): Slice {
  const candidates = [...groupBy(lines, (line) => line)].map(([text, { length }]) => ({
    text,
    bytes: length * Buffer.byteLength(text),
  }));
  randomFor("held-out").shuffle(candidates);
  let spare = sum(candidates.map(({ bytes }) => bytes)) * MAX_SLICE_SHARE;
  // A line that many rows hold stays in them.
  const counts = countsOf(isFirstFormat ? [] : candidates.flatMap(({ text }) => [...new Set(lineDigestsOf(text))]));
  const frequent = frequentAmong(counts);
  let scored = 0;
  const slice: Slice = { passages: [], lines: [] };
  for (const { text, bytes } of candidates) {
    if (scored >= maxBytes) break;
    const digests = isFirstFormat ? firstFormatDigests(text) : lineDigestsOf(text).filter((own) => !frequent.has(own));
    if (bytes > spare || digests.length === 0) continue;
    const passage = SCORED_START.exec(text)?.[0] ?? text;
    slice.passages.push(passage);
    for (const digest of digests) slice.lines.push(digest);
    spare -= bytes;
    scored += Buffer.byteLength(passage);
  }
  return slice;
}

/** Up to the one that brings them to `bytes`. */
async function firstLines(
  source: string,
  bytes: number,
  { isFirstFormat, purpose }: Reading,
  reporter: Reporter,
): Promise<{ lines: string[]; isWhole: boolean }> {
  const lines: string[] = [];
  let room = bytes;
  const options = { separateLines: true, keepsMarks: isFirstFormat };
  for await (const rows of blocksOf(runningLines(streamWithBlanks(source, { reporter, purpose }), options), Infinity)) {
    for (const { text } of rows) {
      if (room <= 0) return { lines, isWhole: false };
      lines.push(text);
      room -= Buffer.byteLength(text);
    }
  }
  return { lines, isWhole: true };
}
