// What users stored with any release opens whole in this one.
import { cpSync, existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import {
  compare,
  drift,
  experiment,
  readExperimentFile,
  readRecipe,
  readResults,
  readStudyFile,
  report,
  study,
  train,
} from "../src/index.js";
import { BASE, expectClose, FINAL, FIXTURES, readJson } from "./fixtures.js";
import { scratchFolder } from "./scratch.js";

describe.each(readdirSync(join(FIXTURES, "releases")))("the files of %s", (version) => {
  const folder = join(FIXTURES, "releases", version);
  const copyOf = (name) => {
    const copy = scratchFolder();
    cpSync(join(folder, name), copy, { recursive: true });
    return copy;
  };

  test("results give a report, a comparison and the layers for a selector", async () => {
    const out = copyOf("study");
    const stored = readJson(out, "results.json");
    expect(await readResults(out)).toMatchObject(stored);
    expect(Object.keys((await compare([out])).runs)).toEqual([stored.name]);
    expect(existsSync(await report(out))).toBe(true);
    const { layers } = await drift({ base: BASE, model: FINAL, only: "ffn@hub", study: out });
    expect(layers.filter(({ ffn }) => ffn !== null).map(({ layer }) => layer)).toEqual(stored.hub.hub);
  });

  test("a study finds all its measurements", async () => {
    const { computed, reused } = await study(await readStudyFile(join(folder, "study.yaml"), { out: copyOf("study") }));
    expect([computed, reused > 0]).toEqual([0, true]);
  });

  test("an experiment keeps its arm and what that cost", async () => {
    const { results } = await experiment(
      await readExperimentFile(join(folder, "experiment.yaml"), { out: copyOf("experiment") }),
    );
    expect(results.arms[0].cost).toEqual(readJson(folder, "experiment/arms/late/arm.json").cost);
  });

  test("a stopped training run goes on", async () => {
    const { resumedFrom, steps } = await train(await readRecipe(join(folder, "recipe.yaml"), { out: copyOf("run") }));
    expect(resumedFrom).toBe(2);
    expectClose(
      steps.map(({ loss }) => loss),
      readJson(folder, "unbroken-steps.json").map(({ loss }) => loss),
      1e-4,
    );
  });
});
