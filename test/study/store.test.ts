// Finished work is never repeated, lost or served stale.
import {
  appendFileSync,
  copyFileSync,
  cpSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { measureShard, study } from "../../src/index.js";
import { recordNotices } from "../../src/support/reporter.js";
import { FINAL, RUN, TEXT } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { FEW, portable, runWith, storedFiles, tinyStudy } from "./studies.js";

const smallStudy = (changes = {}) => tinyStudy({ ...FEW, pairs: 16, ...changes });
const settings = smallStudy();
const clean = await study(settings);

function finishedCopy(changes = {}) {
  const copy = smallStudy(changes);
  cpSync(settings.out, copy.out, { recursive: true });
  return copy;
}

test("a second run computes nothing, also in a moved folder and with other threads", async () => {
  const again = await study(finishedCopy({ threads: 2 }));
  expect([clean.reused, again.computed, again.reused]).toEqual([0, 0, clean.computed]);
  expect(portable(again)).toEqual(portable(clean));
});

test("adding a checkpoint computes only that checkpoint", async () => {
  const growing = smallStudy({ checkpoints: [runWith([4, 12])] });
  const before = await study(growing);
  const known = new Set(storedFiles(growing.out));
  runWith([8], growing.checkpoints[0]);
  const after = await study(growing);
  expect([after.reused, after.computed]).toEqual([before.computed, clean.computed - before.computed]);
  const added = storedFiles(growing.out).filter((file) => !known.has(file));
  expect(new Set(added.map((file) => JSON.parse(readFileSync(file, "utf8")).label.split(":")[0]))).toEqual(
    new Set(["checkpoint-8"]),
  );
});

test("a new final checkpoint reuses what the earlier ones scored", async () => {
  const growing = smallStudy({ checkpoints: [runWith([4, 8])] });
  await study(growing);
  runWith([12], growing.checkpoints[0]);
  const after = await study(growing);
  // Retrieval, the task, two losses and the firing of the base and two checkpoints, and the drift of those two.
  expect(after.reused).toBeGreaterThanOrEqual(3 * 5 + 2);
  expect(after.results.checkpoints.map(({ swaps }) => swaps)).toEqual(
    clean.results.checkpoints.map(({ swaps }) => swaps),
  );
});

test("changed weights, data or settings under the same names are measured again", async () => {
  const [run, text] = [runWith([4, 8, 12]), join(scratchFolder(), "gle.txt")];
  copyFileSync(TEXT.gle, text);
  const moved = finishedCopy({ checkpoints: [run], text: { ...TEXT, gle: text } });
  expect((await study(moved)).computed).toBe(0);
  const scoresAt = ({ results }, index) => results.checkpoints[index].scores;

  copyFileSync(join(FINAL, "model.safetensors"), join(run, "checkpoint-4/model.safetensors"));
  const replaced = await study(moved);
  expect(scoresAt(replaced, 0)).toEqual(scoresAt(clean, 2));
  expect(replaced.results.checkpoints.flatMap(({ flags }) => flags.map(({ kind }) => kind))).toContain("duplicate");

  const config = join(run, "checkpoint-8/config.json");
  writeFileSync(
    config,
    JSON.stringify({ ...JSON.parse(readFileSync(config, "utf8")), rope_parameters: { rope_theta: 50 } }),
  );
  const rotated = await study(moved);
  expect(scoresAt(rotated, 1)["loss:gle"]).not.toEqual(scoresAt(clean, 1)["loss:gle"]);
  expect(rotated.results.notices.join()).toMatch(/base and checkpoint-8 differ in their rotary settings/);

  writeFileSync(text, readFileSync(text, "utf8").replaceAll(" a", " á"));
  expect(scoresAt(await study(moved), 2)["loss:gle"]).not.toEqual(scoresAt(clean, 2)["loss:gle"]);
  const lastOnly = { ...moved, checkpoints: [FINAL] };
  expect(scoresAt(await study({ ...lastOnly, addBos: false }), 0).retrieval).not.toEqual(scoresAt(clean, 2).retrieval);
  expect(scoresAt(await study({ ...lastOnly, pooling: "last-token" }), 0).retrieval).not.toEqual(
    scoresAt(clean, 2).retrieval,
  );
});

test("damaged results are noticed and measured again", async () => {
  const copy = finishedCopy();
  const [emptied, cut, edited, swapped, padded, other] = storedFiles(copy.out);
  writeFileSync(emptied, "");
  writeFileSync(cut, readFileSync(cut).subarray(0, 100));
  writeFileSync(
    edited,
    readFileSync(edited, "utf8").replace(/("result":\D*)(\d)/, (_, start, digit) => start + ((+digit % 8) + 1)),
  );
  copyFileSync(other, swapped);
  appendFileSync(padded, "\0\0");
  const reporter = recordNotices();
  const mended = await study(copy, { reporter });
  expect(mended.computed).toBe(5);
  expect(reporter.notices.filter((notice) => notice.includes("is damaged"))).toHaveLength(5);
  expect(portable(mended)).toEqual(portable(clean));
});

test("shards together leave nothing to compute", async () => {
  const sharded = smallStudy();
  const done = [];
  for (const shard of ["0/3", "3/3", "1/3", "2/3"]) done.push((await measureShard({ ...sharded, shard })).computed);
  expect(done[0]).toBe(3);
  expect(Math.min(...done)).toBeGreaterThan(0);
  expect(readdirSync(sharded.out)).not.toContain("results.json");
  const whole = await study(sharded);
  expect(whole.computed).toBe(0);
  expect(portable(whole)).toEqual(portable(clean));
});

test("two runs on one folder both end with the right results", async () => {
  const shared = smallStudy();
  for (const outcome of await Promise.all([study(shared), study(shared)]))
    expect(portable(outcome)).toEqual(portable(clean));
});

test("a folder that holds other files is left alone", async () => {
  const out = runWith([4]);
  await expect(study(smallStudy({ out }))).rejects.toThrow(/holds files that "cptscope study" did not make/);
  expect(readdirSync(out)).toEqual(["checkpoint-4"]);
});

test("watching takes in checkpoints as they are written, and ends at the last step", async () => {
  const run = scratchFolder();
  const reports = [];
  const onReport = ({ results }) => {
    reports.push([results.checkpoints.map(({ step }) => step), results.skipped.map(({ name }) => name)]);
    rmSync(join(run, "checkpoint-8"), { recursive: true });
    runWith(reports.length === 1 ? [8] : [8, 12], run);
  };
  const reporter = {
    ...recordNotices(),
    notice(message) {
      if (!message.startsWith("Waiting for checkpoint number 1")) return;
      runWith([4], run);
      mkdirSync(join(run, "checkpoint-8"));
      copyFileSync(join(RUN, "checkpoint-8/config.json"), join(run, "checkpoint-8/config.json"));
    },
  };
  const last = await study(finishedCopy({ checkpoints: [run], watch: true, watchInterval: 0.02 }), {
    reporter,
    onReport,
  });
  expect(reports).toEqual([
    [[4], ["checkpoint-8"]],
    [[4, 8], []],
    [[4, 8, 12], []],
  ]);
  expect(last.results.verdicts).toEqual(clean.results.verdicts);
});

test("watching measures rewritten weights again, and keeps the steps that the trainer deleted", async () => {
  const run = runWith([4]);
  const weights = (step) => join(RUN, `checkpoint-${step}/model.safetensors`);
  copyFileSync(weights(8), join(run, "checkpoint-4/model.safetensors"));
  const losses = [];
  const lossesOf = ({ checkpoints }) => checkpoints.map(({ step, scores }) => [step, scores["loss:gle"].value]);
  const onReport = ({ results }) => {
    losses.push(lossesOf(results));
    if (losses.length === 1) return copyFileSync(weights(4), join(run, "checkpoint-4/model.safetensors"));
    rmSync(join(run, "checkpoint-4"), { recursive: true, force: true });
    runWith([12], run);
  };
  const settings = finishedCopy({ checkpoints: [run], watchInterval: 0.02 });
  const { results } = await study({ ...settings, watch: true }, { onReport });
  const [fourth, eighth, twelfth] = lossesOf(clean.results);
  expect(losses).toEqual([[[4, eighth[1]]], [fourth], [fourth, twelfth]]);
  expect(results.checkpoints[0].flags.map(({ kind }) => kind)).toContain("deleted");
  expect(lossesOf((await study(settings)).results)).toEqual([fourth, twelfth]);
  expect(lossesOf((await study({ ...settings, skip: [4] })).results)).toEqual([twelfth]);
});
