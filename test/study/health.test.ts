// The checks of health where they are on by default: in a study, a training run and an experiment.

import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { summarise as summariseExperiment } from "../../src/commands/experiment/page.js";
import { summarise } from "../../src/commands/study/index.js";
import { fitBudget } from "../../src/commands/study/input/budget.js";
import { studySchema } from "../../src/commands/study/input/settings.js";
import { check, experiment, measureShard, readResults, study, train } from "../../src/index.js";
import { renderText } from "../../src/report/text.js";
import { silentReporter } from "../../src/support/reporter.js";
import { settingsWith } from "../experiment/experiments.js";
import { BASE, FINAL } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { tinyRecipe } from "../train/runs.js";
import { editedModel, FEW, tinyStudy } from "./studies.js";

const checked = (changes) => tinyStudy({ health: undefined, tasks: [], ...FEW, ...changes });

/** A checkpoint whose attention outputs are the base's, changed by `edit`. */
function stepOf(run, step, edit) {
  const change = (name, values) => (name.includes("o_proj") ? { values: values.map(edit) } : {});
  return editedModel(BASE, change, { folder: join(run, `checkpoint-${step}`) });
}
const gentle = (value) => value * 1.001;
const wrecked = (_, index) => 5 * Math.sin(index);

function ownTextsIn(cache) {
  return readdirSync(cache).filter((name) => name.startsWith("own-text"));
}

test("a study of a wrecked last step gives no verdict, points to the best, and keeps a deleted step's checks", async () => {
  const run = scratchFolder();
  const first = await stepOf(run, 1, gentle);
  await stepOf(run, 2, wrecked);
  const settings = checked({ checkpoints: run, attributionBytes: 100, attributionPoints: 1 });
  const sound = (await study({ ...settings, skip: ["checkpoint-2"] })).results;
  expect([sound.health.ok, sound.verdicts.length > 0]).toEqual([true, true]);
  for (const shard of ["1/2", "2/2"]) await measureShard({ ...settings, shard });

  // As on another machine, whose cache lacks the base's own text.
  const cache = scratchFolder();
  vi.stubEnv("CPTSCOPE_CACHE", cache);
  const { results, reportPath, computed } = await study(settings);
  expect([computed, ownTextsIn(cache)]).toEqual([0, []]);
  vi.unstubAllEnvs();

  expect(results.health).toMatchObject({ ok: false, best: "checkpoint-1", models: [{ ok: true }, { ok: false }] });
  expect([results.verdicts, results.attribution.verdicts]).toEqual([[], []]);
  expect(results.checkpoints[1].swaps.length).toBeGreaterThan(0);
  expect(results.nextStep.action).toMatch(/^Use checkpoint-1/);
  expect(results.nextStep.command).toContain("--skip checkpoint-2");
  expect(renderText(summarise(await readResults(settings.out)))).toMatch(
    /Health: checkpoint-2 is broken.*Use checkpoint-1/s,
  );
  expect(readFileSync(reportPath, "utf8")).toMatch(
    /; checkpoint-2 is broken \(.*Base against final.*no verdicts, since checkpoint-2.*the best of the 2 is checkpoint-1/s,
  );

  rmSync(first, { recursive: true });
  await editedModel(join(run, "checkpoint-2"), () => ({}), { folder: join(run, "checkpoint-3") });
  const state = JSON.stringify({ global_step: 3, max_steps: 3, log_history: [] });
  writeFileSync(join(run, "checkpoint-3/trainer_state.json"), state);
  const watched = (await study({ ...settings, watch: true, watchInterval: 0.01 })).results;
  expect(watched.health.models.map(({ ok }) => ok)).toEqual([true, false, false]);
  expect(watched.nextStep.reason).toContain("The best was checkpoint-1, but its folder is gone.");
});

test("a checkpoint that learned, and that forgetting broke, is sent to repair", async () => {
  const { results } = await study(checked({ checkpoints: FINAL, lossBytes: 1500 }));
  expect(results.health.models[0].checks.forgetting.status).toBe("broken");
  expect(results.nextStep).toMatchObject({
    kind: "repair",
    command: expect.stringMatching(/--keep gle=\S+ --out /),
  });
});

test("a last step that is not finite ends the study with the step to use", async () => {
  const run = scratchFolder();
  await stepOf(run, 1, gentle);
  await stepOf(run, 2, () => Number.NaN);
  await expect(study(checked({ checkpoints: run }))).rejects.toThrow(
    /checkpoint-2 is broken, so there is no verdict.*not broken is checkpoint-1.*--skip/,
  );
});

test("the estimate counts the checks and samples nothing, and a small budget leaves them out", async () => {
  const cache = scratchFolder();
  vi.stubEnv("CPTSCOPE_CACHE", cache);
  const [on, off] = [await check(checked({})), await check(checked({ health: false }))];
  expect(ownTextsIn(cache)).toEqual([]);
  vi.unstubAllEnvs();
  expect(on.estimate.flops).toBeGreaterThan(off.estimate.flops);

  const durationOf = async ({ health }) => ({ seconds: health === false ? 10 : 100, firstReportSeconds: 0 });
  const sizesIn = async (seconds) => (await fitBudget(studySchema.parse(checked({})), seconds, durationOf)).sizes;
  expect([(await sizesIn(50)).health, (await sizesIn(200)).health]).toEqual([false, undefined]);
});

test("training checks its last checkpoint once, and a failure of the checks is only a notice", async () => {
  const recipe = tinyRecipe({ steps: 2, lr: 0.3, heldOutBytes: 0, health: undefined });
  const labels = [];
  const reporterThat = (fails) => ({
    ...silentReporter,
    progress(label) {
      labels.push(label);
      if (fails && label.startsWith("Checking")) throw new Error("No memory.");
      return silentReporter.progress(label, 0);
    },
  });
  const failed = await train(recipe, { reporter: reporterThat(true) });
  expect([failed.health, failed.checkpoints.length]).toEqual([undefined, 1]);
  expect(failed.notices.join()).toContain("could not be checked: No memory.");

  const { health } = await train(recipe);
  expect(health).toMatchObject({ ok: false, models: [{ name: "checkpoint-2" }] });
  labels.length = 0;
  expect((await train(recipe, { reporter: reporterThat(true) })).health).toEqual(health);
  expect(labels.filter((label) => label.startsWith("Checking"))).toEqual([]);
  expect((await train({ ...recipe, health: false })).health).toBeUndefined();
});

test("an experiment names the arm that broke, and its workers check nothing", async () => {
  const arms = { gentle: { lr: 1e-6 }, rough: { lr: 0.3 } };
  const settings = settingsWith({ arms, parallel: undefined, health: undefined }, { steps: 2, saveEvery: 2 });
  const { results, reportPath } = await experiment(settings);
  expect(results.health.models.map(({ name, ok }) => [name, ok])).toEqual([
    ["gentle", true],
    ["rough", false],
  ]);
  expect(renderText(summariseExperiment(results))).toMatch(/^rough .* broken: .*Training broke “rough”/ms);
  expect(readFileSync(reportPath, "utf8")).toContain("Training broke “rough”");
  expect(existsSync(join(settings.out, "arms/rough/health.json"))).toBe(false);
});
