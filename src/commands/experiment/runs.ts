// An arm's runs, which try a rate, train or repair: what to check first, the work that is left, and its cost.

import { rm } from "node:fs/promises";
import { availableParallelism, cpus } from "node:os";
import { join } from "node:path";
import { z } from "zod";
import type { Backend } from "../../backend/backend.js";
import { leastBy } from "../../stats/descriptive.js";
import type { Store } from "../../store/store.js";
import { InputError } from "../../support/errors.js";
import { digestOf, jsonText, kindOfPath, readJsonObject, writeAtomically } from "../../support/files.js";
import { mean, sum } from "../../support/lists.js";
import { checkOutputFolder, takeOutputFolder } from "../../support/output-folder.js";
import { type Reporter, silentReporter } from "../../support/reporter.js";
import { formatBytes } from "../../support/settings.js";
import { diskNeeds, identityOf, readRunRecord, textRecordOf } from "../../train/checkpoints.js";
import { planRun, type RunPlan, workloadOf } from "../../train/plan.js";
import type { Settings } from "../../train/recipe.js";
import { checkpointAt, listCheckpoints } from "../../train/run-folder.js";
import { DivergenceError, type TrainingResult, train } from "../../train/train.js";
import { settlePlan } from "../../train/trainer.js";
import { bytesOfBlend, openRepair } from "../repair/index.js";
import type { RepairedArm, RepairRun, TrainedArm, TrainingRun } from "./arms.js";
import type { ArmCost, Trial } from "./results.js";
import type { ExperimentSettings } from "./settings.js";
import { inWorker, type Jobs } from "./worker-process.js";

/** A run that has ended, in its model's folder. */
export interface FinishedRun {
  directory: string;
  /** For a repair, that of the run which it repaired. */
  training: TrainingResult;
  cost: ArmCost | null;
}

/** For `catch`: says what a refusal means in an experiment. */
function reworded(wording: (message: string) => string, Kind = InputError): (error: unknown) => never {
  return (error) => {
    throw error instanceof Kind ? new InputError(wording(error.message)) : error;
  };
}

/** A run's folder may hold only that run. Without `lr`, any rate passes. */
export async function checkRunFolder(plan: RunPlan, lr: number | undefined): Promise<void> {
  const { out } = plan.settings;
  const refuse = reworded((message) => `${message} To train only this arm anew, rename it or remove its folder.`);
  await checkOutputFolder(out, "train").catch(refuse);
  if ((await stepsTaken(plan)) === 0) return;
  const { settings, content } = await identityOf(plan);
  const { lr: _planned, ...others } = settings;
  await readRunRecord(out, { settings: lr ? { ...others, lr } : others, content }).catch(refuse);
}

async function stepsTaken({ settings }: RunPlan): Promise<number> {
  return (await listCheckpoints(settings.out).catch(() => [])).at(-1)?.step ?? 0;
}

/** Checks memory for the runs that have steps left, and gives the bytes that they will write. */
export async function checkTrainingRoom({ runs }: TrainedArm, backend: Backend): Promise<number> {
  let needed = 0;
  for (const { plan } of runs) {
    const taken = await stepsTaken(plan);
    if (taken >= plan.steps) continue;
    needed += diskNeeds(plan, taken).needed;
    if (plan.settings.executor === "local") settlePlan(workloadOf(plan), backend.budget);
  }
  return needed;
}

/** What bears on the results goes to `caveats`. */
export async function finishTraining(
  { title, plan }: TrainingRun,
  lr: number,
  reporter: Reporter,
  caveats: Reporter,
): Promise<FinishedRun> {
  const { out } = plan.settings;
  const refuse = reworded(
    (message) => `${message} In an experiment, remove ${out} and give lower --rates.`,
    DivergenceError,
  );
  const recipe = { ...plan.settings, lr, health: false };
  // A run that has ended is only read, so it needs no process of its own.
  const hasEnded = (await stepsTaken(plan)) >= plan.steps;
  const training: Jobs["train"]["result"] = await (hasEnded
    ? train(recipe, { reporter })
    : inWorker(title, "train", recipe, reporter).catch(refuse));
  const timedSteps = plan.steps - training.resumedFrom;
  if (timedSteps > 0) {
    const cost: ArmCost = {
      seconds: (training.trainingSeconds * plan.steps) / timedSteps,
      processorSeconds: training.processorSecondsPerStep && training.processorSecondsPerStep * plan.steps,
      timedSteps,
      peakMemory: training.peakMemory,
      conditions: conditionsOf(plan.settings),
    };
    await writeCost(out, { cost, notices: training.notices.filter((notice) => !notice.startsWith("Resuming from ")) });
  }
  const { cost = null, notices = [] } = (await readCost(out)) ?? {};
  for (const notice of notices) caveats.notice(notice);
  if (!cost) caveats.notice(`The time and memory of ${title} were lost. Remove ${out} to train it again.`);
  else if (cost.timedSteps < plan.steps) {
    caveats.notice(`${title} was resumed, so its time is scaled up from its last ${cost.timedSteps} steps.`);
  }
  return { directory: checkpointAt(out, plan.steps).directory, training, cost };
}

/** Gives the bytes that the repairs will write. They never see the `withheld` rows, on which the experiment scores. */
export async function checkRepair(
  { name, source, runs }: RepairedArm,
  withheld: ReadonlySet<string>,
  backend: Backend,
  reporter: Reporter,
): Promise<number> {
  const planned = new Map([[source.name, await textRecordOf(source.runs[0].plan)]]);
  const refuse = reworded((message) => `In the arm ${name}: ${message}`);
  let needed = 0;
  for (const { title, settings, source: run } of runs) {
    // Until there is a checkpoint, the base stands in for it: the two have one shape and one tokenizer.
    const model = (await stepsTaken(run.plan)) < run.plan.steps ? settings.base : settings.model;
    const own = { ...reporter, notice: (text: string): void => reporter.notice(`${title}: ${text}`) };
    const opened = await openRepair({ ...settings, model }, backend, own, { without: withheld, planned }).catch(refuse);
    if (!opened.hasModel) needed += bytesOfBlend(opened);
  }
  return needed;
}

/** Its cost includes that of `source`. What bears on the results goes to `caveats`. */
export async function finishRepair(
  { title, settings, source: run }: RepairRun,
  source: FinishedRun,
  withheld: ReadonlySet<string>,
  reporter: Reporter,
  caveats: Reporter,
): Promise<FinishedRun> {
  const { out } = settings;
  // A repair that finds some of its work in the store is quicker than it would be.
  const isWhole = (await kindOfPath(join(out, "store"))) === "missing";
  const job = { settings, withheld: [...withheld] };
  const lock = await takeOutputFolder(out, "repair", reporter);
  const done = await inWorker(title, "repair", job, { ...reporter, notice: () => {} }).finally(lock.release);
  const { identity, seconds, processorSeconds, peakMemory, notices, modelPath } = done;
  for (const notice of notices) caveats.notice(`${title}: ${notice}`);
  if (!modelPath) caveats.notice(`${title} is therefore ${run.title} as it was trained.`);

  const timed = { seconds, processorSeconds, timedSteps: 0, peakMemory, conditions: conditionsOf(run.plan.settings) };
  if (isWhole) await writeCost(out, { cost: timed, notices, identity });
  const record = await readCost(out);
  const own = record?.identity === identity ? record.cost : null;
  if (!own) {
    caveats.notice(`${title} was not repaired in one go, so its cost is not known. Remove ${out} to measure it.`);
  }
  const cost = own && source.cost && totalCost([source.cost, own]);
  return { directory: modelPath ?? source.directory, training: source.training, cost };
}

/** A finished run cannot say what it cost, or what it warned of, so both are kept in its folder. */
const FILE = "arm.json";

const recordSchema = z.object({
  formatVersion: z.literal(1),
  cost: z.object({
    seconds: z.number(),
    processorSeconds: z.number().optional(),
    timedSteps: z.number(),
    peakMemory: z.number(),
    conditions: z.string(),
  }),
  notices: z.array(z.string()),
  /** Of a repair, whose folder may go on to hold another. */
  identity: z.string().optional(),
});

type CostRecord = Omit<z.infer<typeof recordSchema>, "formatVersion">;

async function writeCost(folder: string, record: CostRecord): Promise<void> {
  await writeAtomically(join(folder, FILE), jsonText({ formatVersion: 1, ...record }));
}

/** Undefined where the file is missing or damaged. */
async function readCost(folder: string): Promise<CostRecord | undefined> {
  return recordSchema.safeParse(await readJsonObject(join(folder, FILE)).catch(() => undefined)).data;
}

function conditionsOf(settings: Settings): string {
  const { threads = availableParallelism(), engine, device, precision, memory, processes, microBatch } = settings;
  const given = { threads, engine, device, precision, memory: memory && formatBytes(memory), processes, microBatch };
  const stated = Object.entries(given).flatMap(([key, value]) => (value ? `${key} ${value}` : []));
  return [cpus()[0]?.model ?? "unknown CPU", ...stated].join(", ");
}

/** Of pieces of work that are done one after another. */
function totalCost(costs: ArmCost[], combine: (seconds: number[]) => number = sum): ArmCost {
  const onProcessor = costs.flatMap(({ processorSeconds }) => processorSeconds ?? []);
  return {
    seconds: combine(costs.map(({ seconds }) => seconds)),
    processorSeconds: onProcessor.length === costs.length ? combine(onProcessor) : undefined,
    timedSteps: sum(costs.map(({ timedSteps }) => timedSteps)),
    peakMemory: Math.max(...costs.map(({ peakMemory }) => peakMemory)),
    conditions: [...new Set(costs.map(({ conditions }) => conditions))].join("; "),
  };
}

/** Of one of an arm's runs, going by those whose cost is known. */
export function typicalCost(costs: (ArmCost | null)[]): ArmCost | null {
  const known = costs.filter((cost) => cost !== null);
  if (known.length === 0) return null;
  const timedSteps = Math.min(...known.map((cost) => cost.timedSteps));
  return { ...totalCost(known, mean), timedSteps };
}

// A small part of a model often wants a higher rate than the whole, so one rate for all arms would be unfair to some.
// Each rate gets a short run with the whole schedule, and is judged on that run's last batches. The model has not seen
// those when it is scored on them, and they are the same for every rate. No held-out score enters the choice.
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
  const refuse = reworded((message) => `A trial of a rate cannot be planned, so raise --search-steps. (${message})`);
  await planRun(trialRecipe(arm, settings), silentReporter).catch(refuse);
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
