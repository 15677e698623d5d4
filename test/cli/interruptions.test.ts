import { existsSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { study } from "../../src/index.js";
import { range } from "../../src/support/lists.js";
import { Random } from "../../src/support/random.js";
import { BASE, FINAL, PARALLEL, readJson } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { RUNS_SLOW } from "../slow.js";
import { portable, storedFiles, tinyStudy } from "../study/studies.js";
import { run, start } from "./command.js";

const SIZE = RUNS_SLOW ? { controls: "full" } : { checkpoints: [FINAL], draws: 1 };
const unbroken = await study(tinyStudy(SIZE));

function studyFile() {
  const settings = tinyStudy(SIZE);
  const file = join(scratchFolder(), "study.yaml");
  writeFileSync(file, JSON.stringify(settings));
  const stored = () => (existsSync(join(settings.out, "store")) ? storedFiles(settings.out) : []);
  return { file, out: settings.out, stored };
}

async function expectUnbrokenEnd({ file, out, stored }) {
  const written = (name) => statSync(name).mtimeMs;
  const kept = stored();
  const times = kept.map(written);
  const { code, stderr } = await run(["study", file]);
  expect(code, stderr).toBe(0);
  expect(stderr).toContain(`Computed ${unbroken.computed - kept.length} measurements`);
  expect(kept.map(written)).toEqual(times);
  expect(portable({ results: readJson(out, "results.json") })).toEqual(portable(unbroken));
  expect(readFileSync(join(out, "swaps.csv"))).toEqual(readFileSync(join(unbroken.results.settings.out, "swaps.csv")));
}

const KILLS = RUNS_SLOW ? 20 : 3;

test(`a study killed at ${KILLS} random moments ends as an unbroken one`, { timeout: 300_000 }, async () => {
  const own = studyFile();
  const random = new Random(7);
  // Moments are counted in stored results, so that they spread over the whole study on a machine of any speed.
  const moments = range(KILLS - 1).map(() => 1 + random.below(unbroken.computed - 1));
  for (const [index, moment] of [...moments.sort((a, b) => a - b), Infinity].entries()) {
    const { child, ended } = start(["study", own.file]);
    const isDue = () => own.stored().length >= moment || existsSync(join(own.out, "results.json"));
    while (!isDue() && child.exitCode === null) await sleep(5);
    await sleep(random.below(10));
    child.kill(index % 5 === 1 ? "SIGINT" : "SIGKILL");
    expect((await ended).code).not.toBe(0);
  }
  await expectUnbrokenEnd(own);
});

test("a disk that fills up stops the study with a message, and loses nothing", async () => {
  const own = studyFile();
  const { code, stderr } = await run(["study", own.file], { fileBlocks: 14 });
  expect(code).toBe(2);
  expect(stderr).toMatch(/Make room and run the command again/);
  expect(own.stored().length).toBeGreaterThan(0);
  await expectUnbrokenEnd(own);
});

test("a closed standard error does not stop a command that has a notice for it", async () => {
  const { child, ended } = start(["retrieve", FINAL, "--parallel", ...PARALLEL, "--pairs", 5, "--pairs", 4]);
  child.stderr.destroy();
  expect(await ended).toMatchObject({ code: 0, stdout: expect.stringContaining("on 4 pairs") });
});

test("swap clears what a killed one left, and check refuses a folder that cannot be made", async () => {
  const folder = scratchFolder();
  mkdirSync(join(folder, ".out.0123456789ab.partial"));
  expect((await run(["swap", BASE, FINAL, "--take", "ffn", "--out", join(folder, "out")])).code).toBe(0);
  expect(readdirSync(folder)).toEqual(["out"]);
  const { code, stderr } = await run(["check", studyFile().file, "--out", join(folder, "out/config.json/study")]);
  expect([code, stderr]).toEqual([2, expect.stringMatching(/config\.json.*--out/)]);
});
