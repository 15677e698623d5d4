import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, test } from "vitest";
import { readStudyFile } from "../../src/commands/study/input/settings.js";
import { sum } from "../../src/support/lists.js";
import { readRecipe } from "../../src/train/recipe.js";
import { run as runCommand } from "../cli/command.js";
import { scratchFolder } from "../scratch.js";
import { BASE, ENGLISH, IRISH } from "./runs.js";

const PAPER = "recipes/paper";

function recipeFile(text) {
  const file = join(scratchFolder(), "recipe.yaml");
  writeFileSync(file, text);
  return file;
}

test("the paper's recipes have Table 2's tokens, and each study reads what its recipe writes", async () => {
  const english = await readRecipe(join(PAPER, "q2.5-en.train.yaml"));
  const lastStep = Math.ceil(english.tokens / (english.batch * english.window));
  const tokens = {};
  for (const file of readdirSync(PAPER).filter((name) => name.endsWith(".study.yaml"))) {
    const study = await readStudyFile(join(PAPER, file));
    const recipe = await readRecipe(join(PAPER, file.replace(".study.", ".train.")));
    expect(study).toMatchObject({ base: recipe.base, checkpoints: [recipe.out] });
    expect(Object.keys(recipe.text)).toContain(study.languages[1]);
    if (file.startsWith("q")) expect(recipe.base).toBe(join(english.out, `checkpoint-${lastStep}`));
    tokens[study.name] = (recipe.tokens ?? sum(Object.values(recipe.mix))) / 1e9;
  }
  const qwen = ["ZH", "GA", "EU"].flatMap((code) => [
    [`Q2.5-${code}`, 1.5],
    [`Q2.5-EN-${code}`, 1.8],
  ]);
  expect(tokens).toEqual({ ...Object.fromEntries(qwen), "L2-7B-EU": 4.7, "L2-13B-GA": 1.5 });
  expect(readdirSync(PAPER)).toHaveLength(2 * 8 + 1);
});

test("paths are relative to the recipe, and names stay names", async () => {
  const file = recipeFile("base: owner/model\ntext: [a.txt, gle=b.txt, eus=wikipedia:eu]\ntokens: 1_000\nout: run\n");
  const beside = (name) => join(file, "..", name);
  expect(await readRecipe(file)).toMatchObject({
    base: "owner/model",
    text: [beside("a.txt"), `gle=${beside("b.txt")}`, "eus=wikipedia:eu"],
    tokens: 1000,
    out: beside("run"),
  });
  mkdirSync(beside("owner/model"), { recursive: true });
  expect((await readRecipe(file)).base).toBe(beside("owner/model"));
});

test("a bad recipe is refused with its file and all its faults", async () => {
  const file = recipeFile("base: m\ntext: t\ntokens: lots\nbatch: 0\nsave-every: 5\nout: run\n");
  const { message } = await readRecipe(file).catch((error) => error);
  for (const part of [file, "not lots", '"batch" cannot be 0', 'Did you mean "saveEvery"?']) {
    expect(message).toContain(part);
  }
});

test("flags replace a recipe's keys and their alternatives", async () => {
  const file = recipeFile(`config: x.json\ntokenizer: x\ntext: ${resolve(IRISH)}\ntokens: 1B\nwindow: 8\nout: run\n`);
  const run = async (...flags) => {
    const texts = ["--text", `gle=${IRISH}`, "--text", `eng=${ENGLISH}`, "--phases", "eng=1,gle=1", "gle=2"];
    const sizes = ["--steps", "2", "--batch", "2", "--held-out-bytes", "100", "--no-health", "--threads", "1"];
    return (await runCommand(["train", file, "--base", BASE, ...texts, ...sizes, ...flags])).stdout;
  };
  expect(await run()).toMatch(/Held-out bits per byte \(gle\).*on 32 tokens.\n {2}eng: 8 used.*gle: 24 used/s);
  expect(JSON.parse(await run("--json")).steps).toMatchObject(
    [1, 2].map((step) => ({ step, loss: expect.any(Number) })),
  );
});
