// Tests on a few paired differences, such as one for each run.
import jStat from "jstat";
import { mean, sum } from "../support/lists.js";
import { Random } from "../support/random.js";
import { isConstant, quantile, variance } from "./descriptive.js";
import { ALPHA, type Estimate } from "./estimate.js";

export const BCA_RESAMPLES = 9999;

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
