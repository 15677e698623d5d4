import fc from "fast-check";
import { expect, it } from "vitest";
import { findHub, twoMeans } from "../../src/stats/hub.js";
import { mean, range, sum } from "../../src/support/lists.js";
import { Random } from "../../src/support/random.js";

/** `memory` is how often a sentence's luck carries over to the next layer. */
function hitsOf(rates, sentences, seed, memory = 0.8) {
  const random = new Random(seed);
  let luck = range(sentences).map(() => random.uniform());
  return rates.map((rate) => {
    luck = luck.map((before) => (random.uniform() < memory ? before : random.uniform()));
    return luck.map((value) => Number(value < rate));
  });
}

it("splits no worse than any other partition", () => {
  const within = (values) => sum(values.map((value) => (value - mean(values)) ** 2));
  fc.assert(
    fc.property(fc.array(fc.nat(20), { minLength: 1, maxLength: 8 }), (values) => {
      const cost = (isHigh) => sum([true, false].map((side) => within(values.filter((_, at) => isHigh(at) === side))));
      const least = Math.min(...range(2 ** values.length).map((mask) => cost((at) => Boolean(mask & (1 << at)))));
      const { higher, explained } = twoMeans(values);
      expect(cost((at) => higher.includes(at))).toBeCloseTo(least, 8);
      expect(explained).toBeCloseTo(within(values) - least, 8);
    }),
    { seed: 1 },
  );
});

it("finds a planted hub, the same each time", () => {
  const hits = hitsOf([0.1, 0.1, 0.15, 0.6, 0.65, 0.6, 0.1], 300, 1);
  const split = findHub(hits);
  expect(split).toMatchObject({ hub: [3, 4, 5], interface: [0, 1, 2, 6], hubFound: true, reason: null });
  expect(split.frequency).toEqual([0, 0, 0, 1, 1, 1, 0]);
  expect(split.gap.low).toBeLessThan(0.504);
  expect(split.gap.high).toBeGreaterThan(0.504);
  expect(split.gap.high - split.gap.low).toBeLessThan(0.13);
  expect(findHub(hits)).toEqual(split);
});

it("shows a layer between the clusters as unsure", () => {
  const hits = [10, 10, 50, 90, 90].map((found) => range(100).map((sentence) => Number(sentence < found)));
  expect(findHub(hits).frequency[2]).toBeGreaterThan(0.3);
  expect(findHub(hits).frequency[2]).toBeLessThan(0.7);
});

it("counts half hits as halves", () => {
  expect(findHub([0.5, 0.5, 0.5, 1, 1].map((hit) => new Array(400).fill(hit)))).toMatchObject({
    hub: [3, 4],
    gap: { value: 0.5 },
  });
});

it("allows for taking the best of many layers, and for the chance it is given", () => {
  const lucky = range(200).map((sentence) => Number(sentence < 5));
  const others = range(39).map(() => new Array(200).fill(0));
  expect(findHub([lucky, ...others]).reason).toBe(
    "the best layer finds 5 of 200 translations, which chance can explain",
  );
  expect(findHub([lucky, ...others], { chance: 1e-4 }).reason).not.toContain("chance");
});

it("gives an empty hub where all layers score the same", () => {
  expect(findHub([new Array(20).fill(1), new Array(20).fill(1)])).toEqual({
    hub: [],
    interface: [0, 1],
    hubFound: false,
    reason: "all layers score the same",
    gap: { value: 0, low: 0, high: 0 },
    frequency: [0, 0],
  });
  expect(findHub([[0], [1]]).hubFound).toBe(false);
  expect(() => findHub([[1], []])).toThrow(RangeError);
});

it.each([
  ["mismatched pairs", 1 / 60, 0],
  ["a flat curve whose neighbouring layers are alike", 0.4, 0.95],
])("seldom finds a hub in %s", (_, rate, memory) => {
  const found = range(200).filter((seed) => findHub(hitsOf(new Array(12).fill(rate), 60, seed + 1, memory)).hubFound);
  expect(found.length).toBeLessThanOrEqual(16);
});

it("gives a gap that lies well inside its interval, and covers zero, where hits are few", () => {
  const gaps = range(200).map((seed) => findHub(hitsOf(new Array(30).fill(0.08), 16, seed + 1)).gap);
  for (const { value, low, high } of gaps) expect(high - value).toBeGreaterThanOrEqual((value - low) / 2);
  expect(gaps.filter(({ low }) => low > 0).length).toBeLessThanOrEqual(10);
});

it("finds no hub whose gap may be zero", () => {
  const splits = range(60).map((seed) => findHub(hitsOf([0.2, 0.2, 0.2, 0.5, 0.5, 0.5], 16, seed + 1)));
  const found = splits.filter(({ hubFound }) => hubFound);
  expect(found.length).toBeGreaterThan(10);
  expect(found.filter(({ gap }) => gap.low <= 0)).toEqual([]);
});
