// An experiment from its checked input to its results: every search, then every arm, then the scores.

import { basename, join, relative, resolve } from "node:path";
import { withBackend } from "../backend/open.js";
import { slotsOf } from "../model/layout.js";
import { openModel, weightsDigest } from "../model/model.js";
import { type OutcomeRecords, planOutcomes } from "../store/outcomes.js";
import { changeBetween, swapScoreOf } from "../store/paired-scores.js";
import { type Outcome, scoreOf, scorersOf } from "../store/scores.js";
import { Store } from "../store/store.js";
import { Workbench } from "../store/workbench.js";
import type { Reporter } from "../support/reporter.js";
import { VERSION } from "../support/version.js";
import { checkpointAt } from "../train/run/checkpoints.js";
import type { OpenExperiment } from "./check.js";
import { type Arm, checkArmFolder } from "./check.js";
import { findingsOf } from "./findings.js";
import { bestRate, searchStepsOf, tryRates } from "./rate-search.js";
import type { ArmResult, Scores } from "./results.js";
import { EXPERIMENT_FORMAT_VERSION, type ExperimentResults, type Trial } from "./results.js";
import { trainArm } from "./train-arm.js";
import { closingLoss, disagreements } from "./training-loss.js";

/** What bears on the results goes to `findings`, and is kept. What befell this one call goes only to `reporter`. */
export async function runExperiment(
  experiment: OpenExperiment,
  reporter: Reporter,
  findings: Reporter & { notices: string[] },
): Promise<ExperimentResults> {
  const { settings, arms, backendSettings } = experiment;
  const { out } = settings;
  const store = new Store(join(out, "store"), reporter);

  // All searches come first, so that a rate that no longer fits an arm's folder is refused before the long runs.
  const searched: { arm: Arm; trials: Trial[]; lr: number }[] = [];
  for (const arm of arms) {
    const trials = await tryRates(arm, settings, store, reporter);
    const lr = bestRate(arm, trials, findings);
    await checkArmFolder(arm.plan, lr);
    searched.push({ arm, trials, lr });
  }

  const trained = [];
  for (const { arm, trials, lr } of searched) {
    const { training, cost, notices } = await trainArm(arm, lr, reporter);
    const { name, selector, plan } = arm;
    for (const notice of notices) findings.notice(notice);
    if (!cost) findings.notice(`The time and memory of ${name} were lost. Remove ${training.out} to train it again.`);
    else if (cost.timedSteps < plan.steps) {
      findings.notice(`${name} was resumed, so its time is scaled up from its last ${cost.timedSteps} steps.`);
    }
    const { directory } = checkpointAt(training.out, plan.steps);
    const model = { ...(await openModel(directory)), name };
    const { trainedParameters, heldOut } = training;
    const trainingLoss = closingLoss(training.steps);
    const facts = { name, selector, layers: layersOf(arm), trainedParameters, lr, trials, cost, trainingLoss, heldOut };
    const saved = { checkpoint: relative(out, directory), weightsDigest: await weightsDigest(model) };
    trained.push({ model, training, facts: { ...facts, ...saved } });
  }

  const conditions = new Set(trained.flatMap(({ facts }) => facts.cost?.conditions ?? []));
  if (conditions.size > 1) {
    findings.notice(`The arms' times and memory do not compare, since they ran on: ${[...conditions].join("; ")}.`);
  }

  const { plan } = arms[0];
  const scoring = [plan.start, ...trained.map(({ model }) => model)].map((model) =>
    planOutcomes(experiment.measurements, model, findings),
  );
  const requests = scoring.flatMap((work) => work.requests);
  const outcomes = await withBackend(backendSettings, reporter, async (backend) => {
    const workbench = new Workbench(store, backend, reporter);
    await workbench.complete("Scoring", requests).finally(() => workbench.close());
    await workbench.flush();
    const gathered = [];
    for (const work of scoring) gathered.push(await work.gather(workbench));
    return gathered;
  });
  const scored = scoreArms(experiment, outcomes[0], outcomes.slice(1));

  const { only: _only, out: _out, ...recipe } = plan.settings;
  const { tokens, totalParameters: parameters } = trained[0].training;
  const results = {
    formatVersion: EXPERIMENT_FORMAT_VERSION,
    version: VERSION,
    name: settings.name ?? basename(resolve(out)),
    settings,
    recipe,
    margin: settings.margin,
    steps: plan.steps,
    tokens,
    searchSteps: settings.rates ? searchStepsOf(settings, arms[0]) : null,
    outcomes: scored.outcomes,
    base: { name: plan.start.name, parameters, weightsDigest: await weightsDigest(plan.start), scores: scored.base },
    arms: trained.map(({ facts }, index) => ({ ...facts, ...scored.arms[index] })),
  };
  const languages = plan.languages.map(({ name }) => name);
  for (const notice of disagreements(results.arms, languages)) findings.notice(notice);
  return { ...results, findings: findingsOf(results), notices: [...findings.notices] };
}

function layersOf({ plan }: Arm): number[] {
  const names = new Set(plan.trained);
  const slots = slotsOf(plan.start.architecture).filter(({ name }) => names.has(name));
  return [...new Set(slots.flatMap(({ layer }) => layer ?? []))];
}

interface Scored {
  outcomes: Outcome[];
  base: Scores;
  arms: Pick<ArmResult, "scores" | "gains">[];
}

/** An arm stands to the first arm as a swap does to its checkpoint, and is judged by the same statistics. */
function scoreArms({ settings, tasks }: OpenExperiment, base: OutcomeRecords, arms: OutcomeRecords[]): Scored {
  const scored: Scored = { outcomes: [], base: {}, arms: arms.map(() => ({ scores: {}, gains: {} })) };
  for (const scorer of scorersOf({ base, tasks, targetLanguage: Object.keys(base.retrieval)[0], splitHalf: false })) {
    const { id } = scorer.outcome;
    const [before, ...after] = [base, ...arms].flatMap((model) => scorer.measure(model) ?? []);
    const reference = { ...scorer, base: before, cpt: after[0] };
    scored.outcomes.push(scorer.outcome);
    scored.base[id] = swapScoreOf(before, reference, settings.margin);
    for (const [index, own] of after.entries()) {
      scored.arms[index].scores[id] = index === 0 ? scoreOf(own) : swapScoreOf(own, reference, settings.margin);
      scored.arms[index].gains[id] = changeBetween(own.sample, before.sample);
    }
  }
  return scored;
}
