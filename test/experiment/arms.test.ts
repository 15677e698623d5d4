import { readFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "csv-parse/sync";
import { expect, test } from "vitest";
import { planArms, readSharedRecipe } from "../../src/commands/experiment/arms.js";
import { experimentSchema } from "../../src/commands/experiment/settings.js";
import { readTexts } from "../../src/commands/repair/languages.js";
import { experiment, readRecipe, train } from "../../src/index.js";
import { openModel, weightsDigest } from "../../src/model/model.js";
import { Problems } from "../../src/support/errors.js";
import { sum } from "../../src/support/lists.js";
import { silentReporter } from "../../src/support/reporter.js";
import { recipeSchema } from "../../src/train/recipe.js";
import { readJson, TEXT } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { repairOf, settingsWith } from "./experiments.js";

const REPLAY = { text: TEXT, mix: { gle: 3, eng: 1 }, lr: 5e-3 };
const arms = { full: "all", replay: REPLAY, repaired: { ...repairOf("full"), seeds: [0] } };
const settings = settingsWith({ arms, pairs: 8 }, { steps: 16, saveEvery: 16, lr: 1e-2 });
const { results: once } = await experiment(settings);
const { results, reportPath } = await experiment({ ...settings, arms: { ...arms, full: { seeds: [0, 1] } } });
const [full, replay, repaired] = results.arms;

async function digestAlone(changes) {
  const { checkpoints } = await train(await readRecipe(settings.recipe, { out: scratchFolder(), ...changes }));
  return weightsDigest(await openModel(checkpoints[0].directory));
}

test("an arm with keys or a seed of its own is the run that train gives with them", async () => {
  expect(replay.weightsDigest).toBe(await digestAlone(REPLAY));
  expect(full.runs[1].weightsDigest).toBe(await digestAlone({ seed: 1 }));
  expect(full.runs[1].weightsDigest).not.toBe(full.runs[0].weightsDigest);
});

test("gain and forgetting are the training log's changes, and replay forgets less", () => {
  for (const { gain, forgetting, heldOut } of [full, replay]) {
    const [before, after] = heldOut.map(({ bitsPerByte }) => bitsPerByte);
    expect([Object.keys(gain), Object.keys(forgetting)]).toEqual([["gle"], ["eng"]]);
    expect(gain.gle.value).toBeCloseTo(before.gle - after.gle, 4);
    expect(forgetting.eng.value).toBeCloseTo(after.eng - before.eng, 4);
  }
  expect(replay.forgetting.eng.high).toBeLessThan(once.arms[0].forgetting.eng.low);
});

test("a repaired arm scores the repair's model, on text that it never saw, and costs the training too", async () => {
  const folder = join(settings.out, "arms/repaired");
  const [source] = once.arms;
  expect(repaired).toMatchObject({ repairOf: "full", checkpoint: join("arms/repaired/model"), trainingLoss: null });
  expect(repaired.forgetting.eng.value).toBeLessThan(source.forgetting.eng.value);
  const passagesIn = ({ languages }) => sum(Object.values(languages.eng.documents));
  const { repair: given } = arms.repaired;
  const open = await readTexts({ ...given, model: "", seed: 0 }, silentReporter);
  const inRepair = passagesIn(readJson(settings.out, "arms/repaired/repair.json"));
  expect(inRepair).toBeLessThan(sum([open[1].fit, open[1].choice, open[1].heldOut].map(({ length }) => length)) - 3);
  for (const key of ["seconds", "processorSeconds"]) {
    expect(repaired.cost[key]).toBeCloseTo(source.cost[key] + readJson(folder, "arm.json").cost[key], 9);
  }
});

test("a seed that is added later leaves the earlier runs alone, and widens its arm's intervals", () => {
  expect(results.arms.map(({ runs }) => runs[0])).toEqual(once.arms.map(({ runs }) => runs[0]));
  expect(results.arms.map(({ coversSeeds }) => coversSeeds)).toEqual([true, false, false]);
  const [first, second] = full.runs.map(({ gains }) => -gains["loss:gle"].value);
  const { value, high } = full.gain.gle;
  expect(value).toBeCloseTo((first + second) / 2, 9);
  // Student's multiple for one degree of freedom, times the standard error of a mean of two.
  expect(high - value).toBeGreaterThan((12.706 * Math.abs(first - second)) / 2);
  expect(results.findings.at(-1)).toMatch(/cover the seed only for “full”/);
  expect(results.armPairs.map(({ coversSeeds }) => coversSeeds)).toEqual([false, false, false]);
});

test("the page opens with its choice, and says against what an arm is better", () => {
  const page = readFileSync(reportPath, "utf8");
  expect(/<h2[^>]*>(.*?)<\/h2>/.exec(page)[1]).toContain("Gain against forgetting");
  expect(page.replace(/"data:[^"]*"/g, "")).not.toMatch(/NaN|undefined/);
  const summary = readFileSync(join(settings.out, "tables/summary.csv"), "utf8");
  expect(summary).toMatch(
    /Irish loss,Irish gain.*English loss,English forgetting.*\nfull,2,.*\nreplay,1,.*\nrepaired,1,/s,
  );
  expect(page).toContain(`<p class="answer">Train as “${results.choice}”`);
  const [, ofReplay] = parse(readFileSync(join(settings.out, "tables/scores-loss-eng.csv")), { columns: true }).slice(
    1,
  );
  expect(ofReplay).toMatchObject({ Model: "replay", "Against the base": "worse", "Against “full”": "better" });
});

test("an arm takes every key of a recipe but those of its file, its folder and the final check", () => {
  const armKeys = Object.keys(experimentSchema.shape.arms.valueType.options[1].shape);
  expect(Object.keys(recipeSchema.shape).filter((key) => !armKeys.includes(key))).toEqual([
    "formatVersion",
    "health",
    "out",
  ]);
});

test("an arm's key replaces its alternative, null restores a default, and its own rate or seed is not repeated", async () => {
  const own = { plain: "ffn", own: { tokens: "1k", warmup: null, lr: 0.5, seed: 9, mix: { gle: 1 } } };
  const given = experimentSchema.parse(
    settingsWith({ arms: own, seeds: [0, 4], rates: [0.1, 0.2] }, { text: TEXT, warmup: 0.7 }),
  );
  const context = { settings: given, shared: await readSharedRecipe(given), reporter: silentReporter };
  const planned = (await planArms(context, new Problems("experiment"))).map(({ rates, runs }) => {
    const { steps, languages, settings: recipe } = runs[0].plan;
    return [rates, runs.map(({ title }) => title), steps, recipe.warmup, languages.map(({ name }) => name)];
  });
  expect(planned).toEqual([
    [[0.1, 0.2], ["plain", "plain.seed-4"], 8, 0.7, ["eng", "gle"]],
    [undefined, ["own.seed-9"], 16, recipeSchema.shape.warmup.parse(undefined), ["gle"]],
  ]);
});

test("a run with nothing to repair stands in for its repair, with a notice", async () => {
  const idle = settingsWith({ arms: { full: "all", repaired: repairOf("full") }, pairs: 4 }, { steps: 1, lr: 1e-12 });
  const { arms: both, notices } = (await experiment(idle)).results;
  expect(both[1].checkpoint).toBe(both[0].checkpoint);
  expect(notices).toContain("repaired is therefore full as it was trained.");
});
