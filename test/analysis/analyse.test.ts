import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { analyse } from "../../src/commands/study/analyse.js";
import { overlapOf } from "../../src/commands/study/neurons/plan.js";
import { findSpikes } from "../../src/commands/study/training/analysis.js";
import { accuracyMetric } from "../../src/stats/metrics.js";
import { mean, range, sum } from "../../src/support/lists.js";
import { syntheticRecords } from "./synthetic.js";

const SMALL = { layerCount: 6, hub: [2, 3], sentences: 100, items: 100, documents: 10 };

/** JSON turns NaN and Infinity into null, so results that survive it hold neither. */
function expectFinite(results) {
  const text = JSON.stringify(results, (key, value) => {
    if (typeof value === "number" && !Number.isFinite(value)) throw new Error(`${key} is ${value}`);
    if (value?.low > value?.value + 1e-12 || value?.high < value?.value - 1e-12)
      throw new Error(`${key} is outside its interval`);
    return value;
  });
  expect(text).not.toMatch(/NaN|Infinity|undefined|: null\./);
}

describe("a full study", () => {
  const study = syntheticRecords(SMALL);
  const results = analyse(study);
  const [measured, final] = [study.checkpoints.at(-1), results.checkpoints.at(-1)];
  const accuracyOf = ({ tasks }) => mean(tasks.topics.items.map((item) => Number(item.predicted === item.gold)));

  it("gives the same results again, and leaves its input alone", () => {
    expect(analyse(study)).toEqual(results);
    expect(study).toEqual(syntheticRecords(SMALL));
  });

  it("lists the outcomes with their baselines", () => {
    expect(results.outcomes.map(({ id, n, chance, majority }) => [id, n, chance, majority])).toEqual([
      ["retrieval", 50, 0.01, null],
      ["topics", 100, 0.25, 0.25],
      ["questions", 100, null, null],
      ["loss:gle", 10, null, null],
      ["loss:eng", 10, null, null],
    ]);
  });

  it("judges retrieval on the test sentences alone", () => {
    const { hits } = measured.retrieval.gle;
    const expected = mean(hits.flatMap((layer) => layer.filter((_, sentence) => sentence % 2 === 1)));
    expect(final.scores.retrieval.value).toBeCloseTo(expected, 12);
    expect(final.scores.retrieval.value).not.toBeCloseTo(mean(final.retrieval.accuracy), 4);
  });

  it("weighs documents by their bytes", () => {
    const { nats, bytes } = study.base.loss.gle;
    expect(results.base.scores["loss:gle"].value).toBeCloseTo(sum(nats) / sum(bytes) / Math.LN2, 12);
  });

  it("scores the random swap by the mean of its draws, against the checkpoint and the base", () => {
    const swapped = mean(measured.swaps.filter(({ kind }) => kind === "random").map(accuracyOf));
    const [base, cpt] = [accuracyOf(study.base), accuracyOf(measured)];
    const { draws, scores } = final.swaps.find(({ variant }) => variant === "random");
    expect(draws).toHaveLength(5);
    expect(scores.topics.change.value).toBeCloseTo(swapped - cpt, 12);
    expect(scores.topics.relativeChange).toBeCloseTo(swapped / cpt - 1, 12);
    expect(scores.topics.gainRetained.value).toBeCloseTo((swapped - base) / (cpt - base), 12);
    expect(scores["loss:eng"].gainRetained).toBeNull();
  });

  it("ranks the hub among the windows, with a p only from 19 rivals", () => {
    expect(results.hubRank["loss:gle"]).toEqual({ rank: 1, of: 5, p: null });
    const deep = analyse(syntheticRecords({ ...SMALL, layerCount: 21, steps: [10], sentences: 300 }));
    expect(deep.hubRank["loss:gle"]).toEqual({ rank: 1, of: 20, p: 0.05 });
  });

  it("splits the change in activation into parts that add up", () => {
    const { total, fromInput, fromGate } = results.neurons.routing;
    expect(fromInput.value + fromGate.value).toBeCloseTo(total.value, 12);
    expect(fromGate.value).toBeCloseTo(0.05, 1);
    expect(results.neurons.silencing.gle.difference.low).toBeGreaterThan(0.3);
  });

  it("gives confusion matrices and the gaps of single items", () => {
    const [topics, questions] = results.tasks;
    expect(sum(topics.confusion.counts.cpt.map((row, label) => row[label])) / 100).toBe(final.scores.topics.value);
    expect(topics.confusion.counts.base.map((row) => sum(row))).toEqual([25, 25, 25, 25]);
    expect(topics.items[0].answers.hub.gap).toBe(topics.items[0].answers.hub.correct ? 0.75 : 0.25);
    expect(Object.keys(topics.items[0].answers)).not.toContain("window");
    expect(questions).toMatchObject({ confusion: null, kind: "generation" });
  });

  it("counts the picks that the score counts, where that is normalised by length", () => {
    const own = structuredClone(study);
    for (const { tasks } of [own.base, ...own.checkpoints.flatMap((each) => [each, ...each.swaps])]) {
      if (!tasks.topics) continue;
      for (const item of tasks.topics.items) item.predictedNormalized = 0;
      tasks.topics.metrics = [
        accuracyMetric(
          "acc_norm",
          tasks.topics.items.map(({ gold }) => gold === 0),
        ),
      ];
    }
    const { tasks, checkpoints } = analyse(own);
    expect(checkpoints.at(-1).scores.topics).toMatchObject({ value: 0.25, mostPredictedShare: 1, macroF1: 0.1 });
    expect(tasks[0].confusion.counts.cpt).toEqual(range(4).map(() => [25, 0, 0, 0]));
  });

  it("correlates drift with every outcome, and with activation", () => {
    expect(results.correlations).toHaveLength(2 * 5 + 2);
    const loss = results.correlations.find(({ x, y }) => x === "hub_drift" && y === "loss:gle");
    expect(loss.n).toBe(4);
    expect(Math.max(loss.r, loss.rLogStep)).toBeLessThan(-0.95);
    expect(results.correlations.at(-2)).toMatchObject({ table: 5, x: "attention_drift", y: "lsn_activation" });
  });
});

it("gives the overlap of two halves' neurons by Jaccard's rule", () => {
  const inLayer = (layer, ...units) => units.map((unit) => [layer, unit]);
  expect(overlapOf(inLayer(0, 1, 2, 3), [...inLayer(0, 2, 3), ...inLayer(1, 1, 2)])).toBe(2 / 5);
  expect([overlapOf(inLayer(0, 1), []), overlapOf([], [])]).toEqual([0, null]);
});

it("gives no verdict on a checkpoint that equals its base", () => {
  const study = syntheticRecords({ ...SMALL, steps: [10], gain: 0, noise: 0, drift: () => 0 });
  const { drift } = study.checkpoints[0];
  for (const part of [drift.embeddings, ...Object.values(drift.tensors)])
    Object.assign(part, { meanAbs: 0, relative: 0 });
  const results = analyse(study);
  expectFinite(results);
  expect(results).toMatchObject({ verdicts: [], recommendation: null });
  expect(results.checkpoints[0].flags.map(({ kind }) => kind)).toEqual(["unchanged"]);
  expect(results.checkpoints[0].swaps[0].scores["loss:gle"]).toMatchObject({ relativeChange: 0, gainRetained: null });
});

it("flags a collapse, a spike, a duplicate and a jump, each where it is", () => {
  const study = syntheticRecords({ ...SMALL, controls: "basic", steps: [100, 200, 300, 400, 500] });
  const [first, second, third, , fifth] = study.checkpoints;
  second.retrieval.gle.hits = range(6).map(() => new Array(100).fill(0));
  study.trainingLog.find(({ step }) => step === 180).gradientNorm = 2.7;
  third.weightsDigest = first.weightsDigest;
  for (const row of fifth.drift.matrices) row.relative *= 10;
  const { checkpoints, training } = analyse(study);
  expect(checkpoints.map(({ flags }) => flags.map(({ kind }) => kind))).toEqual([
    [],
    ["retrieval-collapse", "gradient-spike"],
    ["duplicate"],
    [],
    ["drift-jump"],
  ]);
  expect(checkpoints[1].flags[0].text).toContain("an offset between the languages");
  expect(training.spikes).toContain(180);
});

it("finds spikes within 50 steps, also in sparse logs and logs with gaps", () => {
  const spikes = (entries) =>
    findSpikes(entries.map(([step, gradientNorm]) => ({ step, gradientNorm }))).map(({ step }) => step);
  expect(
    spikes([
      [10, 1],
      [20, 5],
      [30, 1],
      [70, 4],
      [80, null],
      [90, 1],
      [121, 3],
      [130, 1],
    ]),
  ).toEqual([20, 121]);
  expect(
    spikes([
      [100, 1],
      [200, 2],
      [300, 9],
      [400, 2],
    ]),
  ).toEqual([300]);
  expect(
    spikes([
      [1, 2],
      [2, 2],
    ]),
  ).toEqual([]);
  expect(spikes([[1, 2]])).toEqual([]);
});

it("takes any task name but that of another outcome", () => {
  const named = (name) => analyse(syntheticRecords({ ...SMALL, steps: [10], tasks: [name] }));
  expect(Object.keys(named("constructor").base.scores)).toContain("constructor");
  expect(() => named("retrieval")).toThrow('Two outcomes are named "retrieval"');
});

it("stays finite on tiny studies with anything missing", () => {
  const kinds = ["hub", "random", "attention", "ffn", "interface", "ffn-interface", "window", "embeddings"];
  const options = fc.record({
    seed: fc.nat(1000),
    layerCount: fc.integer({ min: 2, max: 4 }),
    hub: fc.constant([1]),
    steps: fc.constantFrom([0.5], [1, 2, 3, 4]),
    controls: fc.constantFrom("basic", "full"),
    margin: fc.constantFrom(0, 0.05),
    sentences: fc.constantFrom(2, 3, 40),
    items: fc.nat(3),
    documents: fc.nat(3),
    windows: fc.nat(2),
    tasks: fc.subarray(["topics", "questions"]),
    targetNeurons: fc.nat(2),
    gain: fc.constantFrom(0, 1),
    noise: fc.constantFrom(0, 0.2),
    atChance: fc.boolean(),
  });
  fc.assert(
    fc.property(options, fc.subarray(kinds), (chosen, missing) => {
      const study = syntheticRecords(chosen);
      for (const each of study.checkpoints) each.swaps = each.swaps.filter(({ kind }) => !missing.includes(kind));
      expectFinite(analyse(study));
    }),
    { seed: 1, numRuns: 80 },
  );
});
