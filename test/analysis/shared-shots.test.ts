// Runs with one task of SIB-200's size, in which every swap harms it by exactly the margin, so that no claim is true.
//
// The luck of the shots is as large as in SmolLM2-135M, after 60 steps on Basque, on 40 English items under each of 10 sets
// of shots. There a set moved the accuracy by 8 to 13 points (one standard deviation), and a difference between two
// models by 7 to 10.
import { expect, test } from "vitest";
import { evidenceOf, verdictsBy } from "../../src/commands/study/analysis.js";
import { SWAP_JUDGES } from "../../src/commands/study/swaps/claims.js";
import { scorersOf } from "../../src/scoring/outcomes.js";
import { range } from "../../src/support/lists.js";
import { Random } from "../../src/support/random.js";
import { syntheticRecords } from "./synthetic.js";

const [RUNS, ITEMS, SETS, MARGIN] = [600, 204, 14, 0.05];
const SPREAD = { ofItem: 0.15, ofSet: 0.08, ofSetInOneModel: 0.07 };
const FRAME = syntheticRecords({
  layerCount: 6,
  hub: [2, 3],
  steps: [10],
  sentences: 100,
  items: 4,
  tasks: ["topics"],
});
const SWAPS = FRAME.checkpoints[0].swaps.filter(({ kind }) => /^(hub|random|attention|ffn-interface)$/.test(kind));
const NOTHING = { retrieval: {}, loss: {}, tasks: {} };
const SHARED = range(ITEMS).map((item) => item % SETS);

/** The claims that a run supports: allowing for the sets, and taking the items as independent. */
function supportedIn(seed, rateOf) {
  const random = new Random(seed);
  const spread = (count, size) => range(count).map(() => size * random.normal());
  const ease = spread(ITEMS, SPREAD.ofItem);
  const under = (sets) => {
    const [ofSets, luck] = [spread(sets.length, SPREAD.ofSet), sets.map(() => random.uniform())];
    return (rate) => {
      const own = spread(Math.max(...sets) + 1, SPREAD.ofSetInOneModel);
      const items = sets.map((set, item) => {
        const drawn = random.uniform() < 0.15 ? random.uniform() : luck[item];
        return { generated: "", correct: drawn < rate + ease[item] + ofSets[set] + own[set] };
      });
      return { ...NOTHING, tasks: { topics: { kind: "generation", items } } };
    };
  };
  const [ownShots, sharedShots] = [under(range(ITEMS)), under(SHARED)];
  const study = { ...FRAME, margin: MARGIN, base: { ...FRAME.base, ...ownShots(0.3) } };
  const swaps = SWAPS.map((swap) => ({ ...swap, ...NOTHING, sampled: sharedShots(rateOf(swap.kind)) }));
  // The sweeps of full controls have no tasks.
  swaps.push({ ...SWAPS[0], ...NOTHING, kind: "boundary" });
  const final = { ...FRAME.checkpoints[0], ...ownShots(0.6), sampled: sharedShots(0.6), swaps };
  return [{ topics: SHARED }, {}].map((shotSets) =>
    verdictsBy(SWAP_JUDGES, evidenceOf(study, scorersOf(study), { ...final, shotSets })).flatMap(
      ({ claim, verdict }) => (verdict === "supported" ? claim : []),
    ),
  );
}

test("with shared shots, a false claim is supported in 5% of runs at most", () => {
  const runs = range(RUNS).map((seed) => supportedIn(seed, () => 0.6 * (1 - MARGIN)));
  const ratesOf = (way) =>
    ["hub-survives-swap", "hub-beats-random", "attention-swap-hurts-more"].map(
      (claim) => runs.filter((run) => run[way].includes(claim)).length / RUNS,
    );
  expect(Math.max(...ratesOf(0))).toBeLessThanOrEqual(0.05);
  expect(Math.max(...ratesOf(1))).toBeGreaterThan(0.05);
});

test("a true one still is", () => {
  const runs = range(20).map((seed) => supportedIn(seed, (kind) => (/random|attention/.test(kind) ? 0.4 : 0.6))[0]);
  for (const claim of ["hub-beats-random", "attention-swap-hurts-more"])
    expect(runs.filter((run) => run.includes(claim)).length, claim).toBeGreaterThanOrEqual(18);
});
