import fc from "fast-check";
import { expect, it } from "vitest";
import { pearson } from "../../src/stats/descriptive.js";
import { groupDrift } from "../../src/stats/drift-groups.js";
import {
  accuracySample,
  bcaInterval,
  difference,
  intervalOf,
  meanOfDraws,
  meanSample,
  pairedT,
  ratioInterval,
  sideOfZero,
} from "../../src/stats/intervals.js";
import { confusionMatrix, macroF1 } from "../../src/stats/metrics.js";

it("stays uncertain about two models that agree on a few items", () => {
  const scores = accuracySample([1, 0, 1, 1, 0, 1, 1, 1, 0, 1]);
  const { value, low, high } = intervalOf(difference(scores, scores));
  expect(value).toBe(0);
  expect(high).toBeCloseTo(2.262157 * Math.sqrt(2 / 90), 5);
  expect(low).toBe(-high);
});

it("concludes nothing from one item", () => {
  expect(sideOfZero(intervalOf(difference(meanSample([9]), meanSample([1]))))).toBe(0);
});

it("counts the spread between random draws, which more items would not shrink", () => {
  const draws = [1, 2, 3, 4, 5].map((level) => meanSample(new Array(1000).fill(level)));
  expect(intervalOf(meanOfDraws(draws)).high).toBeCloseTo(3 + 2.776445 * Math.sqrt(2.5 / 5), 5);
});

it("never finds a difference between a sample and the mean of its copies", () => {
  const values = fc.array(fc.double({ min: 0.1, max: 10, noNaN: true }), { minLength: 1, maxLength: 20 });
  fc.assert(
    fc.property(values, fc.integer({ min: 1, max: 7 }), (items, copies) => {
      const sample = meanSample(items);
      expect(sideOfZero(intervalOf(difference(sample, meanOfDraws(new Array(copies).fill(sample)))))).toBe(0);
    }),
    { seed: 1 },
  );
});

it("refuses to pair different items", () => {
  expect(() => difference(meanSample([1, 2]), meanSample([1, 2, 3]))).toThrow("Cannot pair 3 items with 2");
});

it("gives null for what cannot be computed", () => {
  expect(ratioInterval(meanSample([1, 2, 3]), meanSample([-1, 0, 2]))).toBeNull();
  expect(pearson([1, 2], [3, 5])).toBeNull();
  expect(pearson([1, 2, 3], [0.1, 0.1, 0.1])).toBeNull();
  expect(pairedT([0.1, 0.1, 0.1])).toBeNull();
  expect(pairedT([1])).toBeNull();
  expect(bcaInterval([1, 2])).toBeNull();
});

it("averages F1 over the classes that occur", () => {
  const pairs = [
    [0, 0],
    [0, 0],
    [0, 1],
    [1, 1],
    [2, 1],
  ];
  const confusion = confusionMatrix(
    pairs.map(([gold, predicted]) => ({ gold, predicted })),
    4,
  );
  expect(confusion[0]).toEqual([2, 1, 0, 0]);
  expect(macroF1(confusion)).toBeCloseTo((0.8 + 0.5 + 0) / 3, 12);
});

it("groups drift in four ways, within each layer first", () => {
  const rows = [
    { layer: 0, parameters: 30, meanAbs: 1, relative: 1, baseNorm: 3 },
    { layer: 0, parameters: 10, meanAbs: 5, relative: 0, baseNorm: 4 },
    { layer: 7, parameters: 1000, meanAbs: 10, relative: 0.2, baseNorm: 1 },
  ];
  expect(["weighted", "mean", "maximum", "relative"].map((way) => groupDrift(rows, way))).toEqual([6, 6.5, 7.5, 0.4]);
  expect(groupDrift([], "mean")).toBeNull();
});

it("a ratio whose doubt comes from three draws has their degrees of freedom", () => {
  const gains = Array.from({ length: 400 }, (_, item) => 1 + (item % 2 ? 0.9 : -0.9));
  const draws = [0.88, 0.9, 0.92].map((share) => meanSample(gains.map((gain) => share * gain)));
  const { value, high } = ratioInterval(meanOfDraws(draws), meanSample(gains));
  // Student's t with 2 degrees of freedom is 4.303.
  expect(high - value).toBeGreaterThan((4.3 * 0.02) / Math.sqrt(3));
});
