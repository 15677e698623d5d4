// Means over the same items, which can be added and subtracted while staying paired. Intervals of means have closed
// forms: a study needs thousands, and a bootstrap of few disagreeing items would be both slow and too narrow.
import jStat from "jstat";
import { mean, sum } from "../support/lists.js";
import { variance } from "./descriptive.js";
import { ALPHA, type Estimate } from "./estimate.js";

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
  draws?: { variance: number; degreesOfFreedom: number };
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

/** Of the two values, over items. */
function covariance(first: Sample, second: Sample): number {
  const count = first.deviations.length;
  let total = 0;
  for (let item = 0; item < count; item++) total += first.deviations[item] * second.deviations[item];
  return total / (count * (count - 1));
}

function uncertainty(sample: Sample): { variance: number; degreesOfFreedom: number } {
  const count = sample.deviations.length;
  if (count < 2) return { variance: sample.scale ** 2, degreesOfFreedom: 1 };
  // Two models that agree on every item seen may still differ. As in Bonett and Price's interval for paired
  // proportions, accuracies get the spread of two more items, one in favour of each model.
  const overItems = covariance(sample, sample) + (sample.accuracy ? 2 / (count * (count - 1)) : 0);
  const { draws } = sample;
  if (!draws || draws.variance === 0) return { variance: overItems, degreesOfFreedom: count - 1 };
  const total = overItems + draws.variance;
  // Welch and Satterthwaite's formula.
  const degreesOfFreedom =
    1 / ((overItems / total) ** 2 / (count - 1) + (draws.variance / total) ** 2 / draws.degreesOfFreedom);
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
