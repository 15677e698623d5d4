import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { experiment } from "../../src/index.js";
import { repairOf, settingsWith } from "../experiment/experiments.js";
import { readJson, TEXT } from "../fixtures.js";

test("an experiment goes on past a repair that fails its checks, and says so", async () => {
  const settings = settingsWith({ arms: { full: "all", repaired: repairOf("full", { retain: 1 }) }, pairs: 4 });
  const { results } = await experiment(settings);
  const folder = join(settings.out, "arms/repaired");
  expect([readJson(folder, "repair.json").ok, existsSync(join(folder, "model"))]).toEqual([false, false]);
  expect(results.notices.join()).toMatch(/repaired: No blend undoes.*repaired is therefore full as it was trained/);
  expect(results.arms[1].checkpoint).toBe(results.arms[0].checkpoint);
});

test("a repair on the text that its arm trains on is refused before any training", async () => {
  const settings = settingsWith({ arms: { full: "all", repaired: repairOf("full", { keep: { gle: TEXT.gle } }) } });
  await expect(experiment(settings)).rejects.toThrow(/text-gle.txt holds text that full is trained on/);
  expect(existsSync(join(settings.out, "arms"))).toBe(false);
});
