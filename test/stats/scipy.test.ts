import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { pearson, quantile } from "../../src/stats/descriptive.js";
import {
  bcaInterval,
  binomialTail,
  difference,
  intervalOf,
  meanSample,
  pairedT,
  ratioInterval,
  ratioSample,
  wilson,
} from "../../src/stats/intervals.js";

const scipy = JSON.parse(readFileSync(new URL("../fixtures/statistics/values.json", import.meta.url), "utf8"));

function expectLimits({ low, high }, limits, tolerance = 1e-6) {
  expect(Math.abs(low - limits[0])).toBeLessThan(tolerance);
  expect(Math.abs(high - limits[1])).toBeLessThan(tolerance);
}

describe.each(scipy.paired)("$first.length pairs", ({ first, second, ...expected }) => {
  const differences = first.map((value, index) => value - second[index]);

  it("gives SciPy's paired t test", () => {
    const test = pairedT(differences);
    for (const key of ["t", "pTwoSided", "pOneSided"]) expect(test[key]).toBeCloseTo(expected[key], 6);
    expectLimits(test.interval, expected.interval);
  });

  it("gives the same interval from samples, and Bonferroni's among several", () => {
    const change = difference(meanSample(first), meanSample(second));
    expectLimits(intervalOf(change), expected.interval);
    expectLimits(intervalOf(change, 5), expected.intervalAmongFive);
  });

  it("gives SciPy's BCa interval, within resampling noise", () => {
    expectLimits(bcaInterval(differences, 50_000), expected.bca, 0.02 * (expected.bca[1] - expected.bca[0]));
  });

  it("gives SciPy's Pearson r and NumPy's quantile", () => {
    expect(pearson(first, second)).toBeCloseTo(expected.pearson, 12);
    expect(quantile(first, 0.3)).toBeCloseTo(expected.quantile, 12);
  });
});

it.each(scipy.proportions)("gives SciPy's Wilson interval and binomial tail for $successes of $trials", (each) => {
  expectLimits(wilson(each.successes / each.trials, each.trials), each.wilson, 1e-12);
  expect(binomialTail(each.successes, each.trials, each.chance) / each.tail).toBeCloseTo(1, 6);
});

it("gives Fieller's limits for a ratio of means", () => {
  expectLimits(ratioInterval(meanSample(scipy.ratio.top), meanSample(scipy.ratio.bottom)), scipy.ratio.fieller);
});

it("comes close to SciPy's paired bootstrap for a ratio of sums", () => {
  const { top, bottom, bootstrap } = scipy.ratio;
  expectLimits(intervalOf(ratioSample(top, bottom)), bootstrap, 0.03 * (bootstrap[1] - bootstrap[0]));
});
