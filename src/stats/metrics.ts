import { mean, range, sum } from "../support/lists.js";
import { ASCII_PUNCTUATION, pythonSplit, pythonStrip } from "../support/python-text.js";
import { Random } from "../support/random.js";
import { accuracySample, type Sample } from "./intervals.js";

const RESAMPLES = 2000;

const FORMULAS = {
  mean: ([total], count) => total / count,
  /** [log-likelihood] */
  perplexity: ([total], count) => Math.exp(-total / count),
  /** [log-likelihood, words or bytes] */
  weighted_perplexity: ([total, length]) => Math.exp(-total / length),
  bits_per_byte: ([total, bytes]) => -total / bytes / Math.LN2,
  /** [whether the second choice is right, whether it was picked, both] */
  f1: ([right, picked, both]) => (both === 0 ? 0 : (2 * both) / (right + picked)),
  chrf,
  bleu,
} satisfies Record<string, (totals: number[], count: number) => number>;

export type Formula = keyof typeof FORMULAS;

export interface Metric {
  name: string;
  formula: Formula;
  higherIsBetter: boolean;
  /** Whether it is a mean of scores from 0 to 1, to be shown in percent. */
  isAccuracy: boolean;
  /** [item][number]. For a formula that only the harness knows, the jackknife's pseudo-values of groups of items. */
  counts: number[][];
}

export function accuracyMetric(name: string, scores: readonly (boolean | number)[]): Metric {
  return { name, formula: "mean", higherIsBetter: true, isAccuracy: true, counts: scores.map((own) => [Number(own)]) };
}

/** Of all the items, or of those at some positions. */
export function metricValue(
  { formula, counts }: Pick<Metric, "formula" | "counts">,
  positions = range(counts.length),
): number {
  const totals = counts[0].map(() => 0);
  for (const position of positions) {
    const own = counts[position];
    for (let index = 0; index < totals.length; index++) totals[index] += own[index];
  }
  return FORMULAS[formula](totals, positions.length);
}

const samples = new WeakMap<Metric, Sample>();

/** Every model gets the same resamples of the items, which is what pairs the bootstrap. */
export function metricSample(metric: Metric): Sample {
  const { counts, formula } = metric;
  if (metric.isAccuracy) return accuracySample(counts.map(([score]) => score));
  const known = samples.get(metric);
  if (known) return known;
  const [value, size] = [metricValue(metric), counts.length];
  const totals = counts[0].map((_, index) => counts.reduce((total, own) => total + own[index], 0));
  const without = counts.map((own) =>
    size < 2
      ? value
      : FORMULAS[formula](
          totals.map((total, index) => total - own[index]),
          size - 1,
        ),
  );
  const centre = mean(without);
  const random = new Random(0);
  const resamples = Float64Array.from({ length: RESAMPLES }, () =>
    metricValue(
      metric,
      counts.map(() => random.below(size)),
    ),
  );
  const deviations = Float64Array.from(without, (own) => (size - 1) * (centre - own));
  const sample = { value, deviations, resamples, accuracy: false, scale: Math.abs(value) };
  samples.set(metric, sample);
  return sample;
}

/** Counts [true][predicted]. */
export function confusionMatrix(items: readonly { gold: number; predicted: number }[], classes: number): number[][] {
  const counts = Array.from({ length: classes }, () => new Array<number>(classes).fill(0));
  for (const { gold, predicted } of items) counts[gold][predicted]++;
  return counts;
}

/** Over the classes that occur as a truth or a prediction. */
export function macroF1(confusion: readonly number[][]): number {
  return mean(
    confusion.flatMap((row, label) => {
      const occurrences = sum(row) + sum(confusion.map((other) => other[label]));
      return occurrences === 0 ? [] : [(2 * row[label]) / occurrences];
    }),
  );
}

// chrF (Popović, 2015), chrF++ (2017) and BLEU (Papineni et al., 2002), with the settings that sacreBLEU has by default.

const CHARACTER_ORDERS = 6;
const BLEU_ORDERS = 4;
/** Recall counts this many times as much as precision, squared. */
const RECALL_WEIGHT = 4;

/** [n-grams of the output, n-grams of the reference, those in common] */
function overlap(output: string[], reference: string[], order: number): [number, number, number] {
  const gramsOf = (parts: string[]): string[] =>
    range(Math.max(0, parts.length - order + 1)).map((start) => parts.slice(start, start + order).join(" "));
  const [given, wanted] = [gramsOf(output), gramsOf(reference)];
  const unmatched = new Map<string, number>();
  for (const gram of wanted) unmatched.set(gram, (unmatched.get(gram) ?? 0) + 1);
  let common = 0;
  for (const gram of given) {
    const left = unmatched.get(gram) ?? 0;
    if (left > 0) common++;
    unmatched.set(gram, left - 1);
  }
  return [given.length, wanted.length, common];
}

/** At most one mark is parted from a word: its last character, or else its first. */
function wordsAndMarks(text: string): string[] {
  return pythonSplit(text).flatMap((word) => {
    if (word.length === 1) return word;
    if (ASCII_PUNCTUATION.includes(word.slice(-1))) return [word.slice(0, -1), word.slice(-1)];
    return ASCII_PUNCTUATION.includes(word[0]) ? [word[0], word.slice(1)] : word;
  });
}

/** `wordOrders` is 0 for chrF and 2 for chrF++. */
export function chrfCounts(output: string, reference: string, wordOrders: number): number[] {
  const countsOf = (partsOf: (text: string) => string[], orders: number): number[] =>
    range(orders).flatMap((index) => {
      const [given, wanted, common] = overlap(partsOf(output), partsOf(reference), index + 1);
      return [wanted > 0 ? given : 0, wanted, common];
    });
  return [
    ...countsOf((text) => [...pythonSplit(text).join("")], CHARACTER_ORDERS),
    ...countsOf(wordsAndMarks, wordOrders),
  ];
}

/** From 0 to 100. */
function chrf(counts: readonly number[]): number {
  const orders = range(counts.length / 3)
    .map((order) => counts.slice(3 * order, 3 * order + 3))
    .filter(([given, wanted]) => given > 0 && wanted > 0);
  if (orders.every(([, , common]) => common === 0)) return 0;
  const precision = mean(orders.map(([given, , common]) => common / given));
  const recall = mean(orders.map(([, wanted, common]) => common / wanted));
  return (100 * (1 + RECALL_WEIGHT) * precision * recall) / (RECALL_WEIGHT * precision + recall);
}

/** What sacreBLEU's `zh` takes for words of one character. By a slip in its table, that includes U+2001 to U+2A6D. */
const CHINESE =
  /[\u2001-\u2a6d\u2e80-\u2fdf\u2ff0-\u303f\u3100-\u312f\u31a0-\u31ef\u3200-\u4db5\u4e00-\u9fbb\uf900-\ufa2d\ufa30-\ufa6a\ufa70-\ufad9\ufe10-\ufe1f\ufe30-\ufe4f\uff00-\uffef]/gu;

/** By sacreBLEU's names for them. */
export type WordRule = "13a" | "zh";

function bleuWords(text: string, rule: WordRule): string[] {
  let line = pythonStrip(text, undefined, "end");
  if (rule === "zh") line = pythonStrip(line).replace(CHINESE, " $& ");
  else {
    const replacements = {
      "<skipped>": "",
      "-\n": "",
      "\n": " ",
      "&quot;": '"',
      "&amp;": "&",
      "&lt;": "<",
      "&gt;": ">",
    };
    for (const [from, to] of Object.entries(replacements)) line = line.replaceAll(from, to);
    line = ` ${line} `;
  }
  // Full stops and commas stay between digits, and hyphens and apostrophes inside words.
  return pythonSplit(
    line
      .replace(/[!-&(-+/:-@[-`{-~]/g, " $& ")
      .replace(/(\D)([.,])/gu, "$1 $2 ")
      .replace(/([.,])(\D)/gu, " $1 $2")
      .replace(/(\d)-/g, "$1 - "),
  );
}

export function bleuCounts(output: string, reference: string, rule: WordRule): number[] {
  const [given, wanted] = [output, reference].map((text) => bleuWords(text, rule));
  return range(BLEU_ORDERS).flatMap((index) => overlap(given, wanted, index + 1));
}

/** From 0 to 100. An order without a match counts as half of one, the next such as a quarter, and so on. */
function bleu(counts: readonly number[]): number {
  const [length, referenceLength, commonWords] = counts;
  if (commonWords === 0 || counts[3 * (BLEU_ORDERS - 1)] === 0) return 0;
  let empty = 0;
  const logs = range(BLEU_ORDERS).map((order) =>
    Math.log((counts[3 * order + 2] || 2 ** -++empty) / counts[3 * order]),
  );
  return 100 * Math.exp(Math.min(0, 1 - referenceLength / length) + mean(logs));
}
