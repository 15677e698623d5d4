// An experiment from its checked input to its results: every search, then every training, then the repairs, then the scores.

import { basename, relative, resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { languageName } from "../../data/languages.js";
import { slotsOf } from "../../model/layout.js";
import { type Model, openModel, parameterCount, weightsDigest } from "../../model/model.js";
import { checkHealth, type Health } from "../../scoring/health.js";
import { lossId } from "../../scoring/kinds/loss.js";
import { outcomeNotices } from "../../scoring/suite.js";
import { percent } from "../../scoring/wording.js";
import { InputError } from "../../support/errors.js";
import { VERSION } from "../../support/files.js";
import { mapValues, mean } from "../../support/lists.js";
import type { Reporter } from "../../support/reporter.js";
import type { RunPlan } from "../../train/plan.js";
import type { Run } from "../run.js";
import { type Arm, trainedArms, trainingOf } from "./arms.js";
import { conclusionsOf } from "./findings.js";
import type { OpenExperiment } from "./index.js";
import { type ArmResult, EXPERIMENT_FORMAT_VERSION, type ExperimentResults, type RunResult } from "./results.js";
import {
  bestRate,
  checkRunFolder,
  closingLoss,
  type FinishedRun,
  finishRepair,
  finishTraining,
  searchStepsOf,
  tryRates,
  typicalCost,
} from "./runs.js";
import { scoreArms } from "./scores.js";
import type { ExperimentSettings } from "./settings.js";

/** How far an arm's two losses, each as a multiple of the first arm's, may part without a notice. A rule of thumb. */
const TOLERATED_FACTOR = 1.1;

type Search = Pick<ArmResult, "lr" | "trials">;

export async function runExperiment(
  experiment: OpenExperiment,
  call: Run<ExperimentSettings>,
): Promise<ExperimentResults> {
  const { reporter, caveats, store } = call;
  const { settings, arms, base, text, suite, backendSettings } = experiment;
  const { out } = settings;

  // All searches come first, so that a rate that no longer fits an arm's folder is refused before the long runs.
  const searches: Record<string, Search> = {};
  for (const arm of trainedArms(arms)) {
    const trials = await tryRates(arm, settings, store, reporter);
    const lr = bestRate(arm, trials, caveats);
    for (const { plan } of arm.runs) await checkRunFolder(plan, lr);
    searches[arm.name] = { lr, trials };
  }

  // By title. Every arm gets its first seed before any gets a second, so that dropping seeds never wastes an arm.
  const finished: Record<string, FinishedRun> = {};
  const trainings = trainedArms(arms).flatMap(({ name, runs }) => runs.map((run, turn) => ({ name, run, turn })));
  for (const { name, run } of trainings.sort((a, b) => a.turn - b.turn)) {
    finished[run.title] = await finishTraining(run, searches[name].lr, reporter, caveats);
  }
  for (const run of arms.flatMap((arm) => (arm.kind === "repaired" ? arm.runs : []))) {
    finished[run.title] = await finishRepair(run, finished[run.source.title], text.withheld, reporter, caveats);
  }

  const models: Record<string, Model> = {};
  for (const [title, { directory, training }] of Object.entries(finished)) {
    // A checkpoint may be an adapter, which lies on its base.
    models[title] = { ...(await openModel(directory, { base: await openModel(training.base) })), name: title };
  }
  const measured = [base, ...Object.values(models)];
  const records = await call.measuring((measurer) => suite.score(measured, measurer), backendSettings);
  for (const notice of outcomeNotices(measured.map(({ name }, at) => [name, records[at]]))) caveats.notice(notice);
  const byArm = arms.map(({ runs }) => runs.map(({ title }) => records[measured.indexOf(models[title])]));
  const scored = scoreArms(experiment, records[0], byArm);

  const armResults: ArmResult[] = [];
  for (const [index, arm] of arms.entries()) {
    const runs: RunResult[] = [];
    for (const [turn, { seed, title }] of arm.runs.entries()) {
      const { directory, training, cost } = finished[title];
      const log = { trainingLoss: closingLoss(training.steps), heldOut: training.heldOut };
      runs.push({
        ...{ seed, cost, checkpoint: relative(out, directory), weightsDigest: await weightsDigest(models[title]) },
        ...(arm.kind === "trained" ? log : { trainingLoss: null, heldOut: [] }),
        ...scored.arms[index].runs[turn],
      });
    }
    const facts = factsOf(arm, searches[trainingOf(arm).name], finished[arm.runs[0].title], experiment);
    armResults.push({ ...facts, ...overRuns(runs), ...scored.arms[index], runs });
  }
  noticeDoubts(arms, armResults, caveats);

  const origin = trainedArms(arms).find(({ runs }) => runs[0].plan.start === base)?.recipe.base;
  const titles = arms.flatMap(({ runs }) => runs.map(({ title }) => title));
  const checked = titles.filter((title) => finished[title].training.base === origin).map((title) => models[title]);
  const health = await checkRuns(experiment, checked, call);

  const { only: _only, out: _out, health: _ofRecipe, ...recipe } = experiment.recipe;
  const { health: _health, ...recorded } = settings;
  const results = {
    formatVersion: EXPERIMENT_FORMAT_VERSION,
    version: VERSION,
    name: settings.name ?? basename(resolve(out)),
    settings: recorded,
    recipe,
    margin: settings.margin,
    steps: armResults[0].steps,
    tokens: armResults[0].tokens,
    searchSteps: armResults.find(({ searchSteps }) => searchSteps !== null)?.searchSteps ?? null,
    outcomes: scored.outcomes,
    base: {
      name: base.name,
      parameters: parameterCount(base),
      weightsDigest: await weightsDigest(base),
      scores: scored.base,
    },
    arms: armResults,
    armPairs: scored.armPairs,
    ...(health && { health }),
  };
  return { ...results, ...conclusionsOf(results), notices: [...caveats.notices] };
}

/** A base that cannot be checked must not cost hours of training their report. */
async function checkRuns(
  { settings, recipe, base, backendSettings }: OpenExperiment,
  models: Model[],
  run: Run,
): Promise<Health | undefined> {
  if (models.length === 0 || (settings.health ?? recipe.health) === false) return undefined;
  try {
    const { health } = await run.measuring(
      (measurer) => checkHealth(base, models, measurer, run.reporter),
      backendSettings,
    );
    return { ...health, ok: health.models.every(({ ok }) => ok), best: null };
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    run.caveats.notice(`The arms' health could not be checked: ${error.message}`);
    return undefined;
  }
}

type OverRuns = Pick<ArmResult, "cost" | "trainingLoss" | "checkpoint" | "weightsDigest" | "heldOut">;
type Facts = Omit<ArmResult, keyof OverRuns | "scores" | "gains" | "gain" | "forgetting" | "coversSeeds" | "runs">;

function factsOf(arm: Arm, { lr, trials }: Search, { training }: FinishedRun, { settings }: OpenExperiment): Facts {
  const trained = trainingOf(arm);
  const { plan } = trained.runs[0];
  const isSearched = arm.kind === "trained" && trials.length > 0;
  return {
    name: arm.name,
    selector: trained.selector,
    overrides: trained.overrides,
    repairOf: arm.kind === "repaired" ? trained.name : null,
    layers: layersOf(plan),
    trainedParameters: training.trainedParameters,
    steps: plan.steps,
    tokens: training.tokens,
    lr,
    trials: isSearched ? trials : [],
    searchSteps: isSearched ? searchStepsOf(settings, trained) : null,
  };
}

function layersOf({ trained, start }: RunPlan): number[] {
  const names = new Set(trained);
  const slots = slotsOf(start.architecture).filter(({ name }) => names.has(name));
  return [...new Set(slots.flatMap(({ layer }) => layer ?? []))];
}

function overRuns(runs: RunResult[]): OverRuns {
  const [{ checkpoint, weightsDigest: digest, heldOut }] = runs;
  const losses = runs.flatMap(({ trainingLoss }) => trainingLoss ?? []);
  return {
    cost: typicalCost(runs.map(({ cost }) => cost)),
    trainingLoss: losses.length > 0 ? mean(losses) : null,
    checkpoint,
    weightsDigest: digest,
    heldOut: heldOut.map(({ step, bitsPerByte }, index) => ({
      step,
      bitsPerByte: mapValues(bitsPerByte, (_, name) => mean(runs.map((run) => run.heldOut[index].bitsPerByte[name]))),
    })),
  };
}

/** What makes the arms less comparable than they look. */
function noticeDoubts(arms: Arm[], results: ArmResult[], caveats: Reporter): void {
  const conditions = new Set(results.flatMap(({ runs }) => runs.flatMap(({ cost }) => cost?.conditions ?? [])));
  if (conditions.size > 1) {
    caveats.notice(`The arms' times and memory do not compare, since they ran on: ${[...conditions].join("; ")}.`);
  }
  for (const { name, runs } of results) {
    if (new Set(runs.map((run) => run.weightsDigest)).size === runs.length) continue;
    caveats.notice(
      `Two seeds of ${name} gave the same weights, so they show nothing of chance. A seed only orders the windows: give a longer corpus.`,
    );
  }
  const [first] = trainedArms(arms);
  const isAlike = (arm: Arm): boolean => arm.kind === "trained" && sharesBatches(arm.runs[0].plan, first.runs[0].plan);
  const alike = results.filter((_, index) => isAlike(arms[index]));
  const languages = first.runs[0].plan.languages.map(({ name }) => name);
  for (const notice of disagreements(alike, languages)) caveats.notice(notice);
}

/** Whether two runs with one seed would take the same tokens in each step. Only then do their training losses compare. */
function sharesBatches(first: RunPlan, second: RunPlan): boolean {
  const streamOf = ({ languages, mixture, window, settings, start }: RunPlan): unknown[] => [
    languages.map(({ corpora }) => corpora.map(({ digest }) => digest)),
    [mixture, window, settings.batch, start.tokenizer.digest],
  ];
  return isDeepStrictEqual(streamOf(first), streamOf(second));
}

/** Notices for the arms whose held-out loss tells another story. A mix's training loss is that of no one language. */
export function disagreements([first, ...others]: ArmResult[], trainedLanguages: string[]): string[] {
  const [language] = trainedLanguages;
  const id = lossId(language);
  if (trainedLanguages.length !== 1 || !Object.hasOwn(first.scores, id)) return [];
  return others.flatMap(({ name, scores, trainingLoss }) => {
    if (trainingLoss === null || first.trainingLoss === null) return [];
    const heldOut = scores[id].value / first.scores[id].value;
    const training = trainingLoss / first.trainingLoss;
    if (Math.max(heldOut / training, training / heldOut) <= TOLERATED_FACTOR) return [];
    return (
      `${name} has ${percent(heldOut)} of the held-out ${languageName(language)} loss of ${first.name}, but ${percent(training)} of its ` +
      "training loss. The held-out text may be of another kind, or show overfitting. Do not rank this arm by one loss alone."
    );
  });
}
