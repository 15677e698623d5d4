import { expect, test } from "vitest";
import { changeOverSeeds, repeatsOf, unseeded } from "../../src/commands/experiment/scores.js";
import { meanSample } from "../../src/stats/intervals.js";
import { randomFor } from "../../src/support/random.js";

const measured = (values) => ({ sample: meanSample(values), details: {} });
/** Runs whose items all score the same, so that only the seeds spread. */
const flat = (bySeed) => repeatsOf(Object.entries(bySeed).map(([seed, value]) => [+seed, measured([value, value])]));

test("where the items agree, the interval is Student's over the seeds", () => {
  // scipy.stats.t.interval(0.95, 2, loc=3, scale=sem([1, 2, 6]))
  const { value, low, high } = changeOverSeeds(flat({ 0: 1, 1: 2, 2: 6 }), unseeded(measured([0, 0])));
  expect([value, low, high].map((own) => own.toFixed(3))).toEqual(["3.000", "-3.572", "9.572"]);
});

test("what a seed does to both arms drops out, but only where they share their seeds", () => {
  const first = flat({ 0: 1, 1: 5 });
  expect(changeOverSeeds(flat({ 0: 2, 1: 6 }), first)).toEqual({ value: 1, low: 1, high: 1 });
  expect(changeOverSeeds(flat({ 2: 2, 3: 6 }), first).low).toBeLessThan(-25);
});

test.each([0.05, 0.3, 2])("with two seeds that spread by %s, equal arms seldom seem to differ", (spread) => {
  const random = randomFor("seeds");
  const normal = () => Math.sqrt(-2 * Math.log(1 - random.uniform())) * Math.cos(2 * Math.PI * random.uniform());
  const armOf = () => {
    const items = Array.from({ length: 20 }, normal);
    const runs = [0, 1].map((seed) => [seed, spread * normal()]);
    return repeatsOf(runs.map(([seed, luck]) => [seed, measured(items.map((item) => item + luck))]));
  };
  const changes = Array.from({ length: 1000 }, () => changeOverSeeds(armOf(), armOf()));
  expect(changes.filter(({ low, high }) => low > 0 || high < 0).length).toBeLessThan(65);
});
