// A task's metrics, under lm-evaluation-harness's names. Each is a formula over the totals of some numbers that every
// item has, so it can be worked out again for any resample of the items.
import { mean, range } from "../support/lists.js";
import { Random } from "../support/random.js";
import { accuracySample, type Sample } from "./samples.js";
import { bleu, chrf } from "./translation.js";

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
