// A corpus is tokenized once, into numbered segments: all of it, or a subsample of blocks from all through it if it is far
// larger than the run. Where a segment ends depends on the text alone, so a killed run loses one segment, and runs side
// by side write the same bytes.

import { open, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { corpusDigest, READER_VERSION, shardsToRead, streamWithBlanks } from "../data/corpus.js";
import { READ_BYTES, sampleCorpus } from "../data/corpus-sample.js";
import { type Block, blocksOf, byteCount, runningLines } from "../data/running-text.js";
import { PASSAGE_BYTES } from "../measure/passages.js";
import { InputError } from "../support/errors.js";
import { cacheFolder, digestOf, readJsonAs, writeAtomically } from "../support/files.js";
import { sum } from "../support/lists.js";
import { randomFor } from "../support/random.js";
import { cappedProgress, type Progress, type Reporter, withProgress } from "../support/reporter.js";
import type { Tokenizer } from "../tokenizer/tokenizer.js";
import type { Reading } from "./held-out.js";

const FORMAT_VERSION = 2;
/** Stands for the EOS that ends a document, since EOS may also occur inside one. */
export const DOCUMENT_END = -1;
const TOKEN_BYTES = Int32Array.BYTES_PER_ELEMENT;

export const BLOCK_CHARACTERS = 2 ** 14;
/** A segment and a span each end with the block that brings them to so many tokens. */
const SIZES = { segment: 2 ** 22, span: 2 ** 15, block: BLOCK_CHARACTERS };
/** Of the tokens wanted: how many a subsample aims at. */
const MARGIN = 1.25;

/** Whole blocks that lie side by side in a segment's file. */
export interface FileSpan {
  file: string;
  firstToken: number;
  tokens: number;
}

export interface Corpus extends Reading {
  source: string;
  digest: string;
  /** Lines to leave out, by their digests. */
  excluded: ReadonlySet<string>;
}

const segmentSchema = z.object({
  /** How many of the drawn blocks it covers. */
  blocks: z.int(),
  spans: z.array(z.int().positive()),
  isLast: z.boolean(),
});

type Segment = z.infer<typeof segmentSchema>;

/** Which blocks are drawn: a share of those in about `readBytes` of the corpus's files. */
interface Subsample {
  share: number;
  readBytes: number;
}

interface TokenizingContext {
  tokenizer: Tokenizer;
  sizes: typeof SIZES;
  reporter: Reporter;
}

/** At least `wanted` tokens, if the corpus has them. A subsample's size is a power of two, so runs of about one length share it. */
export async function tokenizeCorpus(
  corpus: Corpus,
  tokenizer: Tokenizer,
  wanted: number,
  reporter: Reporter,
  sizes = SIZES,
): Promise<FileSpan[]> {
  const context = { tokenizer, sizes, reporter };
  if (corpus.isFirstFormat) return tokenize(corpus, { share: 1, readBytes: Infinity }, wanted, context);
  const { source, separateLines } = corpus;
  const options = { bytes: 2 ** 16, passageBytes: PASSAGE_BYTES, separateLines, reporter };
  const sample = (await sampleCorpus(source, options)).passages.map(({ text }) => text);
  const perToken = byteCount(sample) / sum((await tokenizer.encode(sample, "plain")).map(({ length }) => length + 1));
  const shards = await shardsToRead(source, { reporter });
  const storedBytes = sum(shards.map(({ size }) => size));
  for (let bytes = 2 ** Math.ceil(Math.log2(MARGIN * Math.max(wanted, sizes.segment) * perToken)); ; bytes *= 2) {
    const readBytes = Math.max(READ_BYTES, 4 * bytes);
    const share = Math.min(1, bytes / (await sampleCorpus(source, { ...options, readBytes })).bytes);
    const isAllRead = readBytes >= storedBytes;
    const spans = await tokenize(corpus, { share, readBytes: isAllRead ? Infinity : readBytes }, wanted, context);
    if (tokensIn(spans) >= wanted || (share === 1 && isAllRead)) return spans;
  }
}

export function tokensIn(spans: readonly FileSpan[]): number {
  return sum(spans.map((span) => span.tokens));
}

/** A run of the first format takes the fewest segments that hold `wanted` tokens, however many more the cache has. */
async function tokenize(
  corpus: Corpus,
  subsample: Subsample,
  wanted: number,
  context: TokenizingContext,
): Promise<FileSpan[]> {
  const { source, digest, excluded, separateLines = false, isFirstFormat = false } = corpus;
  const { tokenizer, sizes, reporter } = context;
  const reading = [READER_VERSION, separateLines, isFirstFormat, subsample, [...excluded].sort()];
  const folder = join(cacheFolder(), `tokens-v${FORMAT_VERSION}`, digestOf([digest, tokenizer.digest, reading, sizes]));
  const segments: Segment[] = [];
  const tokens = (): number => sum(segments.flatMap((segment) => segment.spans));
  const isEnough = (): boolean => segments.at(-1)?.isLast || (isFirstFormat && tokens() >= wanted);
  while (!isEnough()) {
    const segment = await readSegment(join(folder, String(segments.length)));
    if (!segment) break;
    segments.push(segment);
  }

  if (!isEnough()) {
    const units = Math.max(1, MARGIN * wanted - tokens());
    const blocks = drawnBlocks(corpus, subsample, sum(segments.map((segment) => segment.blocks)), context);
    await withProgress(reporter, `Tokenizing ${source}`, units, async (progress) => {
      for await (const { ids, ...segment } of segmentsOf(
        blocks,
        isFirstFormat,
        context,
        cappedProgress(progress, units),
      )) {
        const path = join(folder, String(segments.length));
        await writeAtomically(`${path}.tokens`, new Uint8Array(ids.buffer, 0, ids.byteLength));
        await writeAtomically(`${path}.json`, JSON.stringify(segment));
        segments.push(segment);
        if (isEnough()) break;
      }
    });
    if ((await corpusDigest(source, corpus)) !== digest) {
      await rm(folder, { recursive: true, force: true });
      throw new InputError(`${source} changed while it was read. Run again once nothing is writing to it.`);
    }
  }

  return segments.flatMap((segment, index) => {
    let end = 0;
    return segment.spans.map((count) => {
      end += count;
      return { file: join(folder, `${index}.tokens`), firstToken: end - count, tokens: count };
    });
  });
}

/** A segment that is missing or cut short is just made again. */
async function readSegment(path: string): Promise<Segment | undefined> {
  const [segment, stats] = [
    await readJsonAs(segmentSchema, `${path}.json`),
    await stat(`${path}.tokens`).catch(() => null),
  ];
  return segment && stats?.size === sum(segment.spans) * TOKEN_BYTES ? segment : undefined;
}

/** But for the first `skipped`, which are tokenized already. */
async function* drawnBlocks(
  { source, excluded, separateLines, isFirstFormat, purpose }: Corpus,
  { share, readBytes }: Subsample,
  skipped: number,
  { sizes, reporter }: TokenizingContext,
): AsyncGenerator<Block[]> {
  // Held-out lines go before the rest are joined, or they would be trained on within a block.
  const keeps = excluded.size > 0 ? (digest: string): boolean => !excluded.has(digest) : undefined;
  const batches = streamWithBlanks(source, { readBytes, reporter, purpose });
  const lines = runningLines(batches, { separateLines, keepsMarks: isFirstFormat, keeps });
  const random = randomFor("blocks to tokenize");
  let count = 0;
  for await (const blocks of blocksOf(lines, separateLines ? Infinity : sizes.block)) {
    yield blocks.filter(() => random.uniform() < share && count++ >= skipped);
  }
}

/** A document starts with any BOS and ends with `DOCUMENT_END`. A block that goes on ends with its line feed. */
export async function encodeBlocks(
  blocks: readonly Block[],
  tokenizer: Tokenizer,
  keepsMarks = false,
): Promise<number[][]> {
  const { bosId, eosId, addsBos } = tokenizer;
  const texts = blocks.map(({ text, endsDocument }) => (endsDocument ? text : `${text}\n`));
  // Where BOS is EOS, the end of one document already starts the next.
  const encoded = await tokenizer.encode(texts, bosId === eosId ? "plain" : "prompt");
  return encoded.map((ids, index) => {
    const { startsDocument, endsDocument } = blocks[index];
    if (!startsDocument && addsBos && ids[0] === bosId) ids.shift();
    while (endsDocument && !keepsMarks && ids.at(-1) === eosId) ids.pop();
    if (endsDocument) ids.push(DOCUMENT_END);
    return ids;
  });
}

/** Each segment's `ids` are valid until the next is asked for. */
async function* segmentsOf(
  batches: AsyncIterable<Block[]>,
  keepsMarks: boolean,
  { tokenizer, sizes }: TokenizingContext,
  progress: Progress,
): AsyncGenerator<Segment & { ids: Int32Array }> {
  const empty = (): Segment => ({ blocks: 0, spans: [], isLast: false });
  let segment = empty();
  let ids = new Int32Array(sizes.segment);
  let filled = 0;
  for await (const batch of batches) {
    const encoded = await encodeBlocks(batch, tokenizer, keepsMarks);
    for (const block of encoded) {
      if (filled >= sizes.segment) {
        yield { ...segment, ids: ids.subarray(0, filled) };
        segment = empty();
        filled = 0;
      }
      segment.blocks++;
      if (block.length === 0) continue;
      if (filled + block.length > ids.length) {
        const larger = new Int32Array(filled + block.length + sizes.span);
        larger.set(ids);
        ids = larger;
      }
      ids.set(block, filled);
      filled += block.length;
      const { spans } = segment;
      if ((spans.at(-1) ?? sizes.span) >= sizes.span) spans.push(0);
      spans[spans.length - 1] += block.length;
    }
    progress.advance(sum(encoded.map(({ length }) => length)));
  }
  yield { ...segment, isLast: true, ids: ids.subarray(0, filled) };
}

/** Fills `target`, which has the span's length. */
export async function readSpan({ file, firstToken }: FileSpan, target: Int32Array): Promise<void> {
  const damaged = new InputError(`${file} is missing or damaged. Remove it if it is there, and run again.`);
  const handle = await open(file, "r").catch(() => {
    throw damaged;
  });
  try {
    const { bytesRead } = await handle.read(target, 0, target.byteLength, firstToken * TOKEN_BYTES);
    if (bytesRead !== target.byteLength) throw damaged;
  } finally {
    await handle.close();
  }
}
