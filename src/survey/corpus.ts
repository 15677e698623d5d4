// How many tokens a corpus holds for each tokenizer. It is read once, and a sample from all through it is tokenized:
// its start would mislead, since corpora are seldom shuffled.
import { streamCorpus } from "../data/corpus.js";
import { byteCount, withLongOnesCut } from "../measure/documents.js";
import type { Estimate } from "../stats/estimate.js";
import { intervalOf, ratioSample } from "../stats/samples.js";
import { sum } from "../support/lists.js";
import { Random } from "../support/random.js";
import type { Reporter } from "../support/reporter.js";
import type { Tokenizer } from "../tokenizer/tokenizer.js";

/** The sample holds between half of this and all of it, unless the corpus is smaller. */
const MOST_SAMPLE_BYTES = 2 ** 20;
const LARGE_BYTES = 2 ** 30;

export interface CorpusSample {
  source: string;
  /** Of the whole corpus. */
  bytes: number;
  documents: number;
  /** Documents, and pieces of long ones. */
  pieces: string[];
  /** Whether those are the very documents of the corpus. */
  isWhole: boolean;
}

export async function sampleCorpus(
  source: string,
  seed: number,
  reporter: Reporter,
  mostBytes = MOST_SAMPLE_BYTES,
): Promise<CorpusSample> {
  const random = new Random(seed);
  // Every piece draws a number, and the sample is those below a bar that falls as the corpus grows.
  let kept: { text: string; draw: number }[] = [];
  let [bar, keptBytes, bytes, documents, pieces] = [1, 0, 0, 0, 0];
  for await (const batch of streamCorpus(source, { reporter })) {
    bytes += byteCount(batch);
    if (bytes > LARGE_BYTES) reporter.notice(`All of ${source} is read, to count its tokens. That takes a while.`);
    documents += batch.length;
    for (const text of withLongOnesCut(batch, mostBytes / 8)) {
      pieces++;
      const draw = random.uniform();
      if (draw >= bar) continue;
      // A copy, since a slice of a string keeps all of that string in memory.
      const copy = Buffer.from(text);
      kept.push({ text: copy.toString(), draw });
      keptBytes += copy.length;
      if (keptBytes <= mostBytes) continue;
      bar /= 2;
      kept = kept.filter((piece) => piece.draw < bar);
      keptBytes = byteCount(kept.map((piece) => piece.text));
    }
  }
  return { source, bytes, documents, pieces: kept.map(({ text }) => text), isWhole: bar === 1 && pieces === documents };
}

/** As `train` counts them: with the EOS after each document, and a BOS before it unless that is the same token. */
export async function corpusTokens(corpus: CorpusSample, tokenizer: Tokenizer): Promise<Estimate> {
  const { bytes, documents, pieces, isWhole } = corpus;
  const counts = (await tokenizer.encode(pieces, "plain")).map((ids) => ids.length);
  const separators = documents * (tokenizer.addsBos && tokenizer.bosId !== tokenizer.eosId ? 2 : 1);
  const exact = sum(counts) + separators;
  if (isWhole) return { value: exact, low: exact, high: exact };
  const sizes = pieces.map((piece) => Buffer.byteLength(piece));
  const { value, low, high } = intervalOf(ratioSample(counts, sizes));
  const total = (perByte: number): number => Math.round(perByte * bytes) + separators;
  return { value: total(value), low: total(low), high: total(high) };
}
