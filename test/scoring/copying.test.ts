// An outcome that is one file, in every command that compares models.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { experiment, repair, study, survey } from "../../src/index.js";
import { openModel } from "../../src/model/model.js";
import { repeatedStrings } from "../../src/scoring/kinds/in-context.js";
import { mean } from "../../src/support/lists.js";
import { settingsWith } from "../experiment/experiments.js";
import { BASE, expectClose, FINAL, score, TEXT } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { tinyStudy } from "../study/studies.js";

const checks = ["copying"];
const pageOf = (out) => readFileSync(join(out, "report.html"), "utf8");
const base = await openModel(BASE);
const strings = await repeatedStrings(base);
const [sums] = await score(
  [base],
  strings.map((ids) => ({ ids, scored: 23 })),
);
const expected = -mean(sums) / 23;

test("a string comes twice, and holds no special token", () => {
  for (const [, ...ids] of strings) {
    expect(ids.slice(24)).toEqual(ids.slice(0, 24));
    expect(ids.filter((id) => [base.tokenizer.bosId, base.tokenizer.eosId].includes(id))).toEqual([]);
  }
});

test("a study shows it", async () => {
  const settings = tinyStudy({ checkpoints: FINAL, parallel: undefined, tasks: [], tokens: 64, checks });
  const { results } = await study(settings);
  expectClose(results.base.scores.copying.value, expected, 1e-4);
  expect(results.checkpoints[0].swaps.every(({ scores }) => scores.copying.change)).toBe(true);
  expect(pageOf(settings.out)).toContain("Copying, nats a token");
});

test("a survey shows it", async () => {
  const out = scratchFolder();
  const { tasks } = await survey({ models: [BASE, FINAL], text: TEXT, lossBytes: 200, tflops: 1, checks, out });
  expectClose(tasks.copying.scores.base.value, expected, 1e-4);
  expect(pageOf(out)).toContain("Copying");
});

test("a repair shows it, on the half of the strings that had no part in the choice", async () => {
  const [out, texts] = [scratchFolder(), { keep: { gle: TEXT.gle }, restore: { eng: TEXT.eng } }];
  const sizes = { steps: 1, batchBytes: 100, lossBytes: 700, retain: 0.5, health: false, threads: 1 };
  const result = await repair({ base: BASE, model: FINAL, ...texts, ...sizes, checks, out });
  expect(result.checks).toMatchObject([{ id: "copying", n: 8, isGuessed: false }]);
  expect(pageOf(out)).toContain("Copying, nats a token");
});

test("an experiment shows it, and needs no parallel text", async () => {
  const settings = settingsWith({ arms: { full: "all" }, parallel: undefined, checks }, { steps: 2 });
  const { results } = await experiment(settings);
  expect(results.outcomes.map(({ id }) => id)).toEqual(["loss:eng", "loss:gle", "copying"]);
  expectClose(results.base.scores.copying.value, expected, 1e-4);
  expect(pageOf(settings.out)).toContain("Scores: Copying");
});
