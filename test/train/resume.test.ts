import { appendFileSync, cpSync, existsSync, mkdirSync, readdirSync, rmSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { lockFolder } from "../../src/support/lock.js";
import { silentReporter } from "../../src/support/reporter.js";
import { train } from "../../src/train/train.js";
import { scratchFolder } from "../scratch.js";
import { afterStep, BASE, ENGLISH, filesUnder, IRISH, tinyRecipe, trainInChild } from "./runs.js";

const unbroken = tinyRecipe();
const result = await train(unbroken);

async function stoppedAfterStep3(changes = {}) {
  const recipe = tinyRecipe(changes);
  const reporter = afterStep(3, () => {
    throw new Error("stopped");
  });
  await expect(train(recipe, { reporter })).rejects.toThrow("stopped");
  return recipe;
}

test("a run that is killed twice and meets a full disk ends with the bytes of an unbroken one", async () => {
  const recipe = tinyRecipe();
  const folders = () => readdirSync(recipe.out).filter((name) => name.includes("checkpoint"));
  expect((await trainInChild(recipe, { killAt: 3 })).signal).toBe("SIGKILL");
  expect(folders()).toEqual(["checkpoint-2"]);
  const saved = filesUnder(join(recipe.out, "checkpoint-2"));

  const full = await trainInChild(recipe, { fileBlocks: 500 });
  expect(full.output).toMatch(/EFBIG.*optimizer.safetensors.*finished checkpoints are safe/);
  expect(folders()).toEqual(["checkpoint-2"]);
  expect(filesUnder(join(recipe.out, "checkpoint-2"))).toEqual(saved);

  expect((await trainInChild(recipe, { killAt: "checkpoint-6" })).signal).toBe("SIGKILL");
  const left = folders().filter((name) => !name.startsWith(".checkpoint-6.lock"));
  expect(left).toEqual([expect.stringMatching(/^\.checkpoint-6.*partial$/), "checkpoint-2", "checkpoint-4"]);

  const resumed = await train(recipe);
  expect(resumed).toMatchObject({ resumedFrom: 4, steps: result.steps, heldOut: result.heldOut });
  expect(filesUnder(recipe.out)).toEqual(filesUnder(unbroken.out));
  expect(readdirSync(recipe.out)).toEqual(readdirSync(unbroken.out));
});

test("a targeted run from scratch on two languages resumes to the same bytes, without its token cache", async () => {
  const changes = { base: undefined, config: BASE, only: "ffn@1-2", text: { gle: IRISH, eng: ENGLISH } };
  const [whole, broken] = [tinyRecipe(changes), await stoppedAfterStep3(changes)];
  await train(whole);
  rmSync(join(process.env.CPTSCOPE_CACHE, "tokens-v2"), { recursive: true });
  expect((await train(broken)).resumedFrom).toBe(2);
  expect(filesUnder(broken.out)).toEqual(filesUnder(whole.out));
});

test("a finished run computes nothing, and only its last checkpoint keeps the optimizer's state", async () => {
  const before = filesUnder(unbroken.out);
  expect(Object.keys(before).filter((name) => name.includes("optimizer"))).toEqual([
    join("checkpoint-6", "resume", "optimizer.safetensors"),
  ]);
  // As a kill between the last rename and the clean-up leaves it.
  cpSync(join(unbroken.out, "checkpoint-6", "resume"), join(unbroken.out, "checkpoint-4", "resume"), {
    recursive: true,
  });
  const progress = (label) => expect.unreachable(label);
  const again = await train(unbroken, { reporter: { notice() {}, progress } });
  expect(again).toEqual({ ...result, resumedFrom: 6, trainingSeconds: 0, peakMemory: 0, notices: expect.any(Array) });
  expect(filesUnder(unbroken.out)).toEqual(before);
});

test.each([
  [{ lr: 0.5, steps: 8 }, "run: steps was 6 and is now 8; lr was 0.003 and is now 0.5. "],
  [{ base: "test/fixtures/study/run/checkpoint-4" }, "run: the base model has changed. "],
  [{ only: "attention" }, "run: the choice of tensors (only) has changed. "],
  [{ heldOut: { gle: ENGLISH } }, "run: the held-out text has changed. "],
])("another recipe on the same folder is refused: %j", async (changes, message) => {
  const before = filesUnder(unbroken.out);
  await expect(train({ ...unbroken, ...changes })).rejects.toThrow(message);
  expect(filesUnder(unbroken.out)).toEqual(before);
});

test("a corpus may move between two halves of a run, but not change", async () => {
  const recipe = await stoppedAfterStep3();
  const moved = join(scratchFolder(), "moved.txt");
  cpSync(IRISH, moved);
  appendFileSync(moved, "one more line\n");
  await expect(train({ ...recipe, text: { gle: moved } })).rejects.toThrow("the training text has changed");
  cpSync(IRISH, moved);
  expect((await train({ ...recipe, text: { gle: moved } })).steps).toEqual(result.steps);
});

test("optimizer state of another version is refused", async () => {
  const recipe = await stoppedAfterStep3();
  writeFileSync(join(recipe.out, "checkpoint-2", "resume", "state.json"), '{"formatVersion":2,"executor":{}}');
  await expect(train(recipe)).rejects.toThrow(/state\.json is missing, damaged or from another version/);
});

test("a folder with other files is left alone", async () => {
  const recipe = tinyRecipe();
  mkdirSync(join(recipe.out, "checkpoint-2"), { recursive: true });
  await expect(train(recipe)).rejects.toThrow("did not make");
  expect(readdirSync(recipe.out)).toEqual(["checkpoint-2"]);
});

test("runs that start together on one folder leave it as one run does", async () => {
  const recipe = tinyRecipe();
  const outcomes = await Promise.allSettled([train(recipe), train(recipe), train(recipe)]);
  for (const { reason } of outcomes) if (reason) expect(reason.message).toContain("Another run is writing");
  expect(outcomes.filter(({ value }) => value?.resumedFrom === 0)).toHaveLength(1);
  expect(filesUnder(recipe.out)).toEqual(filesUnder(unbroken.out));
});

test("a lock that another machine keeps touching is respected", async () => {
  const folder = scratchFolder();
  const other = join(folder, ".lock");
  mkdirSync(other);
  const beat = setInterval(() => utimesSync(other, new Date(), new Date()), 20);
  await expect(lockFolder(folder, silentReporter).finally(() => clearInterval(beat))).rejects.toThrow("Another run");
  expect(readdirSync(folder)).toEqual([".lock"]);
});

test("a run whose lock was taken over saves nothing more", async () => {
  const recipe = tinyRecipe();
  const unlock = () =>
    rmSync(
      join(
        recipe.out,
        readdirSync(recipe.out).find((name) => name.startsWith(".lock-")),
      ),
    );
  await expect(train(recipe, { reporter: afterStep(3, unlock) })).rejects.toThrow("Another run");
  expect(existsSync(join(recipe.out, "checkpoint-4"))).toBe(false);
});
