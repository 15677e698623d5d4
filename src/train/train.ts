// One call of `train`: it plans the run, starts or resumes it in its folder, and says what came of it.

import { rm } from "node:fs/promises";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import type { Backend } from "../backend/backend.js";
import { enginesFor, withBackend } from "../backend/open.js";
import { noticePrecision } from "../backend/settings.js";
import { chunksOfTensor } from "../checkpoint/tensor.js";
import { type Cluster, findCluster, launchWorkers } from "../cluster/torchrun.js";
import { NotFiniteError } from "../engine/head.js";
import { bitsPerByte } from "../measure/loss.js";
import { checkScoringMemory, measureOne } from "../measure/measurement.js";
import { type Model, openModel, parameterCount, type StoredModel, tensorOf } from "../model/model.js";
import { checkHealth, type Health, healthOfWritten, healthSchema } from "../scoring/health.js";
import { withMeasurer } from "../store/measurer.js";
import { codeOf, InputError, messageOf } from "../support/errors.js";
import { cacheFolder, jsonText, readJsonAs, VERSION, writeAtomically } from "../support/files.js";
import { allFinite, sum } from "../support/lists.js";
import type { Lock } from "../support/lock.js";
import { checkOutputFolder, takeOutputFolder } from "../support/output-folder.js";
import { type Progress, type Reporter, recordNotices, withProgress } from "../support/reporter.js";
import { parseUserSettings } from "../support/settings.js";
import {
  anotherRun,
  cardOfRun,
  checkDiskSpace,
  identityOf,
  openForResuming,
  type RunIdentity,
  readRunRecord,
  saveCheckpoint,
  saveInitialModel,
  writeRunRecord,
} from "./checkpoints.js";
import { type Executor, startLocalExecutor, startTorchrunExecutor } from "./executors.js";
import { learnedParameters } from "./parts.js";
import { backendSettingsOf, heldOutLosses, planRun, type RunPlan, workloadOf } from "./plan.js";
import { learningRateAt, type Recipe, recipeSchema } from "./recipe.js";
import {
  checkpointAt,
  initialFolder,
  listCheckpoints,
  type RunLog,
  readLog,
  removeLeftovers,
  removeOlderOptimizerStates,
  type SavedCheckpoint,
  type TrainingStep,
} from "./run-folder.js";
import { openReplayStream, type ReplayStream, type ReplayUse } from "./self-replay.js";
import { openTokenStream, type TextUse, type TokenStream } from "./token-stream.js";
import { settlePlan } from "./trainer.js";

export interface TrainingResult extends RunLog {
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
  /** The step of the checkpoint that this call started from; 0 for a new run, and the last step for a finished one. */
  resumedFrom: number;
  /** Of this call: in steps, without tokenizing, scoring and saving. */
  trainingSeconds: number;
  /** The most that one training process of this call held, in bytes; 0 if none ran. */
  peakMemory: number;
  notices: string[];
}

type RunSummary = RunLog & Pick<TrainingResult, "text" | "health" | "resumedFrom" | "trainingSeconds" | "peakMemory">;

/** Training waits for the callbacks, and stops if one throws. The checkpoints saved so far stay. */
export interface TrainingOptions {
  reporter?: Reporter;
  /** After each step that this call takes. */
  onStep?(step: TrainingStep): unknown;
  /** Once a checkpoint is whole on disk. `heldOut` is in bits per byte, by language. */
  onCheckpoint?(checkpoint: SavedCheckpoint & { heldOut: Record<string, number> }): unknown;
}

interface Call extends TrainingOptions {
  plan: RunPlan;
  identity: RunIdentity;
  cluster: Cluster | undefined;
  reporter: Reporter;
}

/** The loss, a gradient or a weight is no longer finite. */
export class DivergenceError extends InputError {}

/** Trains as `recipe` says, into `recipe.out`. Called again, it resumes from the newest checkpoint there. */
export async function train(recipe: Recipe, options: TrainingOptions = {}): Promise<TrainingResult> {
  const settings = parseUserSettings(recipeSchema, recipe, "train");
  const { out, base = initialFolder(out) } = settings;
  const reporter = recordNotices(options.reporter);
  try {
    await checkOutputFolder(out, "train");
    const cluster = settings.executor === "torchrun" ? await findCluster(settings, reporter) : undefined;
    enginesFor(backendSettingsOf(settings));
    noticePrecision(settings.precision, reporter);
    const plan = await planRun(settings, reporter);
    const call = { ...options, plan, identity: await identityOf(plan), cluster, reporter };
    const summary = cluster && cluster.nodeRank > 0 ? await follow(call, cluster) : await lead(call);
    return {
      out,
      base,
      checkpoints: await listCheckpoints(out),
      trainedParameters: learnedParameters(plan),
      totalParameters: parameterCount(plan.start),
      tokens: sum(summary.text.map(({ used }) => used)),
      ...(plan.replay && { selfReplay: plan.replay.use }),
      ...summary,
      notices: reporter.notices,
    };
  } catch (error) {
    if (!["ENOSPC", "EDQUOT", "EFBIG", "EROFS", "EACCES"].includes(codeOf(error) ?? "")) throw error;
    throw new InputError(
      `Training has stopped (${messageOf(error)}). It writes to ${out} and ${cacheFolder()}: check their free ` +
        "space and permissions, or move the second with CPTSCOPE_CACHE. Then run the same command again: finished " +
        "checkpoints are safe.",
    );
  }
}

async function lead(call: Call): Promise<RunSummary> {
  const { plan, reporter } = call;
  const { out } = plan.settings;
  const lock = await takeOutputFolder(out, "train", reporter);
  try {
    await removeLeftovers(out);
    let summary = await finishedRun(call);
    if (summary) {
      await removeOlderOptimizerStates(out);
      reporter.notice(`${out} already holds the whole run.`);
    } else {
      await rm(join(out, HEALTH_FILE), { force: true });
      const where = backendSettingsOf(plan.settings);
      summary = await withBackend(where, reporter, (backend) => trainToTheEnd(call, backend, lock));
    }
    const { base, settings } = plan;
    const health = base && settings.health !== false && (await healthOfWritten(() => lastHealth(call, base), reporter));
    return { ...summary, ...(health && { health }) };
  } finally {
    await lock.release();
  }
}

const HEALTH_FILE = "health.json";
/** Another release may set other limits, so it checks again. */
const storedHealth = z.object({ formatVersion: z.literal(1), version: z.literal(VERSION), health: healthSchema });

async function lastHealth(
  { plan: { settings, steps }, reporter }: Call,
  base: StoredModel,
): Promise<{ health: Health }> {
  const path = join(settings.out, HEALTH_FILE);
  const stored = await readJsonAs(storedHealth, path);
  if (stored) return stored;
  const last = await openModel(checkpointAt(settings.out, steps).directory, { base });
  const { health } = await withMeasurer(backendSettingsOf(settings), undefined, reporter, (measurer) =>
    checkHealth(base, [last], measurer, reporter),
  );
  await writeAtomically(path, jsonText({ formatVersion: 1, version: VERSION, health }));
  return { health };
}

/** Every node but the first only lends its processes, and reads the outcome from the folder that they share. */
async function follow(call: Call, cluster: Cluster): Promise<RunSummary> {
  const { settings, replay } = call.plan;
  if (!(await finishedRun(call))) await (await launchWorkers(cluster, settings.out, !!replay)).finished();
  const summary = await finishedRun(call);
  if (summary) return summary;
  throw new InputError(`Node 0 stopped before the last step, or does not share ${settings.out}. See its log.`);
}

async function finishedRun({ plan, identity }: Call): Promise<RunSummary | undefined> {
  const { out } = plan.settings;
  const newest = (await listCheckpoints(out)).at(-1);
  if (!newest) return undefined;
  const text = await readRunRecord(out, identity);
  if (newest.step < plan.steps) return undefined;
  const log = await readLog(checkpointAt(out, plan.steps).directory, plan.steps);
  return { ...log, text, resumedFrom: plan.steps, trainingSeconds: 0, peakMemory: 0 };
}

async function trainToTheEnd(call: Call, backend: Backend, lock: Lock): Promise<RunSummary> {
  const { plan, identity, cluster, reporter } = call;
  const { out } = plan.settings;
  const newest = (await listCheckpoints(out)).at(-1);
  const resumedFrom = newest?.step ?? 0;
  const log: RunLog = newest ? await readLog(newest.directory, newest.step) : { steps: [], heldOut: [] };
  const writeCard = await cardOfRun(plan);
  const start = plan.base ? plan.learner : await saveInitialModel(plan, newest !== undefined, writeCard);
  const { model = start, resumption } = newest ? await openForResuming(newest, start, plan) : {};
  await removeOlderOptimizerStates(out);
  await checkDiskSpace(plan, resumedFrom, reporter);
  for (const loss of heldOutLosses(plan).values()) await checkScoringMemory(loss, model, backend);
  if (newest) reporter.notice(`Resuming from ${newest.directory}.`);

  const replay = await sampleReplay(call, backend);
  // Before tokenizing, which can take hours, so that a lack of memory shows at once.
  const executor = cluster
    ? await startTorchrunExecutor(plan, model, resumption, cluster)
    : await startLocalExecutor(plan, model, resumption, { backend, reporter });
  try {
    const stream = await openTokenStream(plan, reporter);
    if (!newest) {
      await writeRunRecord(plan, identity, stream.text);
      await scoreHeldOut(plan, log, model, { backend, reporter });
    } else if (!isDeepStrictEqual(await readRunRecord(out, identity), stream.text)) {
      throw anotherRun(out, "the training text now gives another number of tokens");
    }
    const save = async (step: number): Promise<void> => {
      const current = await executor.currentModel();
      await checkWeights(plan, current, step);
      // Without a bar of its own, which would break into that of the training.
      await scoreHeldOut(plan, log, current, { backend });
      await saveCheckpoint(plan, { model: current, executor, log, writeCard }, lock.confirm);
      await call.onCheckpoint?.({ ...checkpointAt(out, step), heldOut: { ...log.heldOut.at(-1)?.bitsPerByte } });
    };
    const trainingSeconds = await withProgress(
      reporter,
      "Training",
      (plan.steps - resumedFrom) * plan.settings.batch,
      (progress) => runSteps(call, { executor, stream, replay, save }, log.steps, progress),
    );
    return { ...log, text: stream.text, resumedFrom, trainingSeconds, peakMemory: await executor.peakMemory() };
  } finally {
    await executor.close();
  }
}

/** Before the executor starts, so that sampling has its memory. Under torchrun, on the first of the workers' GPUs. */
async function sampleReplay({ plan, cluster, reporter }: Call, backend: Backend): Promise<ReplayStream | undefined> {
  const { replay, settings } = plan;
  if (!replay) return undefined;
  // A lack of memory for training must show before the sampling.
  if (!cluster) settlePlan(workloadOf(plan), backend.budget);
  const open = (own: Backend): Promise<ReplayStream> => openReplayStream(replay, settings.seed, own, reporter);
  if (!cluster || (cluster.device === "cpu" && cluster.precision === "float32")) return open(backend);
  return withBackend({ ...settings, device: cluster.device, precision: cluster.precision }, reporter, open);
}

/** The training loop, the same for every executor. It adds the remaining `steps`, and gives the seconds spent in them. */
async function runSteps(
  { plan, onStep }: Call,
  run: { executor: Executor; stream: TokenStream; replay?: ReplayStream; save(step: number): Promise<void> },
  steps: TrainingStep[],
  progress: Progress,
): Promise<number> {
  const { batch, lr, warmup } = plan.settings;
  const stepsBefore = steps.length;
  let seconds = 0;
  let detail: string | undefined;
  for (let step = stepsBefore + 1; step <= plan.steps; step++) {
    const started = performance.now();
    const learningRate = learningRateAt(step, { steps: plan.steps, lr, warmup });
    const windows = await run.stream.windowsOf(step);
    const replayed = (await run.replay?.(step)) ?? [];
    const onWindows = (count: number): void => progress.advance(count, detail);
    const { loss, gradientNorm, replayNats } = await run.executor.step(windows, learningRate, onWindows, replayed);
    if (!allFinite([loss, gradientNorm]))
      throw await divergence(plan, `At step ${step} the loss is ${loss} and the gradient norm is ${gradientNorm}`);
    if (!Number.isFinite(replayNats)) throw await divergence(plan, `At step ${step} the replay's KL is ${replayNats}`);
    const replayKl = replayNats / sum(replayed.map(({ scored }) => scored));
    steps.push({ step, loss, learningRate, gradientNorm, ...(replayed.length > 0 && { replayKl }) });
    seconds += (performance.now() - started) / 1000;
    const speed = Math.round(((step - stepsBefore) * batch * plan.window) / seconds);
    detail = `step ${step}/${plan.steps}, loss ${loss.toFixed(3)}, ${speed} tokens/s`;
    progress.advance(0, detail);
    await onStep?.({ ...steps[step - 1] });
    if (step % plan.saveEvery === 0 || step === plan.steps) await run.save(step);
  }
  return seconds;
}

async function scoreHeldOut(
  plan: RunPlan,
  log: RunLog,
  model: Model,
  where: { backend: Backend; reporter?: Reporter },
): Promise<void> {
  if (plan.heldOut.size === 0) return;
  const step = log.steps.length;
  const figures: [string, number][] = [];
  try {
    for (const [name, loss] of heldOutLosses(plan))
      figures.push([name, bitsPerByte(await measureOne(loss, model, where))]);
  } catch (error) {
    if (!(error instanceof NotFiniteError)) throw error;
    throw await divergence(plan, `At step ${step} the held-out loss is not finite`);
  }
  log.heldOut.push({ step, bitsPerByte: Object.fromEntries(figures) });
}

/** A finite gradient can still overflow a weight, and the loss would show it only after the checkpoint is saved. */
async function checkWeights(plan: RunPlan, model: Model, step: number): Promise<void> {
  for (const name of plan.learned) {
    for await (const [values] of chunksOfTensor(tensorOf(model, name)))
      if (!allFinite(values)) throw await divergence(plan, `After step ${step}, ${name} is not finite`);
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
