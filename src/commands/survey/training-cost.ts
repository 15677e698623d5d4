// What it takes to train all of a model on a corpus, by the engine's and the trainer's own counts. The corpus is read
// once, and a sample from all through it is tokenized.

import type { Budget } from "../../backend/backend.js";
import { streamWithBlanks } from "../../data/corpus.js";
import { type CorpusSample, sampleCorpus } from "../../data/corpus-sample.js";
import { type Block, blocksOf, runningLines } from "../../data/running-text.js";
import { derivativesCost } from "../../engine/derivatives.js";
import { DEFAULT_WINDOW } from "../../measure/windows.js";
import { isTied, type Model } from "../../model/model.js";
import { type Estimate, intervalOf, ratioSample } from "../../stats/intervals.js";
import { sum } from "../../support/lists.js";
import type { Reporter } from "../../support/reporter.js";
import { FEWEST_BYTES, learnExtension } from "../../tokenizer/extension.js";
import { type Curve, curveOf, type ExtensionCosts } from "../../tokenizer/extension-curve.js";
import { otherKindOf } from "../../tokenizer/symbols.js";
import type { Tokenizer } from "../../tokenizer/tokenizer.js";
import { BLOCK_CHARACTERS, encodeBlocks } from "../../train/token-cache.js";
import { peakBytes, settlePlan } from "../../train/trainer.js";

export interface TrainingCost {
  /** Forward and backward. */
  flopsPerToken: number;
  /** Of the built-in trainer, on one window of `window` tokens at a time. */
  memoryBytes: number;
  window: number;
}

export function trainingCostOf(model: Model, budget: Budget, wanted = DEFAULT_WINDOW): TrainingCost {
  const window = Math.max(2, Math.min(wanted, model.architecture.maxPositions));
  const { flops } = derivativesCost(model.architecture, [{ ids: new Int32Array(window + 1) }], budget);
  const workload = { model, trained: new Set(model.tensors.keys()), settings: { window, batch: 1 } };
  // The machine that trains need not be this one, so neither its memory nor its cache of weights counts.
  const ample = { ...budget, memory: Number.MAX_SAFE_INTEGER, workShare: 1 };
  const memoryBytes = Math.ceil(peakBytes(workload, settlePlan(workload, ample), ample));
  return { flopsPerToken: flops / window, memoryBytes, window };
}

export function extensionCostsOf(model: Model, budget: Budget): ExtensionCosts {
  const { vocabularySize: rows, hiddenSize } = model.architecture;
  return { rows, hiddenSize, isTied: isTied(model), flopsPerToken: trainingCostOf(model, budget).flopsPerToken };
}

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
  const lines = runningLines(streamWithBlanks(source), { separateLines });
  for await (const batch of blocksOf(lines, separateLines ? Infinity : BLOCK_CHARACTERS)) {
    blocks.push(batch);
  }
  return { ...sample, blocks: blocks.flat() };
}

/** As `train` counts them: with the EOS after each document, and a BOS before it unless that is the same token. */
export async function corpusTokens(corpus: CountedCorpus, tokenizer: Tokenizer): Promise<Estimate> {
  const { bytes, lines, documents, passages, blocks } = corpus;
  if (blocks) {
    const exact = sum((await encodeBlocks(blocks, tokenizer)).map(({ length }) => length));
    return { value: exact, low: exact, high: exact };
  }
  const texts = passages.map(({ text }) => text);
  const counts = (await tokenizer.encode(texts, "plain")).map(({ length }) => length);
  const sizes = texts.map((text) => Buffer.byteLength(text));
  const { value, low, high } = intervalOf(ratioSample(counts, sizes));
  const separators = documents * (tokenizer.addsBos && tokenizer.bosId !== tokenizer.eosId ? 2 : 1);
  const total = (perByte: number): number => Math.round(perByte * (bytes + lines - documents)) + separators;
  return { value: total(value), low: total(low), high: total(high) };
}

/** From the sample that is at hand, in seconds. `extend` learns from more of the corpus, and so saves a little more. */
export async function extensionCurve(
  model: Model,
  [language, { passages, bytes }]: [string, CountedCorpus],
  { seed, budget, reporter }: { seed: number; budget: Budget; reporter: Reporter },
): Promise<(Curve & { splitsAtMarks: boolean }) | undefined> {
  if (bytes < FEWEST_BYTES) return undefined;
  const kind = otherKindOf(model.tokenizer);
  if (kind) {
    reporter.notice(`The tokenizer of ${model.name} is of the kind "${kind}", which cannot be extended.`);
    return undefined;
  }
  const texts = { [language]: passages.map(({ text }) => text) };
  const extension = await learnExtension(model.tokenizer, { texts, seed });
  return {
    ...curveOf(extension, extensionCostsOf(model, budget)),
    splitsAtMarks: extension.languages[language].splitsAtMarks,
  };
}
