import { cpSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { fingerprintOf, mergesOf, PAIRS, writePair } from "../../reference/merge-pairs.js";
import { openPair } from "../../src/model/hybrid.js";
import { AGREEING_KINDS, mergekitObstacle, pairKindOf } from "../../src/model/mergekit.js";
import { digestOf } from "../../src/support/files.js";
import { silentReporter } from "../../src/support/reporter.js";
import { writeFile } from "../checkpoint/layouts.js";
import { BASE, FINAL, FIXTURES, readJson } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { RUNS_SLOW } from "../slow.js";
import { reorderedModel } from "../study/studies.js";

/** By pair and recipe: the recipe's digest, and the fingerprint of mergekit's model, or null where it made none that opens. */
const merges = readJson(FIXTURES, "merges.json");

test("a pair gets a recipe just where mergekit made our model of it, for a repair and for a study", async () => {
  const kinds = new Set();
  // These have every form of pair, and both verdicts.
  for (const name of PAIRS.filter((own) => RUNS_SLOW || /^(llama|phi3) |headed|wrapped/.test(own))) {
    const pair = await writePair(name, scratchFolder());
    let agrees = true;
    for (const [index, { recipe, blend }] of mergesOf(pair).entries()) {
      const [digest, theirs] = merges[name][index];
      expect(digestOf(recipe).slice(0, 8), `${name}: run reference/merges.py`).toBe(digest);
      // An eighth of a share in one tensor would move it by 0.125 or more.
      agrees &&= theirs !== null && Math.abs((await fingerprintOf(blend)) - theirs) < 0.01;
    }
    const { kind, oddity } = await pairKindOf(pair.base, pair.model);
    const isAllowed = (await mergekitObstacle(pair.base, pair.model)) === null;
    expect.soft(isAllowed, `${name} (${kind}) ${oddity}`).toBe(agrees && !oddity);
    expect.soft(!!oddity, name).toBe(/wrapped|parted|renamed/.test(name));
    if (isAllowed) kinds.add(kind);
  }
  if (RUNS_SLOW) expect(kinds).toEqual(new Set(AGREEING_KINDS));
  else expect(kinds).toContain("llama, tied, LoRA");
});

function finalWith(change) {
  const folder = scratchFolder();
  cpSync(FINAL, folder, { recursive: true });
  change(folder);
  return folder;
}

test.each([
  ["no config", () => finalWith((folder) => rmSync(join(folder, "config.json"))), /not a text model as/],
  [
    "another class",
    () =>
      finalWith((folder) =>
        writeFile(join(folder, "config.json"), { ...readJson(FINAL, "config.json"), architectures: ["LlamaModel"] }),
      ),
    /not a text model as/,
  ],
  ["its tokens in another order", () => reorderedModel(FINAL, 50, 60), /vocabulary changed/],
])("a checkpoint with %s gets no recipe", async (_, folderOf, reason) => {
  const { base, model } = await openPair({ base: BASE, model: await folderOf() }, silentReporter);
  expect(await mergekitObstacle(base, model)).toMatch(reason);
});
