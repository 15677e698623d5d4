// One call of `train`: it plans the run, starts or resumes it in its folder, and says what came of it.

import { rm } from "node:fs/promises";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import type { Backend } from "../backend/backend.js";
import { enginesFor, withBackend } from "../backend/open.js";
import { noticePrecision } from "../backend/settings.js";
import { CHUNK_ELEMENTS } from "../checkpoint/tensor.js";
import { type Cluster, findCluster, launchWorkers } from "../cluster/torchrun.js";
import { NotFiniteError } from "../engine/head.js";
import { bitsPerByte } from "../measure/loss.js";
import { checkScoringMemory, measureOne } from "../measure/measurement.js";
import { type Model, openModel, parameterCount, tensorOf } from "../model/model.js";
import { checkHealth, type Health, healthSchema } from "../scoring/health.js";
import { Measurer } from "../store/measurer.js";
import { codeOf, InputError, messageOf } from "../support/errors.js";
import { cacheFolder, jsonText, readJsonObject, VERSION, writeAtomically } from "../support/files.js";
import { allFinite, product, sum } from "../support/lists.js";
import type { Lock } from "../support/lock.js";
import { checkOutputFolder, takeOutputFolder } from "../support/output-folder.js";
import { type Reporter, recordNotices, silentReporter } from "../support/reporter.js";
import { parseUserSettings } from "../support/settings.js";
import {
  anotherRun,
  cardOfRun,
  checkDiskSpace,
  identityOf,
  openForResuming,
  type RunCard,
  type RunIdentity,
  readRunRecord,
  saveCheckpoint,
  saveInitialModel,
  writeRunRecord,
} from "./checkpoints.js";
import type { Executor } from "./executors.js";
import { startLocalExecutor, startTorchrunExecutor } from "./executors.js";
import { learnedParameters } from "./parts.js";
import { backendSettingsOf, heldOutLosses, planRun, type RunPlan, workloadOf } from "./plan.js";
import { learningRateAt, type Recipe, recipeSchema } from "./recipe.js";
import type { TrainingStep } from "./run-folder.js";
import {
  checkpointAt,
  initialFolder,
  listCheckpoints,
  type RunLog,
  readLog,
  removeLeftovers,
  removeOlderOptimizerStates,
  type SavedCheckpoint,
} from "./run-folder.js";
import { openReplayStream, type ReplayStream, type ReplayUse } from "./self-replay.js";
import type { TokenStream } from "./token-stream.js";
import { openTokenStream, type TextUse } from "./token-stream.js";
import { settlePlan } from "./trainer.js";

/** What one call did, as against the run, which may span many. */
interface Effort {
  /** The step of the checkpoint that it started from; 0 for a new run, and the last step for a finished one. */
  resumedFrom: number;
  /** In steps, without tokenizing, scoring and saving. */
  trainingSeconds: number;
  /** The most that one training process held, in bytes; 0 if none ran. */
  peakMemory: number;
}

export interface TrainingResult extends RunLog, Effort {
  out: string;
  /** What to give `study --base`: the base, or the saved initial model of a run from scratch. */
  base: string;
  checkpoints: SavedCheckpoint[];
  trainedParameters: number;
  totalParameters: number;
  /** Trained on, over the whole run. */
  tokens: number;
  text: TextUse[];
  /** What self-replay added to those tokens. */
  selfReplay?: ReplayUse;
  /** Of the last checkpoint. Absent from scratch, on a further node, or where the checks were left out or failed. */
  health?: Health;
  notices: string[];
}

type RunSummary = RunLog & Effort & Pick<TrainingResult, "text" | "health">;

export interface TrainingOptions extends TrainingCallbacks {
  reporter?: Reporter;
}

interface TrainingContext extends TrainingCallbacks {
  plan: RunPlan;
  identity: RunIdentity;
  cluster: Cluster | undefined;
  reporter: Reporter;
}

/** Trains as `recipe` says, into `recipe.out`. Called again, it resumes from the newest checkpoint there. */
export async function train(recipe: Recipe, options: TrainingOptions = {}): Promise<TrainingResult> {
  const settings = parseUserSettings(recipeSchema, recipe, "train");
  const reporter = recordNotices(options.reporter);
  try {
    await checkOutputFolder(settings.out, "train");
    const cluster = settings.executor === "torchrun" ? await findCluster(settings, reporter) : undefined;
    enginesFor(backendSettingsOf(settings));
    noticePrecision(settings.precision, reporter);
    const plan = await planRun(settings, reporter);
    const context = { ...options, plan, identity: await identityOf(plan), cluster, reporter };
    const outcome = cluster && cluster.nodeRank > 0 ? await follow(context, cluster) : await lead(context);
    return await resultOf(plan, outcome, reporter.notices);
  } catch (error) {
    if (!["ENOSPC", "EDQUOT", "EFBIG", "EROFS", "EACCES"].includes(codeOf(error) ?? "")) throw error;
    throw new InputError(
      `Training has stopped (${messageOf(error)}). It writes to ${settings.out} and ${cacheFolder()}: check their free ` +
        "space and permissions, or move the second with CPTSCOPE_CACHE. Then run the same command again: finished " +
        "checkpoints are safe.",
    );
  }
}

async function lead(context: TrainingContext): Promise<RunSummary> {
  const { out } = context.plan.settings;
  const lock = await takeOutputFolder(out, "train", context.reporter);
  try {
    await removeLeftovers(out);
    const finished = await finishedRun(context);
    if (!finished) {
      const where = backendSettingsOf(context.plan.settings);
      const run = await withBackend(where, context.reporter, (backend) => trainToTheEnd({ ...context, backend }, lock));
      return { ...run, ...(await lastHealth(context, false)) };
    }
    await removeOlderOptimizerStates(out);
    context.reporter.notice(`${out} already holds the whole run.`);
    return { ...finished, ...(await lastHealth(context, true)) };
  } finally {
    await lock.release();
  }
}

/** Another release may set other limits, so it checks again. */
const storedHealth = z.object({ formatVersion: z.literal(1), version: z.literal(VERSION), health: healthSchema });

/** The checkpoints are whole by now, and no failure here may count as one of the training. */
async function lastHealth({ plan, reporter }: TrainingContext, wasFinished: boolean): Promise<{ health?: Health }> {
  const { out, base, health: isWanted = true } = plan.settings;
  const path = join(out, "health.json");
  try {
    if (!wasFinished) await rm(path, { force: true });
    if (!base || !isWanted) return {};
    const stored = storedHealth.safeParse(await readJsonObject(path).catch(() => undefined)).data;
    if (stored) return { health: stored.health };
    const last = await openModel(checkpointAt(out, plan.steps).directory, { base: await openModel(base) });
    const { health } = await withBackend(backendSettingsOf(plan.settings), reporter, (backend) =>
      checkHealth(plan.start, [last], new Measurer(undefined, backend, reporter), reporter),
    );
    await writeAtomically(path, jsonText({ formatVersion: 1, version: VERSION, health }));
    return { health };
  } catch (error) {
    reporter.notice(`The training is whole, but its last checkpoint could not be checked: ${messageOf(error)}`);
    return {};
  }
}

/** Every node but the first only lends its processes, and reads the outcome from the folder that they share. */
async function follow(context: TrainingContext, cluster: Cluster): Promise<RunSummary> {
  const finished = await finishedRun(context);
  if (finished) return finished;
  await (await launchWorkers(cluster, context.plan.settings.out, !!context.plan.replay)).finished();
  const outcome = await finishedRun(context);
  if (outcome) return outcome;
  throw new InputError(
    `Node 0 stopped before the last step, or does not share ${context.plan.settings.out}. See its log.`,
  );
}

async function finishedRun({ plan, identity }: TrainingContext): Promise<RunSummary | undefined> {
  const { out } = plan.settings;
  const newest = (await listCheckpoints(out).catch(() => [])).at(-1);
  if (!newest) return undefined;
  const text = await readRunRecord(out, identity);
  if (newest.step < plan.steps) return undefined;
  const log = await readLog(checkpointAt(out, plan.steps).directory, plan.steps);
  return { ...log, text, resumedFrom: plan.steps, trainingSeconds: 0, peakMemory: 0 };
}

async function trainToTheEnd(context: TrainingContext & { backend: Backend }, lock: Lock): Promise<RunSummary> {
  const { plan, identity, cluster, reporter } = context;
  const { out, base } = plan.settings;
  const newest = (await listCheckpoints(out)).at(-1);
  const resumedFrom = newest?.step ?? 0;
  const log = newest ? await readLog(newest.directory, newest.step) : { steps: [], heldOut: [] };
  const writeCard = await cardOfRun(plan);
  const start = base ? plan.learner : await saveInitialModel(plan, newest !== undefined, writeCard);
  const { model = start, resumption } = newest ? await openForResuming(newest, start, plan) : {};
  await removeOlderOptimizerStates(out);
  await checkDiskSpace(plan, resumedFrom, reporter);
  for (const loss of heldOutLosses(plan).values()) await checkScoringMemory(loss, model, context.backend);
  if (newest) reporter.notice(`Resuming from ${newest.directory}.`);

  const replay = await sampleReplay(context);
  // Before tokenizing, which can take hours, so that a lack of memory shows at once.
  const executor = cluster
    ? await startTorchrunExecutor(plan, model, resumption, cluster)
    : await startLocalExecutor(plan, model, resumption, context);
  try {
    const stream = await openTokenStream(plan, reporter);
    if (!newest) await writeRunRecord(plan, identity, stream.text);
    else if (!isDeepStrictEqual(await readRunRecord(out, identity), stream.text)) {
      throw anotherRun(out, "the training text now gives another number of tokens");
    }
    const trainingSeconds = await runSteps({ ...context, model, executor, stream, replay, log, lock, writeCard });
    return { ...log, text: stream.text, resumedFrom, trainingSeconds, peakMemory: await executor.peakMemory() };
  } finally {
    await executor.close();
  }
}

/** Before the executor starts, so that sampling has its memory. Under torchrun, on the first of the workers' GPUs. */
async function sampleReplay({
  plan,
  cluster,
  backend,
  reporter,
}: TrainingContext & { backend: Backend }): Promise<ReplayStream | undefined> {
  const { replay, settings } = plan;
  if (!replay) return undefined;
  // A lack of memory for training must show before the sampling.
  if (!cluster) settlePlan(workloadOf(plan), backend.budget);
  const open = (own: Backend): Promise<ReplayStream> => openReplayStream(replay, settings.seed, own, reporter);
  if (!cluster || (cluster.device === "cpu" && cluster.precision === "float32")) return open(backend);
  return withBackend({ ...settings, device: cluster.device, precision: cluster.precision }, reporter, open);
}

async function resultOf(plan: RunPlan, outcome: RunSummary, notices: string[]): Promise<TrainingResult> {
  const { out, base = initialFolder(out) } = plan.settings;
  return {
    out,
    base,
    checkpoints: await listCheckpoints(out),
    trainedParameters: learnedParameters(plan),
    totalParameters: parameterCount(plan.start),
    tokens: sum(outcome.text.map(({ used }) => used)),
    ...(plan.replay && { selfReplay: plan.replay.use }),
    ...outcome,
    notices,
  };
}

// The training loop, the same for every executor.

/** The loss, a gradient or a weight is no longer finite. */
export class DivergenceError extends InputError {}

/** Training waits for these, and stops if one throws. The checkpoints saved so far stay. */
interface TrainingCallbacks {
  /** After each step that this call takes. */
  onStep?(step: TrainingStep): unknown;
  /** Once a checkpoint is whole on disk. `heldOut` is in bits per byte, by language. */
  onCheckpoint?(checkpoint: SavedCheckpoint & { heldOut: Record<string, number> }): unknown;
}

interface Run extends TrainingCallbacks {
  plan: RunPlan;
  /** The model at the last step of `log`. */
  model: Model;
  executor: Executor;
  stream: TokenStream;
  replay: ReplayStream | undefined;
  /** Grows with each step. */
  log: RunLog;
  lock: Lock;
  writeCard: RunCard;
  backend: Backend;
  reporter: Reporter;
}

/** Takes the remaining steps. Returns the seconds spent in them, without scoring and saving. */
async function runSteps(run: Run): Promise<number> {
  const { plan, executor, stream, log } = run;
  const { batch, lr, warmup } = plan.settings;
  const stepsBefore = log.steps.length;
  if (stepsBefore === 0) await scoreHeldOut(run, run.model);
  const progress = run.reporter.progress("Training", (plan.steps - stepsBefore) * batch);
  let seconds = 0;
  let detail: string | undefined;
  try {
    for (let step = stepsBefore + 1; step <= plan.steps; step++) {
      const started = performance.now();
      const learningRate = learningRateAt(step, { steps: plan.steps, lr, warmup });
      const windows = await stream.windowsOf(step);
      const replayed = (await run.replay?.(step)) ?? [];
      const onWindows = (count: number): void => progress.advance(count, detail);
      const { loss, gradientNorm, replayNats } = await executor.step(windows, learningRate, onWindows, replayed);
      if (!Number.isFinite(loss) || !Number.isFinite(gradientNorm)) {
        throw await divergence(plan, `At step ${step} the loss is ${loss} and the gradient norm is ${gradientNorm}`);
      }
      if (!Number.isFinite(replayNats))
        throw await divergence(plan, `At step ${step} the replay's KL is ${replayNats}`);
      const replayKl = replayNats / sum(replayed.map(({ scored }) => scored));
      log.steps.push({ step, loss, learningRate, gradientNorm, ...(replayed.length > 0 && { replayKl }) });
      seconds += (performance.now() - started) / 1000;
      const speed = Math.round(((step - stepsBefore) * batch * plan.window) / seconds);
      detail = `step ${step}/${plan.steps}, loss ${loss.toFixed(3)}, ${speed} tokens/s`;
      progress.advance(0, detail);
      await run.onStep?.({ ...log.steps[step - 1] });

      if (step % plan.saveEvery !== 0 && step !== plan.steps) continue;
      const model = await executor.currentModel();
      await checkWeights(plan, model, step);
      await scoreHeldOut(run, model);
      await saveCheckpoint(plan, { model, executor, log, writeCard: run.writeCard }, run.lock.confirm);
      await run.onCheckpoint?.({
        ...checkpointAt(plan.settings.out, step),
        heldOut: { ...log.heldOut.at(-1)?.bitsPerByte },
      });
    }
  } finally {
    progress.finish();
  }
  return seconds;
}

async function scoreHeldOut({ plan, log, backend, reporter }: Run, model: Model): Promise<void> {
  if (plan.heldOut.size === 0) return;
  const step = log.steps.length;
  // Past step 0, a bar of its own would break into that of the training.
  const quiet = step === 0 ? reporter : { ...silentReporter, notice: (text: string): void => reporter.notice(text) };
  const figures: [string, number][] = [];
  for (const [language, measurement] of heldOutLosses(plan)) {
    try {
      figures.push([language, bitsPerByte(await measureOne(measurement, model, { backend, reporter: quiet }))]);
    } catch (error) {
      if (!(error instanceof NotFiniteError)) throw error;
      throw await divergence(plan, `At step ${step} the held-out loss is not finite`);
    }
  }
  log.heldOut.push({ step, bitsPerByte: Object.fromEntries(figures) });
}

/** A finite gradient can still overflow a weight, and the loss would show it only after the checkpoint is saved. */
async function checkWeights(plan: RunPlan, model: Model, step: number): Promise<void> {
  const buffer = new Float32Array(CHUNK_ELEMENTS);
  for (const name of plan.learned) {
    const tensor = tensorOf(model, name);
    const elements = product(tensor.shape);
    for (let first = 0; first < elements; first += CHUNK_ELEMENTS) {
      const values = buffer.subarray(0, Math.min(CHUNK_ELEMENTS, elements - first));
      await tensor.read(values, first);
      if (!allFinite(values)) throw await divergence(plan, `After step ${step}, ${name} is not finite`);
    }
  }
}

async function divergence({ settings }: RunPlan, finding: string): Promise<DivergenceError> {
  const last = (await listCheckpoints(settings.out)).at(-1);
  return new DivergenceError(
    `${finding}, so training has stopped. ` +
      (last ? `The last good checkpoint is ${last.directory}. ` : "No checkpoint was saved. ") +
      `Try a --lr below ${settings.lr}${last ? " in a new --out" : ""}, and check that the base model's weights are finite.`,
  );
}
