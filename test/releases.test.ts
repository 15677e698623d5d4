// What users stored with any release opens whole in this one.

import { cpSync, existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import {
  compare,
  drift,
  experiment,
  readExperimentFile,
  readRecipe,
  readResults,
  readStudyFile,
  repair,
  report,
  study,
  survey,
  train,
} from "../src/index.js";
import { BASE, expectClose, FINAL, FIXTURES, readJson } from "./fixtures.js";
import { scratchFolder } from "./scratch.js";
import { storedFiles } from "./study/studies.js";

function release(name) {
  const folder = join(FIXTURES, "releases", name);
  const copyOf = (part) => {
    const copy = scratchFolder();
    cpSync(join(folder, part), copy, { recursive: true });
    return copy;
  };
  return { folder, copyOf };
}

/** Those releases scored lines alone, from the start of a text. */
function expectOnlyLossChanged(scores, stored) {
  expect(Object.keys(scores)).toEqual(Object.keys(stored));
  const changed = Object.keys(stored).filter((id) => !isDeepStrictEqual(scores[id], stored[id]));
  expect(changed).toEqual(Object.keys(stored).filter((id) => id.startsWith("loss:")));
}

function labelsAdded(out, before) {
  const added = storedFiles(out).filter((file) => !before.includes(file));
  return new Set(added.map((file) => readJson(file).label.match(/: (\w+)/)[1]));
}

describe("the files of v1", () => {
  const { folder, copyOf } = release("v1");

  test("results give a report, a comparison and the layers for a selector", async () => {
    const out = copyOf("study");
    const stored = readJson(out, "results.json");
    expect(await readResults(out)).toMatchObject(stored);
    expect(Object.keys((await compare([out])).runs)).toEqual([stored.name]);
    expect(existsSync(await report(out))).toBe(true);
    const { layers } = await drift({ base: BASE, model: FINAL, only: "ffn@hub", study: out });
    expect(layers.filter(({ ffn }) => ffn !== null).map(({ layer }) => layer)).toEqual(stored.hub.hub);
  });

  test.each(["without-sinks", "mean"])(
    "a study with pooling %s measures only retrieval and loss again, and attribution",
    async (pooling) => {
      const out = copyOf("study");
      const before = storedFiles(out);
      const { results, reused } = await study(
        await readStudyFile(join(folder, "study.yaml"), { out, pooling, health: false }),
      );
      const added = storedFiles(out).filter((file) => !before.includes(file));
      const stored = readJson(folder, "study/results.json");
      const swaps = new Set(stored.checkpoints[0].swaps.flatMap(({ draws }) => draws.map(({ take }) => take)));
      // The base and the checkpoint lack the curve without sinks. Swaps are served only under the rule that made them.
      const retrievals = 2 + (pooling === "mean" ? 0 : swaps.size);
      expect(added.map((file) => readJson(file).label.split(": ")[1]).sort()).toEqual([
        ...["attribution (eng)", "attribution (gle)"],
        ...["eng", "gle"].flatMap((language) => new Array(2 + swaps.size).fill(`loss (${language})`)),
        ...new Array(retrievals).fill("retrieval"),
      ]);
      expect(reused).toBe(before.length - retrievals - 2 * (2 + swaps.size));
      expectOnlyLossChanged(results.base.scores, stored.base.scores);
    },
  );

  test("a hub that was never checked for sinks is not used in silence", async () => {
    const out = copyOf("study");
    const { notices } = await drift({ base: BASE, model: FINAL, only: "ffn@hub", study: out });
    expect(notices.join()).toContain("attention sinks");
    expect(readFileSync(await report(out), "utf8")).toContain("was not checked");
  });

  test("an experiment keeps its arm and what that cost", async () => {
    const { results } = await experiment(
      await readExperimentFile(join(folder, "experiment.yaml"), { out: copyOf("experiment"), health: false }),
    );
    expect(results.arms[0].cost).toEqual(readJson(folder, "experiment/arms/late/arm.json").cost);
  });

  test("an arm that was not begun reads its text as the others did, also after another halt", async () => {
    const settings = await readExperimentFile(join(folder, "experiment.yaml"), {
      out: copyOf("experiment"),
      health: false,
    });
    const arms = { late: "attention@5", again: "attention@5" };
    const fileOf = (arm, name) => readFileSync(join(settings.out, "arms", arm, name));
    await experiment({ ...settings, arms });
    expect(JSON.parse(fileOf("again", "run.json"))).toEqual(readJson(folder, "experiment/arms/late/run.json"));
    rmSync(join(settings.out, "arms/late"), { recursive: true });
    await experiment({ ...settings, arms });
    expect(fileOf("late", "run.json")).toEqual(fileOf("again", "run.json"));
  });
});

test.each([
  ["v1", "a stopped training run"],
  ["v1-arms", "a stopped LoRA run"],
])("of %s, %s goes on", async (name) => {
  const { folder, copyOf } = release(name);
  const recipe = await readRecipe(join(folder, "recipe.yaml"), { out: copyOf("run"), health: false });
  await expect(train({ ...recipe, separateLines: false })).rejects.toThrow("separateLines was on and is now off");
  const { resumedFrom, steps } = await train(recipe);
  expect(resumedFrom).toBe(2);
  expectClose(
    steps.map(({ loss }) => loss),
    readJson(folder, "unbroken-steps.json").map(({ loss }) => loss),
    1e-4,
  );
});

describe("the files of v1-repair", () => {
  const { folder, copyOf } = release("v1-repair");

  test("a study with a budget, attribution and translation opens, measures only loss again, and gains health", async () => {
    const out = copyOf("study");
    const before = storedFiles(out);
    const stored = readJson(out, "results.json");
    expect(await readResults(out)).toMatchObject(stored);
    expect(readFileSync(await report(out), "utf8")).toContain("chrF");
    const { results } = await study(await readStudyFile(join(folder, "study.yaml"), { out, health: false }));
    expect(labelsAdded(out, before)).toEqual(new Set(["loss", "attribution"]));
    expectOnlyLossChanged(results.base.scores, stored.base.scores);

    const { runs, notices } = await compare([out, copyOf("study")]);
    expect(notices.join()).toContain("separate lines");
    expect(Object.values(runs).map(({ gain }) => gain === null)).toEqual([false, true]);

    const unchecked = storedFiles(out);
    const checked = (await study(await readStudyFile(join(folder, "study.yaml"), { out, health: true }))).results;
    expect(checked.health.models.map(({ name }) => name)).toEqual(stored.checkpoints.map(({ name }) => name));
    expect(checked.checkpoints).toEqual(results.checkpoints);
    const added = storedFiles(out).filter((file) => !unchecked.includes(file));
    const labels = added.map((file) => readJson(file).label);
    // The base has no drift from itself in the store.
    const ofHealth = /: (health|copying|examples|stopping|continuations|.*own text.*)$|^base: drift$/;
    expect(labels.filter((label) => !ofHealth.test(label))).toEqual([]);
  });

  test("with separate lines, a repair takes no step again, and ends with the same blend", async () => {
    const out = copyOf("repair");
    const [before, stored] = [storedFiles(out), readJson(out, "repair.json")];
    const { take, languages } = await repair({
      ...parse(readFileSync(join(folder, "repair.yaml"), "utf8")),
      separateLines: true,
      health: false,
      out,
    });
    expect(storedFiles(out)).toEqual(before);
    expect({ take, languages }).toMatchObject({ take: stored.take, languages: stored.languages });
  });
});

test("a survey of v1-survey measures only loss again, and keeps its other scores", async () => {
  const { folder, copyOf } = release("v1-survey");
  const out = copyOf("survey");
  const [before, stored] = [storedFiles(out), readJson(out, "survey.json")];
  const { models, tasks } = await survey({ ...parse(readFileSync(join(folder, "survey.yaml"), "utf8")), out });
  expect(labelsAdded(out, before)).toEqual(new Set(["loss"]));
  const retrievalIn = (all) => Object.values(all).map(({ gle }) => gle.retrieval);
  expect([retrievalIn(models), tasks]).toEqual([retrievalIn(stored.models), stored.tasks]);
});

test("an experiment of v1-arms keeps its seeds, adapters and repair, and what they cost", async () => {
  const { folder, copyOf } = release("v1-arms");
  const out = copyOf("experiment");
  const repaired = join(out, "arms/repaired");
  const [before, { take }] = [[out, repaired].map((own) => storedFiles(own)), readJson(repaired, "repair.json")];
  const { results } = await experiment(
    await readExperimentFile(join(folder, "experiment.yaml"), { out, health: false }),
  );
  expect([out, repaired].map((own) => storedFiles(own))).toEqual(before);
  expect(readJson(repaired, "repair.json").take).toBe(take);

  const secondsOf = (run) => readJson(folder, "experiment/arms", run, "arm.json").cost.seconds;
  expect(results.arms.map(({ runs }) => runs.map(({ seed, cost }) => [seed, cost.seconds]))).toEqual([
    [
      [0, secondsOf("seeded")],
      [1, secondsOf("seeded.seed-1")],
    ],
    [[0, secondsOf("lora")]],
    [[0, secondsOf("lora") + secondsOf("repaired")]],
  ]);
});
