// The text on which a run is scored. It depends on the corpora and on `heldOutBytes` alone, not even on the recipe's
// seed or tokenizer, so that runs on the same text can be compared.
import { type CorpusOptions, streamWithBlanks } from "../data/corpus.js";
import { type Passage, rowsOf, textsInOrder } from "../data/corpus-sample.js";
import { firstBytes, type RowOptions, rowDigest, runningRows } from "../data/running-text.js";
import { drawPassages, firstWithin } from "../measure/passages.js";
import { groupBy, sum } from "../support/lists.js";
import { randomFor } from "../support/random.js";
import type { Reporter } from "../support/reporter.js";

const MAX_SLICE_SHARE = 0.05;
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
  /** The digests of the rows that each language must not be trained on. A row that is scored in part is kept out whole. */
  excluded: Map<string, Set<string>>;
}

interface Slice {
  passages: string[];
  rows: string[];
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
    heldOut.excluded.set(language, new Set(joined([...fromFiles, slice]).rows));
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
  return { passages: slices.flatMap(({ passages }) => passages), rows: slices.flatMap(({ rows }) => rows) };
}

function sliceOf(passages: Passage[]): Slice {
  return { passages: textsInOrder(passages), rows: passages.flatMap(({ rows }) => rows.map(({ digest }) => digest)) };
}

async function sampleOfFile(source: string, bytes: number, reading: Reading, reporter: Reporter): Promise<Slice> {
  if (!reading.isFirstFormat) {
    return sliceOf((await drawPassages(source, { bytes, ...reading, purpose: "scoring", reporter })).passages);
  }
  const { lines } = await firstLines(source, bytes, reading, reporter);
  const room = bytes - sum(lines.slice(0, -1).map((line) => Buffer.byteLength(line)));
  const passages = lines.map((line, place) => (place < lines.length - 1 ? line : firstBytes(line, room)));
  return { passages: passages.filter((passage) => passage !== ""), rows: lines.map(rowDigest) };
}

async function sliceOfCorpora(sources: string[], bytes: number, reading: Reading, reporter: Reporter): Promise<Slice> {
  if (reading.separateLines) {
    const starts = [];
    for (const source of sources) {
      starts.push(await firstLines(source, SHUFFLED_BYTES / sources.length, reading, reporter));
    }
    const lines = starts.flatMap((start) => start.lines);
    if (reading.isFirstFormat || starts.every(({ isWhole }) => isWhole)) return sliceOfLines(lines, bytes);
  }
  const slices: Slice[] = [];
  for (const source of sources) slices.push(await sliceOfPassages(source, bytes / sources.length, reading, reporter));
  return joined(slices);
}

async function sliceOfPassages(source: string, bytes: number, reading: Reading, reporter: Reporter): Promise<Slice> {
  const sizedFor = (all: number): number => Math.min(bytes, MAX_SLICE_SHARE * all);
  const sample = await drawPassages(source, { bytes: CANDIDATE_BYTES + bytes, sizedFor, ...reading, reporter });
  const rows = rowsOf(sample.passages);
  const alike = groupBy(rows, ({ digest }) => digest);
  // Holding a row out removes its repeats too, and those in the sample stand for the corpus's.
  const scale = sample.bytes / sum(rows.map((row) => row.bytes));
  const costOf = (row: Passage["rows"][number]): number =>
    row.bytes * (1 + ((alike.get(row.digest)?.length ?? 1) - 1) * scale);
  const taken = new Set<string>();
  let spare = MAX_SLICE_SHARE * sample.bytes;
  const affordable = sample.passages.filter((passage) => {
    const added = new Map(passage.rows.filter(({ digest }) => !taken.has(digest)).map((row) => [row.digest, row]));
    const cost = sum([...added.values()].map(costOf));
    if (cost > spare) return false;
    spare -= cost;
    for (const digest of added.keys()) taken.add(digest);
    return true;
  });
  return sliceOf(firstWithin(affordable, bytes));
}

function sliceOfLines(lines: string[], maxBytes: number): Slice {
  const candidates = [...groupBy(lines, (line) => line)].map(([text, { length }]) => ({
    text,
    bytes: length * Buffer.byteLength(text),
  }));
  randomFor("held-out").shuffle(candidates);
  let spare = sum(candidates.map(({ bytes }) => bytes)) * MAX_SLICE_SHARE;
  let scored = 0;
  const slice: Slice = { passages: [], rows: [] };
  for (const { text, bytes } of candidates) {
    if (scored >= maxBytes) break;
    if (bytes > spare) continue;
    const passage = SCORED_START.exec(text)?.[0] ?? text;
    slice.passages.push(passage);
    slice.rows.push(rowDigest(text));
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
  for await (const rows of runningRows(streamWithBlanks(source, { reporter, purpose }), options)) {
    for (const { text } of rows) {
      if (room <= 0) return { lines, isWhole: false };
      lines.push(text);
      room -= Buffer.byteLength(text);
    }
  }
  return { lines, isWhole: true };
}
