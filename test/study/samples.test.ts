// Swaps on a cheaper sample, against the same study with --exact.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { study } from "../../src/index.js";
import { lossMeasurement } from "../../src/measure/loss.js";
import { openModel } from "../../src/model/model.js";
import { Measurer } from "../../src/store/measurer.js";
import { Store } from "../../src/store/store.js";
import { mean, range } from "../../src/support/lists.js";
import { silentReporter } from "../../src/support/reporter.js";
import { loadTask } from "../../src/tasks/load.js";
import { BASE, backend, FINAL, PARALLEL } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { runWith, tinyStudy } from "./studies.js";

const folder = scratchFolder();
const written = (name, lines) => {
  writeFileSync(join(folder, name), lines.join("\n"));
  return join(folder, name);
};
const parallel = PARALLEL.map((path, side) => {
  const words = readFileSync(path, "utf8").split(/\s+/);
  return written(
    `${["eng", "gle"][side]}.txt`,
    range(130).map((pair) => `${words[pair]} ${pair}`),
  );
});
const sums = written(
  "sums.jsonl",
  range(64).map((row) => JSON.stringify({ context: `${row}?`, choices: ["a", "i"], answer: row % 2 })),
);
const tasks = [{ task: `choices:${sums}`, name: "sums", shots: 1 }];
const settings = tinyStudy({ checkpoints: [runWith([8, 12])], parallel, pairs: undefined, tasks, tokens: 64 });
const { results, reportPath } = await study(settings);
const page = readFileSync(reportPath, "utf8");
const exact = (await study({ ...settings, exact: true, swapsAt: "final" })).results;
const [[earlier, final], exactFinal] = [results.checkpoints, exact.checkpoints[1]];

test("items share as many sets of shots as a set has items, unless their shots are fixed", async () => {
  const whole = await loadTask(`choices:${sums}`, { shots: 2, limit: 20 });
  const { items, shotSets } = await whole.cheaper(20);
  expect(items.map(({ row }) => row)).toEqual(whole.items.map(({ row }) => row));
  const shots = items.map(({ context, text }) => context.slice(0, -text.length));
  expect(shots.map((own) => shots.indexOf(own))).toEqual(shotSets.map((set) => shotSets.indexOf(set)));
  expect(shotSets.toSorted()).toEqual(range(20).map((place) => Math.floor(place / 5)));
  const fixed = await loadTask(`choices:${sums}`, { shots: 2, limit: 20, fixedShots: true });
  expect((await fixed.cheaper(20)).digest).toBe(fixed.digest);
});

test("the base, the checkpoints, and the final swaps' retrieval and loss score as they do exactly", () => {
  for (const { id } of exact.outcomes) {
    const scoresIn = ({ base, checkpoints }) => [base, ...checkpoints].map(({ scores }) => scores[id]);
    expect(scoresIn(results)).toEqual(scoresIn(exact));
    const ofSwaps = ({ swaps }) => swaps.map(({ scores }) => scores[id]);
    if (id !== "sums") expect(ofSwaps(final)).toEqual(ofSwaps(exactFinal));
  }
  expect([exact.trends, exactFinal.swaps[0].scores.sums.sampled]).toEqual([undefined, undefined]);
});

test("a swap's score is its checkpoint's, plus their difference under the same shots", () => {
  const [{ items }] = results.tasks;
  const accuracyOf = (model) => mean(items.map(({ answers }) => Number(answers[model].correct)));
  const likelihoodsOf = (model) => items.map(({ answers }) => answers[model].logLikelihoods);
  expect(likelihoodsOf("cpt-shared")).not.toEqual(likelihoodsOf("cpt"));
  for (const { variant, scores } of final.swaps.filter((swap) => swap.variant !== "random")) {
    const { value, change, sampled } = scores.sums;
    expect(change.value).toBeCloseTo(accuracyOf(variant) - accuracyOf("cpt-shared"), 12);
    expect(value).toBeCloseTo(accuracyOf("cpt") + change.value, 12);
    expect(sampled).toEqual({ n: 64, shotSets: 8 });
  }
  expect(earlier.swaps[0].scores.sums.sampled).toEqual({ n: 32, shotSets: 5 });
});

test("retrieval among fewer pairs is an outcome of its own, and the page says why figures differ", () => {
  expect(results.trends).toMatchObject([{ id: "retrieval:64-pairs", of: "retrieval", n: 64, chance: 1 / 64 }]);
  for (const { scores } of [results.base, earlier, final, ...earlier.swaps, ...final.swaps])
    expect(scores).toHaveProperty(["retrieval:64-pairs", "value"]);
  expect(earlier.swaps[0].scores.retrieval).toBeUndefined();
  for (const text of ["Retrieval is easier in this", "64 items that share 8 sets of shots", "checkpoint appears twice"])
    expect(page.includes(text), text).toBe(true);
});

test("a model that the store has not met is measured while it is hashed, and found again", async () => {
  const [store, loss] = [
    new Store(join(scratchFolder(), "store"), silentReporter),
    lossMeasurement(["Tá sé fuar inniu."]),
  ];
  const [base, model] = [await openModel(BASE), await openModel(FINAL)];
  const countsOf = async (models, afterwards = () => {}) => {
    const measurer = new Measurer(store, backend, silentReporter);
    await measurer.complete("", [{ subject: "", measurement: loss, models }]);
    afterwards();
    await measurer.flush();
    return measurer.counts;
  };
  await countsOf([base]);
  let release = () => {};
  const held = new Promise((resolve) => (release = resolve));
  const slow = [...model.tensors].map(([name, own]) => [name, { ...own, digest: () => held.then(() => own.digest()) }]);
  expect(await countsOf([{ ...model, tensors: new Map(slow) }, base], release)).toEqual({ computed: 1, reused: 1 });
  expect(await countsOf([model, base])).toEqual({ computed: 0, reused: 2 });
});
