// `experiment`. It first plans every run and reads all the data, so that nothing is found wrong after hours of training.

import type { Backend } from "../../backend/backend.js";
import { withBackend } from "../../backend/open.js";
import type { BackendSettings } from "../../backend/settings.js";
import { withLongOnesCut } from "../../measure/passages.js";
import type { Model } from "../../model/model.js";
import { openSuite, type Suite } from "../../scoring/suite.js";
import { leastBy } from "../../stats/descriptive.js";
import type { Problems } from "../../support/errors.js";
import { digestOf, freeDiskBytes } from "../../support/files.js";
import { groupBy } from "../../support/lists.js";
import type { Reporter } from "../../support/reporter.js";
import { formatBytes } from "../../support/settings.js";
import { backendSettingsOf } from "../../train/plan.js";
import type { Settings } from "../../train/recipe.js";
import { EXPERIMENT, type Main } from "../declarations.js";
import { libraryFunction } from "../run.js";
import {
  type Arm,
  type CommonText,
  commonText,
  planArms,
  readSharedRecipe,
  type TrainedArm,
  trainedArms,
  trainingOf,
  whereOf,
} from "./arms.js";
import type { ExperimentResults } from "./results.js";
import { runExperiment } from "./run.js";
import { checkRepair, checkRunFolder, checkTrainingRoom, checkTrial } from "./runs.js";
import type { Experiment, ExperimentSettings } from "./settings.js";

export interface ExperimentOutcome {
  results: ExperimentResults;
  reportPath: string;
}

/** Trains each arm from one recipe, scores them, and writes `experiment.json` and a report. */
export const experiment = libraryFunction(EXPERIMENT, async (run): Promise<ExperimentOutcome> => {
  const { settings } = run;
  const opened = await openExperiment(settings, run.caveats, run.problems);
  await run.claim();
  const results = await run.save("experiment.json", await runExperiment(opened, run));
  return { results, reportPath: await (await import("./page.js")).writeExperimentReport(results, settings.out) };
});

export const main: Main = async (given: Experiment, { reporter }) => {
  const { results, reportPath } = await experiment(given, { reporter });
  const { summarise } = await import("./page.js");
  return { json: results, content: () => [...summarise(results), `Report: ${reportPath}`] };
};

export interface OpenExperiment {
  settings: ExperimentSettings;
  /** Without any arm's keys. */
  recipe: Settings;
  /** What every arm's gain and forgetting are measured from. */
  base: Model;
  /** At least one of them trains. */
  arms: Arm[];
  text: CommonText;
  suite: Suite;
  /** For the scoring. */
  backendSettings: BackendSettings;
}

/** Throws one `InputError` that lists every problem. */
async function openExperiment(
  settings: ExperimentSettings,
  reporter: Reporter,
  problems: Problems,
): Promise<OpenExperiment> {
  const recipe = await problems.attempt(() => readSharedRecipe(settings, reporter));
  const arms = recipe ? await planArms({ settings, shared: recipe, reporter }, problems) : [];
  const trained = trainedArms(arms);
  for (const arm of trained) {
    // A search's rate is not known yet.
    for (const { plan } of arm.runs)
      await problems.attempt(() => checkRunFolder(plan, arm.rates ? undefined : arm.recipe.lr));
    await problems.attempt(() => checkTrial(arm, settings));
  }
  const starts = recipe ? startsOf(trained, recipe, reporter) : [];
  const text =
    trained.length > 0 ? await problems.attempt(() => commonText(trained, settings.target, reporter)) : undefined;

  // A model from scratch is scored in pieces of its window, so all are scored in those of the shortest such window.
  const windows = trained.flatMap(({ runs: [{ plan }] }) => (plan.settings.base ? [] : plan.window));
  const { separateLines } = recipe ?? {};
  // The intervals need many passages.
  const cut = (own: string[]): string[] => (separateLines ? withLongOnesCut(own) : own);
  const passages = new Map([...(text?.passages ?? [])].map(([language, own]) => [language, cut(own)]));
  const scoring = { ...settings, separateLines, window: leastBy(windows, Number) };
  const options = { models: starts, base: starts[0], passages, targets: () => text?.targets ?? [] };
  const suite = (await openSuite(scoring, options, problems, reporter))?.suite;
  if (!recipe || !suite || !text) throw problems.toError();
  const backendSettings = backendSettingsOf(recipe);
  const experiment = { settings, recipe, base: starts[0], arms, text, suite, backendSettings };
  await checkRoom(experiment, starts, problems, reporter);
  if (problems.any) throw problems.toError();
  return experiment;
}

/** The distinct models that arms start from. The first is the base: the recipe's, if any arm starts from that. */
function startsOf(arms: TrainedArm[], shared: Settings, reporter: Reporter): Model[] {
  const startOf = ({ base, config, tokenizer }: Settings): string => digestOf([base, config, tokenizer]);
  const groups = [...groupBy(arms, ({ recipe }) => startOf(recipe))]
    .sort(([a], [b]) => Number(b === startOf(shared)) - Number(a === startOf(shared)))
    .map(([, same]) => same);
  const starts = groups.map(([arm]) => arm.runs[0].plan.start);
  for (const { name, recipe } of groups.slice(1).flat()) {
    reporter.notice(
      `${name} starts from ${recipe.base ?? "random weights"}. Its gain and forgetting are measured from ` +
        `${starts[0].name}, as every arm's are, so they include how the two differed before any training.`,
    );
  }
  return starts;
}

/** Memory on each device that is asked for, and disk, for the work that is left. */
async function checkRoom(
  { settings, arms, text, suite, backendSettings }: OpenExperiment,
  starts: Model[],
  problems: Problems,
  reporter: Reporter,
): Promise<void> {
  let needed = 0;
  // Each gives the bytes that it will write.
  const checks: { where: BackendSettings; check(backend: Backend): Promise<number> }[] = [
    { where: backendSettings, check: (backend) => suite.check(starts, backend, problems).then(() => 0) },
    ...arms.map((arm) => ({
      where: backendSettingsOf(trainingOf(arm).recipe),
      check: (backend: Backend) =>
        arm.kind === "trained" ? checkTrainingRoom(arm, backend) : checkRepair(arm, text.withheld, backend, reporter),
    })),
  ];
  for (const same of groupBy(checks, ({ where }) => digestOf(whereOf(where))).values()) {
    // Closed again at once, since each run's own process needs the device.
    const checkAll = async (backend: Backend): Promise<void> => {
      for (const { check } of same) needed += (await problems.attempt(() => check(backend))) ?? 0;
    };
    await problems.attempt(() => withBackend(same[0].where, reporter, checkAll));
  }
  const free = await freeDiskBytes(settings.out);
  if (needed <= free) return;
  problems.add(
    `${settings.out} has ${formatBytes(free)} free, but the arms' checkpoints need ${formatBytes(needed)}. Free some space, or raise the recipe's saveEvery.`,
  );
}
