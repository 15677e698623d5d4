// How many tokens a corpus holds for each tokenizer. It is read once, and a sample from all through it is tokenized.
import { streamWithBlanks } from "../../data/corpus.js";
import { type CorpusSample, sampleCorpus } from "../../data/corpus-sample.js";
import { type Block, blocksOf, runningRows } from "../../data/running-text.js";
import type { Estimate } from "../../stats/intervals.js";
import { intervalOf, ratioSample } from "../../stats/intervals.js";
import { sum } from "../../support/lists.js";
import type { Reporter } from "../../support/reporter.js";
import type { Tokenizer } from "../../tokenizer/tokenizer.js";
import { BLOCK_CHARACTERS, encodeBlocks } from "../../train/token-cache.js";

const SAMPLE_BYTES = 2 ** 20;
/** In the sample. They are long, so that few of the line feeds between rows fall on a cut. */
const PASSAGES = 256;

export interface CountedCorpus extends CorpusSample {
  source: string;
  /** All of them, where the corpus is no larger than the sample. */
  blocks?: Block[];
}

export async function countCorpus(
  source: string,
  { seed, separateLines }: { seed: number; separateLines?: boolean },
  reporter: Reporter,
  bytes = SAMPLE_BYTES,
): Promise<CountedCorpus> {
  const options = { bytes, passageBytes: bytes / PASSAGES, readBytes: Infinity, seed, separateLines, reporter };
  const sample = { source, ...(await sampleCorpus(source, options)) };
  if (!sample.isWhole) return sample;
  const blocks: Block[][] = [];
  for await (const batch of blocksOf(runningRows(streamWithBlanks(source), { separateLines }), BLOCK_CHARACTERS)) {
    blocks.push(batch);
  }
  return { ...sample, blocks: blocks.flat() };
}

/** As `train` counts them: with the EOS after each document, and a BOS before it unless that is the same token. */
export async function corpusTokens(corpus: CountedCorpus, tokenizer: Tokenizer): Promise<Estimate> {
  const { bytes, rows, documents, passages, blocks } = corpus;
  if (blocks) {
    const exact = sum((await encodeBlocks(blocks, tokenizer)).map(({ length }) => length));
    return { value: exact, low: exact, high: exact };
  }
  const texts = passages.map(({ text }) => text);
  const counts = (await tokenizer.encode(texts, "plain")).map(({ length }) => length);
  const sizes = texts.map((text) => Buffer.byteLength(text));
  const { value, low, high } = intervalOf(ratioSample(counts, sizes));
  const separators = documents * (tokenizer.addsBos && tokenizer.bosId !== tokenizer.eosId ? 2 : 1);
  const total = (perByte: number): number => Math.round(perByte * (bytes + rows - documents)) + separators;
  return { value: total(value), low: total(low), high: total(high) };
}
