// A corpus is tokenized once, into numbered segments. Where a segment ends depends on the text alone, so a longer run
// adds to what a shorter one left, a killed run loses one segment, and runs side by side write the same bytes.
import { open, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { corpusDigest, streamCorpus } from "../../data/corpus.js";
import { READER_VERSION } from "../../data/corpus-file.js";
import { digestOf } from "../../support/digest.js";
import { InputError } from "../../support/errors.js";
import { cacheFolder, kindOfPath, readJsonObject, writeAtomically } from "../../support/files.js";
import { sum } from "../../support/lists.js";
import type { Reporter } from "../../support/reporter.js";
import type { Tokenizer } from "../../tokenizer/tokenizer.js";

const FORMAT_VERSION = 1;
/** Stands for the EOS that ends a document, since EOS may also occur inside one. */
export const DOCUMENT_END = -1;
const TOKEN_BYTES = Int32Array.BYTES_PER_ELEMENT;

/** In tokens. A segment and a block each end with the document that reaches their size. */
const SIZES = { segment: 2 ** 22, block: 2 ** 15 };

/** Whole documents that lie side by side in a segment's file. */
export interface Block {
  file: string;
  firstToken: number;
  tokens: number;
}

export interface Corpus {
  source: string;
  digest: string;
  /** Documents to leave out, wherever they occur. */
  excluded: ReadonlySet<string>;
}

export interface TokenizedCorpus {
  blocks: Block[];
  /** False if reading stopped before the end. */
  isWhole: boolean;
  excludedDocuments: number;
}

const segmentSchema = z.object({
  /** How many of the corpus's documents it covers, the excluded ones too. */
  documents: z.int(),
  excluded: z.int(),
  blocks: z.array(z.int().positive()),
  isLast: z.boolean(),
});

type Segment = z.infer<typeof segmentSchema>;

/** The fewest segments that hold `wanted` tokens, however many more the cache has. */
export async function tokenizeCorpus(
  corpus: Corpus,
  tokenizer: Tokenizer,
  wanted: number,
  reporter: Reporter,
  sizes = SIZES,
): Promise<TokenizedCorpus> {
  const key = digestOf([corpus.digest, READER_VERSION, tokenizer.digest, [...corpus.excluded].sort(), sizes]);
  const folder = join(cacheFolder(), `tokens-v${FORMAT_VERSION}`, key);
  const segments: Segment[] = [];
  const tokens = (): number => sum(segments.flatMap((segment) => segment.blocks));
  const isEnough = (): boolean => segments.at(-1)?.isLast || tokens() >= wanted;
  // Offline, a Hub corpus ends at its last cached shard, so its end is looked for anew each time.
  const isLocal = (await kindOfPath(corpus.source)) !== "missing";
  while (!isEnough()) {
    const segment = await readSegment(join(folder, String(segments.length)));
    if (!segment || (segment.isLast && !isLocal)) break;
    segments.push(segment);
  }

  if (!isEnough()) {
    const progress = reporter.progress(`Tokenizing ${corpus.source}`, wanted - tokens());
    let unreported = wanted - tokens();
    const onTokens = (count: number): void => {
      progress.advance(Math.min(count, unreported));
      unreported -= Math.min(count, unreported);
    };
    const skipped = sum(segments.map((segment) => segment.documents));
    try {
      for await (const { ids, ...segment } of segmentsOf(corpus, tokenizer, { skipped, sizes, reporter, onTokens })) {
        const path = join(folder, String(segments.length));
        await writeAtomically(`${path}.tokens`, new Uint8Array(ids.buffer, 0, ids.byteLength));
        await writeAtomically(`${path}.json`, JSON.stringify(segment));
        segments.push(segment);
        if (isEnough()) break;
      }
    } finally {
      progress.finish();
    }
    if ((await corpusDigest(corpus.source)) !== corpus.digest) {
      await rm(folder, { recursive: true, force: true });
      throw new InputError(`${corpus.source} changed while it was read. Run again once nothing is writing to it.`);
    }
  }

  return {
    blocks: segments.flatMap((segment, index) => {
      let end = 0;
      return segment.blocks.map((count) => {
        end += count;
        return { file: join(folder, `${index}.tokens`), firstToken: end - count, tokens: count };
      });
    }),
    isWhole: segments.some((segment) => segment.isLast),
    excludedDocuments: sum(segments.map((segment) => segment.excluded)),
  };
}

/** A segment that is missing or cut short is just made again. */
async function readSegment(path: string): Promise<Segment | undefined> {
  try {
    const segment = segmentSchema.parse(await readJsonObject(`${path}.json`));
    return (await stat(`${path}.tokens`)).size === sum(segment.blocks) * TOKEN_BYTES ? segment : undefined;
  } catch {
    return undefined;
  }
}

interface Reading {
  /** Documents at the start that are tokenized already. */
  skipped: number;
  sizes: typeof SIZES;
  reporter: Reporter;
  onTokens(count: number): void;
}

/** Each segment's `ids` are valid until the next is asked for. */
async function* segmentsOf(
  { source, excluded }: Corpus,
  tokenizer: Tokenizer,
  { skipped, sizes, reporter, onTokens }: Reading,
): AsyncGenerator<Segment & { ids: Int32Array }> {
  const empty = (): Segment => ({ documents: 0, excluded: 0, blocks: [], isLast: false });
  // Where BOS is EOS, the end of one document already starts the next.
  const mode = tokenizer.bosId === tokenizer.eosId ? "plain" : "prompt";
  let segment = empty();
  let ids = new Int32Array(sizes.segment);
  let filled = 0;
  let seen = 0;
  for await (const batch of streamCorpus(source, { reporter })) {
    const texts = batch.slice(Math.max(0, skipped - seen));
    seen += batch.length;
    if (texts.length === 0) continue;
    const encoded = await tokenizer.encode(texts, mode);
    for (const [index, document] of encoded.entries()) {
      if (filled >= sizes.segment) {
        yield { ...segment, ids: ids.subarray(0, filled) };
        segment = empty();
        filled = 0;
      }
      segment.documents++;
      if (excluded.has(texts[index])) {
        segment.excluded++;
        continue;
      }
      if (filled + document.length >= ids.length) {
        const larger = new Int32Array(filled + document.length + sizes.block);
        larger.set(ids);
        ids = larger;
      }
      ids.set(document, filled);
      filled += document.length;
      ids[filled++] = DOCUMENT_END;
      const { blocks } = segment;
      if ((blocks.at(-1) ?? sizes.block) >= sizes.block) blocks.push(0);
      blocks[blocks.length - 1] += document.length + 1;
    }
    onTokens(sum(encoded.map((document) => document.length + 1)));
  }
  yield { ...segment, isLast: true, ids: ids.subarray(0, filled) };
}

/** Fills `target`, which has the block's length. */
export async function readBlock(block: Block, target: Int32Array): Promise<void> {
  const damaged = new InputError(`${block.file} is missing or damaged. Remove it if it is there, and run again.`);
  const handle = await open(block.file, "r").catch(() => {
    throw damaged;
  });
  try {
    const { bytesRead } = await handle.read(target, 0, target.byteLength, block.firstToken * TOKEN_BYTES);
    if (bytesRead !== target.byteLength || target.at(-1) !== DOCUMENT_END) throw damaged;
  } finally {
    await handle.close();
  }
}
