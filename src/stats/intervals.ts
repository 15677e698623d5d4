// Values with their 95% intervals. Most come from samples: means over the same items, which can be added and subtracted
// while staying paired. Their intervals have closed forms: a study needs thousands, and a bootstrap of few disagreeing
// items would be both slow and too narrow.

import jStat from "jstat";
import { z } from "zod";
import { mean, sum } from "../support/lists.js";
import { Random } from "../support/random.js";
import { isConstant, quantile, variance } from "./descriptive.js";

export const estimate = z.object({ value: z.number(), low: z.number(), high: z.number() });

/** A value with its 95% interval. */
export type Estimate = z.infer<typeof estimate>;

/** The two-sided error rate of every interval and test. */
export const ALPHA = 0.05;

/** 1 or -1 where the whole interval lies on that side of zero, else 0. */
export function sideOfZero({ low, high }: Estimate): 1 | 0 | -1 {
  if (low > 0) return 1;
  return high < 0 ? -1 : 0;
}

export function clampEstimate({ value, low, high }: Estimate, least: number, most: number): Estimate {
  return { value, low: Math.max(low, least), high: Math.min(high, most) };
}

export interface Sample {
  value: number;
  /** By item: how far it pulls the value. They add up to zero. */
  deviations: Float64Array;
  /** Whether this is made of accuracies, whose items score from 0 to 1. */
  accuracy: boolean;
  /** The size of the quantities that went in: the yardstick for rounding, and the error of a single item. */
  scale: number;
  /** Where the value is no plain mean, as chrF is not: its values on resamples of the items. */
  resamples?: Float64Array;
  /** Where the value is a mean of random draws: the variance that they add to it, and their number less one. */
  draws?: Uncertainty;
  /**
   * Where a change was measured apart from the rest of the value, on items of its own: their deviations. `sets` gives
   * each one's set of shots, where they share some. The items of a set err together.
   */
  apart?: { deviations: Float64Array; sets?: readonly number[] };
}

interface Uncertainty {
  variance: number;
  degreesOfFreedom: number;
}

export function meanSample(values: readonly number[]): Sample {
  const value = mean(values);
  const deviations = new Float64Array(values).map((item) => item - value);
  return { value, deviations, accuracy: false, scale: mean(values.map(Math.abs)) };
}

export function accuracySample(scores: readonly number[]): Sample {
  return { ...meanSample(scores), accuracy: true, scale: 1 };
}

/** Σ numerators / Σ denominators, linearized for each item (the delta method). */
export function ratioSample(numerators: readonly number[], denominators: readonly number[]): Sample {
  const value = sum(numerators) / sum(denominators);
  const typical = mean(denominators);
  const deviations = new Float64Array(numerators).map((item, index) => (item - value * denominators[index]) / typical);
  return { value, deviations, accuracy: false, scale: Math.abs(value) };
}

/** A weighted sum of samples of the same items. At most one of them may be a mean of draws. */
export function combine(...terms: [weight: number, sample: Sample][]): Sample {
  const deviations = new Float64Array(terms[0][1].deviations.length);
  const result: Sample = { value: 0, deviations, accuracy: terms[0][1].accuracy, scale: 0 };
  for (const [weight, sample] of terms) {
    if (sample.deviations.length !== deviations.length) {
      throw new RangeError(`Cannot pair ${sample.deviations.length} items with ${deviations.length}.`);
    }
    for (let item = 0; item < deviations.length; item++) deviations[item] += weight * sample.deviations[item];
    result.value += weight * sample.value;
    result.scale += Math.abs(weight) * sample.scale;
    if (sample.draws) result.draws = { ...sample.draws, variance: weight ** 2 * sample.draws.variance };
    if (sample.apart) {
      const soFar = result.apart?.deviations;
      const added = sample.apart.deviations.map((own, item) => weight * own + (soFar?.[item] ?? 0));
      result.apart = { ...sample.apart, deviations: added };
    }
  }
  if (terms.every(([, { resamples }]) => resamples)) {
    result.resamples = terms[0][1].resamples?.map((_, draw) =>
      terms.reduce((total, [weight, { resamples }]) => total + weight * (resamples as Float64Array)[draw], 0),
    );
  }
  // What rounding leaves of equal samples has no spread either, and would look significant.
  if (Math.abs(result.value) <= 1e-12 * result.scale) result.value = 0;
  return result;
}

/** `weight` times (first - second). */
export function difference(first: Sample, second: Sample, weight = 1): Sample {
  return combine([weight, first], [-weight, second]);
}

/**
 * `whole` plus a change that was measured on a cheaper sample: fewer items, or other shots. Less `whole`, it is that
 * change alone. The two errors count as independent. That is on the wide side, since a harm is largest on the items
 * where there is most to lose.
 */
export function shifted(whole: Sample, after: Sample, before: Sample, sets?: readonly number[]): Sample {
  const change = difference(after, before);
  const value = plusChange(whole.value, change.value, after.value, whole.accuracy);
  const { resamples: _resamples, ...rest } = whole;
  return { ...rest, value, apart: { deviations: change.deviations, sets } };
}

/** It stays at zero or above, unless one of the measured values is not, and a share stays at 1 or below. */
export function plusChange(whole: number, change: number, after: number, isShare: boolean): number {
  return Math.min(isShare ? 1 : Infinity, Math.max(Math.min(whole, after) < 0 ? -Infinity : 0, whole + change));
}

/** The mean of random draws, uncertain both in its items and in which draws were made. */
export function meanOfDraws(draws: readonly Sample[]): Sample {
  if (draws.length === 1) return draws[0];
  const spread = variance(draws.map((draw) => draw.value));
  return {
    ...combine(...draws.map((draw): [number, Sample] => [1 / draws.length, draw])),
    value: draws[0].value + mean(draws.map((draw) => draw.value - draws[0].value)),
    draws: { variance: spread / draws.length, degreesOfFreedom: draws.length - 1 },
  };
}

/** Of two values, from their deviations. With `sets`, each set's items count as one. */
function covarianceOver(first: Float64Array, second: Float64Array, sets?: readonly number[]): number {
  const units = new Set(sets).size || first.length;
  const [own, other] = [first, second].map((deviations) => {
    if (!sets) return deviations;
    const totals = new Float64Array(units);
    for (const [item, set] of sets.entries()) totals[set] += deviations[item];
    return totals;
  });
  let total = 0;
  for (let unit = 0; unit < units; unit++) total += own[unit] * other[unit];
  return (total * units) / ((units - 1) * first.length ** 2);
}

function covariance(first: Sample, second: Sample): number {
  const [own, other] = [first.apart, second.apart];
  const ofApart = own && other ? covarianceOver(own.deviations, other.deviations, own.sets) : 0;
  return covarianceOver(first.deviations, second.deviations) + ofApart;
}

function uncertainty(sample: Sample): Uncertainty {
  const measured = [{ deviations: sample.deviations }, ...(sample.apart ? [sample.apart] : [])];
  if (measured.some(({ deviations }) => deviations.length < 2))
    return { variance: sample.scale ** 2, degreesOfFreedom: 1 };
  const parts = measured.map(({ deviations, sets }: NonNullable<Sample["apart"]>, place): Uncertainty => {
    const count = deviations.length;
    // Two models that agree on every item seen may still differ. As in Bonett and Price's interval for paired
    // proportions, accuracies get the spread of two more items, one in favour of each model.
    const unseen = sample.accuracy && place === measured.length - 1 ? 2 / (count * (count - 1)) : 0;
    const degreesOfFreedom = (new Set(sets).size || count) - 1;
    return { variance: covarianceOver(deviations, deviations, sets) + unseen, degreesOfFreedom };
  });
  const real = [...parts, sample.draws ?? []].flat().filter((part) => part.variance > 0);
  if (real.length < 2) return real[0] ?? parts[0];
  const total = sum(real.map((part) => part.variance));
  // Welch and Satterthwaite's formula.
  const degreesOfFreedom = 1 / sum(real.map((part) => (part.variance / total) ** 2 / part.degreesOfFreedom));
  return { variance: total, degreesOfFreedom };
}

/** Student's t interval or the bootstrap's, widened by Bonferroni's rule where it is one of several `comparisons`. */
export function intervalOf(sample: Sample, comparisons = 1): Estimate {
  const { value, resamples, deviations } = sample;
  const spread = uncertainty(sample);
  const multiple = jStat.studentt.inv(1 - ALPHA / 2 / comparisons, spread.degreesOfFreedom);
  if (!resamples || sample.draws?.variance || deviations.length < 2) {
    const reach = multiple * Math.sqrt(spread.variance);
    return { value, low: value - reach, high: value + reach };
  }
  // Plain percentiles are too narrow on few items. These are Hesterberg's expanded ones.
  const tail = jStat.normal.cdf(-multiple * Math.sqrt(deviations.length / (deviations.length - 1)), 0, 1);
  const [sorted, cut] = [resamples.toSorted(), Math.floor(tail * resamples.length)];
  return { value, low: Math.min(value, sorted[cut]), high: Math.max(value, sorted[sorted.length - 1 - cut]) };
}

/** Fieller's interval for a ratio. Null where the denominator is within noise of zero, so that there is no bound. */
export function ratioInterval(numerator: Sample, denominator: Sample): Estimate | null {
  if (numerator.deviations.length < 2 || denominator.value === 0) return null;
  const [top, bottom] = [uncertainty(numerator), uncertainty(denominator)];
  const value = numerator.value / denominator.value + 0; // Adding zero turns -0 into 0.
  // The noise of items largely cancels in a ratio, which may leave that of a few draws.
  const residual = uncertainty(combine([1, numerator], [-value, denominator]));
  const degreesOfFreedom = Math.min(top.degreesOfFreedom, bottom.degreesOfFreedom, residual.degreesOfFreedom);
  const squaredT = jStat.studentt.inv(1 - ALPHA / 2, degreesOfFreedom) ** 2;
  const quadratic = denominator.value ** 2 - squaredT * bottom.variance;
  if (quadratic <= 0) return null;
  const linear = numerator.value * denominator.value - squaredT * covariance(numerator, denominator);
  const constant = numerator.value ** 2 - squaredT * top.variance;
  const root = Math.sqrt(Math.max(0, linear ** 2 - quadratic * constant));
  return {
    value,
    low: Math.min(value, (linear - root) / quadratic),
    high: Math.max(value, (linear + root) / quadratic),
  };
}

const NORMAL_QUANTILE = jStat.normal.inv(1 - ALPHA / 2, 0, 1);

/** Wilson's score interval. Where items may score between 0 and 1, it errs on the wide side. */
export function wilson(share: number, count: number): Estimate {
  const pull = NORMAL_QUANTILE ** 2 / count;
  const centre = (share + pull / 2) / (1 + pull);
  const reach = Math.sqrt(pull * share * (1 - share) + pull ** 2 / 4) / (1 + pull);
  return {
    value: share,
    low: share <= 0 ? 0 : centre - reach,
    high: share >= 1 ? 1 : centre + reach,
  };
}

/** The probability of at least `successes` in `trials`. */
export function binomialTail(successes: number, trials: number, probability: number): number {
  if (successes <= 0 || probability >= 1) return 1;
  return probability <= 0 ? 0 : jStat.ibeta(probability, successes, trials - successes + 1);
}

export const BCA_RESAMPLES = 9999;

/** A test on a few paired differences, such as one for each run. */
export interface PairedT {
  t: number;
  degreesOfFreedom: number;
  pTwoSided: number;
  /** Against the alternative that the mean difference is above zero. */
  pOneSided: number;
  interval: Estimate;
}

/** Null where the differences do not vary, or there are fewer than two. */
export function pairedT(differences: readonly number[]): PairedT | null {
  if (isConstant(differences)) return null;
  const value = mean(differences);
  const degreesOfFreedom = differences.length - 1;
  const error = Math.sqrt(variance(differences) / differences.length);
  const t = value / error;
  const reach = jStat.studentt.inv(1 - ALPHA / 2, degreesOfFreedom) * error;
  const pTwoSided = jStat.ibeta(degreesOfFreedom / (degreesOfFreedom + t * t), degreesOfFreedom / 2, 0.5);
  return {
    t,
    degreesOfFreedom,
    pTwoSided,
    pOneSided: t > 0 ? pTwoSided / 2 : 1 - pTwoSided / 2,
    interval: { value, low: value - reach, high: value + reach },
  };
}

/** The bias-corrected and accelerated bootstrap interval of the mean. Null for fewer than three, or equal, values. */
export function bcaInterval(differences: readonly number[], resamples = BCA_RESAMPLES): Estimate | null {
  const count = differences.length;
  if (count < 3 || isConstant(differences)) return null;
  const value = mean(differences);
  // Sorted, so that the order of the runs does not change the draws.
  const deviations = differences.toSorted((a, b) => a - b).map((difference) => difference - value);
  const random = new Random(0);
  const resampled = Array.from({ length: resamples }, () =>
    mean(deviations.map(() => deviations[random.below(count)])),
  );

  const tie = 1e-12 * Math.sqrt(variance(deviations));
  const shareBelow = mean(resampled.map((shift) => (Math.abs(shift) <= tie ? 0.5 : Number(shift < 0))));
  const bias = jStat.normal.inv(shareBelow, 0, 1);
  // For a mean, the jackknife's estimate of the acceleration comes down to the skewness.
  const moment = (power: number): number => sum(deviations.map((deviation) => deviation ** power));
  const acceleration = moment(3) / (6 * moment(2) ** 1.5);
  const limit = (probability: number): number => {
    const shifted = bias + jStat.normal.inv(probability, 0, 1);
    return value + quantile(resampled, jStat.normal.cdf(bias + shifted / (1 - acceleration * shifted), 0, 1));
  };
  return { value, low: limit(ALPHA / 2), high: limit(1 - ALPHA / 2) };
}
