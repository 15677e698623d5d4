// Self-replay: what each step takes, what that does to a run, and the same samples as a file.

import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { sample, train } from "../../src/index.js";
import { ownSamples } from "../../src/measure/own-text.js";
import { openModel } from "../../src/model/model.js";
import { range, sum } from "../../src/support/lists.js";
import { recordNotices, silentReporter } from "../../src/support/reporter.js";
import { planRun } from "../../src/train/plan.js";
import { recipeSchema } from "../../src/train/recipe.js";
import { openReplayStream } from "../../src/train/self-replay.js";
import { backend } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { afterStep, BASE, ENGLISH, filesUnder, tinyRecipe } from "./runs.js";

const REPLAY = { selfReplay: 0.5, batch: 2, window: 24 };
const planOf = (changes, reporter = silentReporter) =>
  planRun(recipeSchema.parse(tinyRecipe({ ...REPLAY, ...changes })), reporter);
const keyOf = ({ ids }) => ids.join();

async function stepsOf(changes) {
  const { replay, steps, settings } = await planOf(changes);
  const stream = await openReplayStream(replay, settings.seed, backend, silentReporter);
  const taken = [];
  for (const step of range(steps)) taken.push(await stream(step + 1));
  return taken;
}

async function rowsOf(settings) {
  const { path } = await sample({ model: BASE, out: join(scratchFolder(), "samples"), threads: 1, ...settings });
  return readFileSync(path, "utf8")
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
}

test("steps take their share of fresh samples, which are those that are written out, and not health's", async () => {
  const steps = await stepsOf({});
  const all = steps.flat();
  expect(Math.abs(sum(all.map(({ scored }) => scored)) - 6 * 48)).toBeLessThan(23);
  expect(new Set(all.map(keyOf)).size).toBe(all.length);
  const rows = await rowsOf({ tokens: 6 * 48, length: 23 });
  const written = rows.map((row) => row.input_ids.join());
  // The others start as a written one does, and then repeat that start.
  const others = all.filter((own) => !written.includes(keyOf(own)));
  expect(others.length).toBeGreaterThan(0);
  expect(others.length).toBeLessThanOrEqual(Math.ceil(all.length / 4));
  for (const { ids, scored } of others) {
    const half = scored >> 1;
    expect(ids.subarray(1 + half, 1 + 2 * half)).toEqual(ids.subarray(1, 1 + half));
    expect(written.some((own) => own.startsWith(ids.subarray(0, 1 + half).join()))).toBe(true);
  }
  expect(rows.map(({ text }) => text)).toContain(all[0].text);
  const ofHealth = await ownSamples(await openModel(BASE), backend, silentReporter, { samples: 4, tokens: 23 });
  for (const own of ofHealth) expect(written).not.toContain(keyOf(own));
  expect((await stepsOf({ seed: 2 }))[0].map(keyOf)).not.toEqual(steps[0].map(keyOf));
});

test("a long run samples fewer tokens than it takes, says so, and uses each equally often", async () => {
  const reporter = recordNotices();
  const { replay } = await planOf({ selfReplay: 0.2, batch: 1024, window: 16, steps: 1024 }, reporter);
  expect(replay.use).toEqual({ share: 0.2, tokens: 2 ** 22, distinctTokens: 2 ** 20, answers: false });
  expect(reporter.notices.join()).toMatch(
    /adds 4,096 tokens.*1,048,576 are sampled.*used 4.0 times.*takes 3.3%.*264 MB/,
  );
  const keys = (await stepsOf({ steps: 40, replayTokens: 200 })).flat().map(keyOf);
  const uses = [...new Set(keys)].map((key) => keys.filter((own) => own === key).length);
  expect(Math.max(...uses) - Math.min(...uses)).toBeLessThanOrEqual(1);
  expect(Math.min(...uses)).toBeGreaterThan(7);
});

test("a run forgets less on the same text, and its KL starts at nothing", async () => {
  const recipe = { ...REPLAY, steps: 12, saveEvery: 12, lr: 0.01, heldOut: { eng: ENGLISH }, heldOutBytes: 1000 };
  const [plain, replayed] = [await train(tinyRecipe({ ...recipe, selfReplay: 0 })), await train(tinyRecipe(recipe))];
  const forgetting = ({ heldOut }) => heldOut[1].bitsPerByte.eng - heldOut[0].bitsPerByte.eng;
  expect(forgetting(replayed)).toBeLessThan(0.7 * forgetting(plain));
  expect([replayed.steps[0].loss, replayed.tokens]).toEqual([plain.steps[0].loss, plain.tokens]);
  expect(replayed.steps[0].replayKl).toBeCloseTo(0, 4);
  expect(replayed.steps[11].replayKl).toBeGreaterThan(0.01);
  expect([plain.selfReplay, plain.steps[0].replayKl]).toEqual([undefined, undefined]);
});

test("a run with LoRA resumes to the same bytes, also without its samples, and only with the same share", async () => {
  const [whole, broken] = range(2).map(() => tinyRecipe({ ...REPLAY, lora: 2, steps: 4, heldOutBytes: 0 }));
  const { steps } = await train(whole);
  const stop = afterStep(3, () => {
    throw new Error("stopped");
  });
  await expect(train(broken, { reporter: stop })).rejects.toThrow("stopped");
  await expect(train({ ...broken, selfReplay: undefined })).rejects.toThrow("selfReplay was 0.5 and is now unset");
  rmSync(join(process.env.CPTSCOPE_CACHE, "own-samples-v1"), { recursive: true });
  expect(await train(broken)).toMatchObject({ resumedFrom: 2, steps });
  expect(filesUnder(broken.out)).toEqual(filesUnder(whole.out));
});

test("a chat model replays its answers, if the window holds its prompts", async () => {
  const base = join(scratchFolder(), "chat");
  cpSync(BASE, base, { recursive: true });
  const turns = "{{ m.content[:9] }}{% if m.role == 'assistant' %}{{ m.content[9:] + eos_token }}{% endif %}";
  writeFileSync(join(base, "chat_template.jinja"), `{% for m in messages %}${turns}{% endfor %}:`);
  const { selfReplay, steps } = await train(tinyRecipe({ ...REPLAY, base, steps: 1, heldOutBytes: 0 }));
  expect([selfReplay.answers, steps[0].replayKl]).toEqual([true, expect.closeTo(0, 4)]);
  const [{ messages }] = await rowsOf({ model: base, tokens: 1, length: 4 });
  expect(messages.map(({ role }) => role)).toEqual(["user", "assistant"]);
  expect(readFileSync("assets/chat/prompts.txt", "utf8")).toContain(messages[0].content.split("\n")[0]);
  await expect(planOf({ base, window: 4 })).rejects.toThrow("Use a longer --window");
});

test.each([
  [{ selfReplay: 20 }, "from 0 to 0.9"],
  [{ replayTokens: "1M" }, "needs --self-replay"],
  [{ selfReplay: 0.2, base: undefined, config: BASE }, "From scratch, leave it out"],
])("%j is refused", (changes, message) => expect(train(tinyRecipe(changes))).rejects.toThrow(message));
