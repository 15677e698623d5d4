import { describe, expect, it } from "vitest";
import { analyse } from "../../src/commands/study/analyse.js";
import { mean } from "../../src/support/lists.js";
import { syntheticRecords } from "./synthetic.js";

function verdictsOf(options, change = () => {}) {
  const study = syntheticRecords({ steps: [100], ...options });
  change(study);
  return Object.fromEntries(analyse(study).verdicts.map((verdict) => [verdict.claim, verdict]));
}

function expectVerdict(found, verdict, words = "") {
  expect(found.verdict).toBe(verdict);
  expect(found.explanation).toContain(words);
}

it("supports all seven claims where the paper's story is planted", () => {
  const verdicts = Object.values(verdictsOf({}));
  expect(verdicts.map(({ verdict }) => verdict)).toEqual(new Array(7).fill("supported"));
  for (const { effect } of verdicts) expect(effect.low < effect.value && effect.value < effect.high).toBe(true);
});

it("contradicts six where the opposite is planted", () => {
  const verdicts = verdictsOf({
    lost: ({ part, layers }, hub) => (part === "ffn" ? 0.6 : 0.05) + (layers.join() === hub.join() ? 0.35 : 0),
    drift: (component) => (component === "ffn" ? 1.5 : 1),
    routing: { input: 0.4, gate: 0.05, attention: 0.1, ffn: 0.3 },
  });
  expect(Object.values(verdicts).map(({ verdict }) => verdict)).toEqual([
    "supported",
    ...new Array(6).fill("contradicted"),
  ]);
});

it("asks for the full controls where a claim needs them", () => {
  const verdicts = verdictsOf({ controls: "basic" });
  for (const claim of ["hub-beats-depth-matched", "attention-routes-neurons", "attention-swap-hurts-more"]) {
    expectVerdict(verdicts[claim], "inconclusive", "--controls full");
  }
  expectVerdict(verdicts["hub-beats-random"], "supported");
});

describe("the hub", () => {
  it("is not called semantic where it holds the first layer", () => {
    expectVerdict(verdictsOf({ hub: [0, 1] })["hub-exists"], "inconclusive", "shared names and numbers");
  });

  it("supports nothing when none was found", () => {
    const verdicts = verdictsOf({ atChance: true });
    expectVerdict(verdicts["hub-exists"], "inconclusive", "too few translations");
    for (const claim of ["hub-survives-swap", "hub-beats-random", "hub-beats-depth-matched"]) {
      expectVerdict(verdicts[claim], "inconclusive", "No hub was found");
    }
  });

  it("is ruled out only by many sentences on a flat curve that had room to rise", () => {
    expectVerdict(verdictsOf({ flat: true, sentences: 20_000, controls: "basic" })["hub-exists"], "contradicted");
    expectVerdict(verdictsOf({ flat: true, sentences: 10 })["hub-exists"], "inconclusive", "More sentence pairs");
  });

  it("does not survive when it harms another language that was learned", () => {
    const verdicts = verdictsOf({}, (study) => {
      for (const { kind, loss } of [study.checkpoints[0], ...study.checkpoints[0].swaps]) {
        loss.tha = kind === "hub" ? study.base.loss.gle : loss.gle;
      }
      study.base.loss.tha = study.base.loss.gle;
    });
    expectVerdict(verdicts["hub-survives-swap"], "contradicted", "margin on Thai loss");
  });

  it("does not survive where there was nothing to lose", () => {
    expectVerdict(verdictsOf({ gain: 0 })["hub-survives-swap"], "inconclusive", "nothing to lose");
    const allOfASmallGain = { gain: 0.02, lost: () => 1 };
    expectVerdict(verdictsOf(allOfASmallGain)["hub-survives-swap"], "inconclusive", "nothing to lose");
  });

  it("does not survive on too few items, even if they all agree", () => {
    expectVerdict(verdictsOf({ items: 40, noise: 0 })["hub-survives-swap"], "inconclusive", "cannot be ruled out");
  });

  it("does not survive when one task is harmed and the rest are not", () => {
    const verdicts = verdictsOf({}, (study) => {
      study.checkpoints[0].swaps[0].tasks.topics = study.base.tasks.topics;
    });
    expectVerdict(verdicts["hub-survives-swap"], "contradicted", "margin on topics.");
    expectVerdict(verdicts["hub-beats-random"], "inconclusive", "but more harm on topics");
  });

  it("is not judged on a task where the checkpoint is at chance", () => {
    const verdicts = verdictsOf({}, (study) => {
      const guessed = syntheticRecords({ steps: [100], controls: "basic", atChance: true }).base.tasks.topics;
      for (const model of [study.checkpoints[0], study.checkpoints[0].swaps[0]]) model.tasks.topics = guessed;
      for (const item of study.base.tasks.topics.items) item.predicted = (item.gold + 1) % 4;
    });
    expectVerdict(verdicts["hub-survives-swap"], "supported", "gained more: retrieval, questions and Irish loss.");
  });

  it("gets no credit for lying late", () => {
    const lost = ({ layers }) => 1 - mean([0, ...layers]) / 8;
    expectVerdict(verdictsOf({ lost })["hub-beats-depth-matched"], "contradicted", "layers 8-11");
    expectVerdict(verdictsOf({ lost, hub: [8, 9, 10, 11] })["hub-beats-depth-matched"], "inconclusive", "as deep");
  });

  it("is not said to beat one random draw", () => {
    const verdicts = verdictsOf({}, (study) => study.checkpoints[0].swaps.splice(1, 4));
    expectVerdict(verdicts["hub-beats-random"], "inconclusive", "One random draw");
  });
});

describe("attention", () => {
  it("wins nothing when FFN was frozen", () => {
    const adapter = verdictsOf({}, (study) => Object.assign(study, { adapterComponents: ["attention"] }));
    const frozen = verdictsOf({ drift: (component) => Number(component === "attention") });
    for (const claim of ["attention-drifts-more", "attention-routes-neurons", "attention-swap-hurts-more"]) {
      for (const verdicts of [adapter, frozen]) expectVerdict(verdicts[claim], "inconclusive", "by construction");
    }
  });

  it("does not drift more if that depends on the way, or on rounding", () => {
    const oneFfnMatrix = (component, _, matrix) => (component === "attention" ? 1.6 : matrix === "up_proj" ? 2.2 : 0.5);
    expectVerdict(verdictsOf({ drift: oneFfnMatrix })["attention-drifts-more"], "inconclusive", 'fails for "maximum"');
    const rounded = verdictsOf({}, (study) => Object.assign(study.checkpoints[0].drift, { roundingDrift: 0.002 }));
    expectVerdict(rounded["attention-drifts-more"], "inconclusive", "coarser type");
  });

  it.each([
    ["agree on only 4.3%", ({ neurons }) => Object.assign(neurons.halvesOverlap, { gle: 0.043 })],
    [
      "silencing them does not",
      ({ neuronTests: { silencing } }) => Object.assign(silencing, { neurons: silencing.random[0] }),
    ],
    ["no loss was measured", ({ neuronTests }) => Object.assign(neuronTests, { silencing: null })],
  ])("routing is not judged on neurons in doubt: %s", (words, change) => {
    const verdicts = verdictsOf({}, change);
    expectVerdict(verdicts["attention-routes-neurons"], "inconclusive", words);
  });

  it.each([
    ["contradicted", "minus the gate's", { input: 0.1, gate: 0.4, attention: 0.08, ffn: 0.01 }],
    ["inconclusive", "nothing to explain", { input: 0, gate: 0, attention: 0.3, ffn: 0 }],
    ["supported", "by -0.4", { input: -0.4, gate: -0.05, attention: -0.3, ffn: -0.1 }],
  ])("routing is %s: %s", (verdict, words, routing) => {
    expectVerdict(verdictsOf({ routing })["attention-routes-neurons"], verdict, words);
  });
});
