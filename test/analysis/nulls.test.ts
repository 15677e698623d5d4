// Runs in which the listed claims are false, or only just. Everything else about them is as in a good run.
import { expect, it } from "vitest";
import { ANALYSES } from "../../src/commands/study/analyse.js";
import { evidenceOf, verdictsBy } from "../../src/commands/study/analysis.js";
import { scorersOf } from "../../src/scoring/outcomes.js";
import { range } from "../../src/support/lists.js";
import { Random } from "../../src/support/random.js";
import { syntheticRecords } from "./synthetic.js";

const SMALL = { layerCount: 6, hub: [2, 3], steps: [10], sentences: 100, items: 100, documents: 20, tasks: ["topics"] };
const REAL_HUB = syntheticRecords(SMALL).hub;
const HUB_SWAP_CLAIMS = ["hub-survives-swap", "hub-beats-random", "hub-beats-depth-matched"];

const NULLS = {
  "every swap harms one outcome by exactly the margin, and attention equals FFN": {
    claims: [
      ...HUB_SWAP_CLAIMS.slice(1),
      "attention-drifts-more",
      "attention-routes-neurons",
      "attention-swap-hurts-more",
      "hub-survives-swap",
    ],
    options: (random) => ({
      margin: 0.2,
      harm: () => 0.2,
      harmed: [["retrieval", "tasks", "loss"][random.below(3)]],
      noise: 0.1,
      drift: () => 1,
      routing: { input: 0.4, gate: 0.05, attention: 0.2, ffn: 0.2 },
    }),
  },
  // 0.55 is the hardest share for the rule on five draws.
  "the hub swap equals the average of ruinous and harmless random swaps, and the gate equals the input": {
    claims: ["hub-beats-random", "attention-routes-neurons"],
    options: (random) => ({
      lost: ({ kind }) => (kind === "random" ? Number(random.uniform() < 0.55) : 0.55),
      routing: { input: 0.2, gate: 0.2, attention: 0.2, ffn: 0 },
    }),
  },
  "all layers retrieve equally well": {
    claims: ["hub-exists", ...HUB_SWAP_CLAIMS],
    options: () => ({ flat: true, split: null }),
  },
  "training gained nothing": {
    claims: [...HUB_SWAP_CLAIMS, "attention-swap-hurts-more"],
    options: () => ({ gain: 0, margin: 0.01 }),
  },
};

/** By claim: in how many of 200 seeded runs it was supported. */
function timesSupported({ claims, options }) {
  const all = Object.assign({}, ...ANALYSES.map(({ judges }) => judges));
  const judges = Object.fromEntries(claims.map((claim) => [claim, all[claim]]));
  const supported = range(200).flatMap((seed) => {
    const study = syntheticRecords({ ...SMALL, seed, split: REAL_HUB, ...options(new Random(seed + 1000)) });
    const verdicts = verdictsBy(judges, evidenceOf(study, scorersOf(study), study.checkpoints[0]));
    expect(verdicts).toHaveLength(claims.length);
    return verdicts.filter(({ verdict }) => verdict === "supported").map(({ claim }) => claim);
  });
  return Object.fromEntries(claims.map((claim) => [claim, supported.filter((each) => each === claim).length]));
}

// A true rate of 5% gives more than 16 in 200 about once in 40 tries.
it.each(Object.entries(NULLS))("seldom supports a claim when %s", (_, scenario) => {
  for (const [claim, times] of Object.entries(timesSupported(scenario))) expect(times, claim).toBeLessThanOrEqual(16);
});
