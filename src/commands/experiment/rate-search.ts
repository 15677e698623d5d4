// A small part of a model often wants a higher rate than the whole, so one rate for all arms would be unfair to some.
// Each rate gets a short run with the whole schedule, and is judged on that run's last batches. The model has not seen
// those when it is scored on them, and they are the same for every rate. No held-out score enters the choice.
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { leastBy } from "../../stats/descriptive.js";
import type { Store } from "../../store/store.js";
import { InputError } from "../../support/errors.js";
import { digestOf } from "../../support/files.js";
import { mean } from "../../support/lists.js";
import { type Reporter, silentReporter } from "../../support/reporter.js";
import { identityOf } from "../../train/checkpoints.js";
import { planRun } from "../../train/plan.js";
import type { Settings } from "../../train/recipe.js";
import { DivergenceError } from "../../train/train.js";
import type { TrainedArm } from "./arms.js";
import type { Trial } from "./results.js";
import type { ExperimentSettings } from "./settings.js";
import { inWorker } from "./worker-process.js";

const DEFAULT_SHARE_OF_STEPS = 1 / 20;

export function searchStepsOf({ searchSteps }: ExperimentSettings, { runs: [{ plan }] }: TrainedArm): number {
  return searchSteps ?? Math.max(2, Math.round(plan.steps * DEFAULT_SHARE_OF_STEPS));
}

function trialRecipe(arm: TrainedArm, settings: ExperimentSettings): Settings {
  const steps = searchStepsOf(settings, arm);
  const short = { steps, tokens: undefined, saveEvery: steps, heldOutBytes: 0, out: join(settings.out, "trial") };
  return { ...arm.recipe, ...short };
}

export async function checkTrial(arm: TrainedArm, settings: ExperimentSettings): Promise<void> {
  if (!arm.rates) return;
  await planRun(trialRecipe(arm, settings), silentReporter).catch((error: unknown) => {
    if (!(error instanceof InputError)) throw error;
    throw new InputError(`A trial of a rate cannot be planned, so raise --search-steps. (${error.message})`);
  });
}

/** In order of rate. Empty where there is no search. */
export async function tryRates(
  arm: TrainedArm,
  settings: ExperimentSettings,
  store: Store,
  reporter: Reporter,
): Promise<Trial[]> {
  if (!arm.rates) return [];
  // The rate is no part of planning, which reads the model and the corpora.
  const plan = await planRun(trialRecipe(arm, settings), silentReporter);
  const trials: Trial[] = [];
  for (const lr of arm.rates.toSorted((a, b) => a - b)) {
    const recipe = { ...plan.settings, lr };
    const title = `${arm.name}, trying ${lr}`;
    const key = digestOf(["trial", await identityOf({ ...plan, settings: recipe })]);
    const stored = (await store.read(key)) as Trial | undefined;
    const trial = stored ?? { lr, loss: await finalLoss(title, recipe, reporter) };
    if (!stored) await store.write(key, title, trial);
    trials.push(trial);
  }
  return trials;
}

async function finalLoss(title: string, recipe: Settings, reporter: Reporter): Promise<number | null> {
  const discard = (): Promise<void> => rm(recipe.out, { recursive: true, force: true });
  await discard();
  try {
    // Notices of a trial would be mistaken for those of the arm.
    const { steps } = await inWorker(title, "train", recipe, { ...reporter, notice: () => {} });
    return closingLoss(steps);
  } catch (error) {
    if (error instanceof DivergenceError) return null;
    throw error;
  } finally {
    await discard();
  }
}

export function bestRate({ name, recipe }: TrainedArm, trials: Trial[], reporter: Reporter): number {
  if (trials.length === 0) return recipe.lr;
  const best = leastBy(trials, ({ loss }) => loss ?? Infinity);
  if (!best || best.loss === null) throw new InputError(`The arm ${name} diverged at every rate. Give lower --rates.`);
  if (best === trials[0] || best === trials.at(-1)) {
    const [end, beyond] = best === trials[0] ? ["lowest", "lower"] : ["highest", "higher"];
    reporter.notice(`${name} did best at the ${end} rate tried, ${best.lr}, so a ${beyond} one may be better still.`);
  }
  return best.lr;
}

const CLOSING_SHARE = 1 / 4;

/** The mean loss of the last quarter of a run's steps. */
export function closingLoss(steps: readonly { loss: number }[]): number {
  return mean(steps.slice(-Math.ceil(steps.length * CLOSING_SHARE)).map(({ loss }) => loss));
}
