import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import { BASE, PARALLEL, TEXT } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { textLike } from "../train/runs.js";

export function settingsWith(changes = {}, recipeChanges = {}) {
  const folder = scratchFolder();
  const recipe = join(folder, "recipe.yaml");
  const sizes = { steps: 8, saveEvery: 4, batch: 4, window: 16, lr: 3e-3, heldOutBytes: 600, threads: 1 };
  const texts = { text: { gle: TEXT.gle }, heldOut: { eng: TEXT.eng } };
  writeFileSync(recipe, stringify({ base: BASE, ...texts, ...sizes, ...recipeChanges }));
  const arms = { full: "all", late: "attention@4-5" };
  return { recipe, arms, parallel: PARALLEL, health: false, out: join(folder, "out"), ...changes };
}

export function repairOf(arm, changes = {}) {
  const sizes = { retain: 0.8, steps: 2, batchBytes: 100, lossBytes: 700 };
  return { repair: { arm, keep: { gle: textLike(PARALLEL[1]) }, restore: { eng: TEXT.eng }, ...sizes, ...changes } };
}
