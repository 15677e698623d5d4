// An outcome of a kind that the study has never heard of reaches its results, findings, page, tables and comparison.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { analyse } from "../../src/commands/study/analyse.js";
import { compare, report } from "../../src/index.js";
import { KINDS } from "../../src/scoring/outcomes.js";
import { meanSample } from "../../src/stats/intervals.js";
import { range } from "../../src/support/lists.js";
import { scratchFolder } from "../scratch.js";
import { smallRecords } from "./studies.js";

const stutter = {
  kinds: ["stutter"],
  scorer: (id) => ({
    outcome: { id, kind: "stutter", label: "Stutter", n: 20, chance: null, majority: null },
    measure: (counts) => ({ sample: meanSample(counts) }),
  }),
  traits: () => ({ name: "stutter", unit: "repeats", direction: -1, item: "prompt" }),
};

test("a new kind of outcome flows through a study", async () => {
  KINDS.push(["stutter", stutter]);
  onTestFinished(() => KINDS.pop());
  const records = smallRecords({ controls: "basic", steps: [100] });
  const [final] = records.checkpoints;
  const scoredAt = (level) => ({ stutter: range(20).map((item) => level * (item % 2 ? 0.9 : 1.1)) });
  records.base.stutter = scoredAt(1);
  final.stutter = scoredAt(3);
  for (const swap of final.swaps) swap.stutter = scoredAt(2);

  const results = analyse(records);
  expect(results.findings[0]).toMatch(/worsened English loss and stutter/);
  expect(results.checkpoints[0].swaps[0].scores.stutter.forgettingUndone.value).toBeCloseTo(0.5, 9);

  const folder = scratchFolder();
  writeFileSync(join(folder, "results.json"), JSON.stringify(results));
  const page = readFileSync(await report(folder), "utf8");
  for (const words of ["Stutter, repeats", "Swaps at step 100: Stutter", "paired over 20 prompts"])
    expect(page).toContain(words);
  expect(readFileSync(join(folder, "scores.csv"), "utf8")).toContain("stutter,stutter,Stutter,20,");
  const { scores } = (await compare([folder])).runs.synthetic;
  expect(scores.stutter).toMatchObject({ base: expect.closeTo(1, 9), final: expect.closeTo(3, 9), metric: "repeats" });
});
