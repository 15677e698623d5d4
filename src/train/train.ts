// One call of `train`: it plans the run, starts or resumes it in its folder, and says what came of it.

import { isDeepStrictEqual } from "node:util";
import type { Backend } from "../backend/backend.js";
import { enginesFor, withBackend } from "../backend/open.js";
import { noticePrecision } from "../backend/settings.js";
import { launchWorkers } from "../cluster/torchrun/launch.js";
import { type Cluster, findCluster } from "../cluster/torchrun/nodes.js";
import { checkScoringMemory } from "../measure/measurement.js";
import { parameterCount } from "../model/model.js";
import { codeOf, InputError, messageOf } from "../support/errors.js";
import { cacheFolder } from "../support/files.js";
import { sum } from "../support/lists.js";
import { type Lock, lockFolder } from "../support/lock.js";
import { checkOutputFolder, claimOutputFolder } from "../support/output-folder.js";
import { type Reporter, recordNotices } from "../support/reporter.js";
import { parseUserSettings } from "../support/settings.js";
import { startLocalExecutor } from "./local-executor.js";
import { runSteps, type TrainingCallbacks } from "./loop.js";
import { learnedParameters } from "./parts.js";
import { backendSettingsOf, heldOutLosses, planRun, type RunPlan } from "./plan.js";
import { type Recipe, recipeSchema } from "./recipe.js";
import {
  checkDiskSpace,
  checkpointAt,
  initialFolder,
  listCheckpoints,
  openForResuming,
  removeLeftovers,
  removeOlderOptimizerStates,
  type SavedCheckpoint,
  saveInitialModel,
} from "./run/checkpoints.js";
import { type RunLog, readLog } from "./run/log.js";
import { anotherRun, identityOf, type RunIdentity, readRunRecord, writeRunRecord } from "./run/record.js";
import { openTokenStream, type TextUse } from "./text/token-stream.js";
import { startTorchrunExecutor } from "./torchrun-executor.js";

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
  notices: string[];
}

type Outcome = RunLog & Effort & { text: TextUse[] };

export interface TrainingOptions extends TrainingCallbacks {
  reporter?: Reporter;
}

interface Context extends TrainingCallbacks {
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

async function lead(context: Context): Promise<Outcome> {
  const { out } = context.plan.settings;
  await claimOutputFolder(out, "train");
  const lock = await lockFolder(out, context.reporter);
  try {
    await removeLeftovers(out);
    const finished = await finishedRun(context);
    if (!finished) {
      const where = backendSettingsOf(context.plan.settings);
      return await withBackend(where, context.reporter, (backend) => trainToTheEnd({ ...context, backend }, lock));
    }
    await removeOlderOptimizerStates(out);
    context.reporter.notice(`${out} already holds the whole run.`);
    return finished;
  } finally {
    await lock.release();
  }
}

/** Every node but the first only lends its processes, and reads the outcome from the folder that they share. */
async function follow(context: Context, cluster: Cluster): Promise<Outcome> {
  const finished = await finishedRun(context);
  if (finished) return finished;
  await (await launchWorkers(cluster, context.plan.settings.out)).finished();
  const outcome = await finishedRun(context);
  if (outcome) return outcome;
  throw new InputError(
    `Node 0 stopped before the last step, or does not share ${context.plan.settings.out}. See its log.`,
  );
}

async function finishedRun({ plan, identity }: Context): Promise<Outcome | undefined> {
  const { out } = plan.settings;
  const newest = (await listCheckpoints(out).catch(() => [])).at(-1);
  if (!newest) return undefined;
  const text = await readRunRecord(out, identity);
  if (newest.step < plan.steps) return undefined;
  const log = await readLog(checkpointAt(out, plan.steps).directory, plan.steps);
  return { ...log, text, resumedFrom: plan.steps, trainingSeconds: 0, peakMemory: 0 };
}

async function trainToTheEnd(context: Context & { backend: Backend }, lock: Lock): Promise<Outcome> {
  const { plan, identity, cluster, reporter } = context;
  const { out, base } = plan.settings;
  const newest = (await listCheckpoints(out)).at(-1);
  const resumedFrom = newest?.step ?? 0;
  const log = newest ? await readLog(newest.directory, newest.step) : { steps: [], heldOut: [] };
  const start = base ? plan.learner : await saveInitialModel(plan, newest !== undefined);
  const { model = start, resumption } = newest ? await openForResuming(newest, start, plan) : {};
  await removeOlderOptimizerStates(out);
  await checkDiskSpace(plan, resumedFrom, reporter);
  for (const loss of heldOutLosses(plan).values()) await checkScoringMemory(loss, model, context.backend);
  if (newest) reporter.notice(`Resuming from ${newest.directory}.`);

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
    const trainingSeconds = await runSteps({ ...context, model, executor, stream, log, lock });
    return { ...log, text: stream.text, resumedFrom, trainingSeconds, peakMemory: await executor.peakMemory() };
  } finally {
    await executor.close();
  }
}

async function resultOf(plan: RunPlan, outcome: Outcome, notices: string[]): Promise<TrainingResult> {
  const { out, base = initialFolder(out) } = plan.settings;
  return {
    out,
    base,
    checkpoints: await listCheckpoints(out),
    trainedParameters: learnedParameters(plan),
    totalParameters: parameterCount(plan.start),
    tokens: sum(outcome.text.map(({ used }) => used)),
    ...outcome,
    notices,
  };
}
