import jStat from "jstat";
import { mean, sum } from "../support/lists.js";
import { ALPHA, type Estimate } from "./estimate.js";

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
