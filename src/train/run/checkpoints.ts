// The folders of a run. Each appears whole, by rename. Only the newest keeps `resume/`, the optimizer's state.
import { mkdir, readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { BYTES_PER_ELEMENT } from "../../backend/backend.js";
import { byteLengthOf } from "../../checkpoint/tensor.js";
import { writeModel } from "../../model/export.js";
import { holdsTokens } from "../../model/layout.js";
import { type Model, openModel, tensorOf } from "../../model/model.js";
import { InputError } from "../../support/errors.js";
import { freeDiskBytes, kindOfPath, readJsonObject, writeAtomically } from "../../support/files.js";
import { sum } from "../../support/lists.js";
import { publishFolder } from "../../support/output-folder.js";
import type { Reporter } from "../../support/reporter.js";
import { formatBytes } from "../../support/settings.js";
import type { Executor, Resumption } from "../executor.js";
import { readLearned, writeAdapter } from "../lora.js";
import { learnedParameters } from "../parts.js";
import type { RunPlan } from "../plan.js";
import { type RunLog, writeLog } from "./log.js";

const RESUME = "resume";
const STATE_FILE = "state.json";
const stateSchema = z.object({ formatVersion: z.literal(1), executor: z.unknown() });

export interface SavedCheckpoint {
  step: number;
  directory: string;
}

export function checkpointAt(out: string, step: number): SavedCheckpoint {
  return { step, directory: join(out, `checkpoint-${step}`) };
}

/** Two levels down, so that it is not taken for one of the run's checkpoints. */
export function initialFolder(out: string): string {
  return join(out, "initial", "model");
}

/** In order of step. */
export async function listCheckpoints(out: string): Promise<SavedCheckpoint[]> {
  const steps = (await readdir(out)).flatMap((name) => /^checkpoint-([1-9]\d*)$/.exec(name)?.[1] ?? []).map(Number);
  return steps.sort((a, b) => a - b).map((step) => checkpointAt(out, step));
}

/** Removes what a killed run was still writing. The caller holds the folder's lock. */
export async function removeLeftovers(out: string): Promise<void> {
  for (const folder of [out, join(out, "initial")]) {
    for (const name of (await kindOfPath(folder)) === "folder" ? await readdir(folder) : []) {
      if (/^\.\w.*\.[0-9a-f]{12}\.partial$/.test(name)) await rm(join(folder, name), { recursive: true, force: true });
    }
  }
}

export async function removeOlderOptimizerStates(out: string): Promise<void> {
  for (const { directory } of (await listCheckpoints(out)).slice(0, -1)) {
    await rm(join(directory, RESUME), { recursive: true, force: true });
  }
}

/** Stores the random weights of a run from scratch, and gives them back as a model that reads from there. */
export async function saveInitialModel(plan: RunPlan, isResumed: boolean): Promise<Model> {
  const folder = initialFolder(plan.settings.out);
  if (!isResumed) await rm(folder, { recursive: true, force: true });
  if ((await kindOfPath(folder)) === "missing") await publishFolder(folder, (into) => writeModel(plan.start, into));
  return { ...plan.start, tensors: (await openModel(folder)).tensors };
}

/** `beforeRename` may still stop the checkpoint from appearing, by throwing. */
export async function saveCheckpoint(
  plan: RunPlan,
  contents: { model: Model; executor: Executor; log: RunLog },
  beforeRename: () => Promise<void>,
): Promise<void> {
  const { out } = plan.settings;
  await publishFolder(checkpointAt(out, contents.log.steps.length).directory, async (folder) => {
    await mkdir(join(folder, RESUME));
    const executor = await contents.executor.saveState(join(folder, RESUME));
    await writeAtomically(join(folder, RESUME, STATE_FILE), `${JSON.stringify({ formatVersion: 1, executor })}\n`);
    await writeLog(folder, contents.log, plan);
    const tables = plan.learned.filter((name) => holdsTokens(plan.start.architecture, name));
    if (plan.adapterBase)
      await writeAdapter(contents.model, plan.adapterBase, folder, plan.tokenRows && { tables, rows: plan.tokenRows });
    else await writeModel(contents.model, folder);
    await beforeRename();
  });
  await removeOlderOptimizerStates(out);
}

/** The model of a checkpoint, with its frozen tensors still read from `start`, and where its optimizer's state lies. */
export async function openForResuming(
  { step, directory }: SavedCheckpoint,
  start: Model,
  { learned, adapterBase, tokenRows }: RunPlan,
): Promise<{ model: Model; resumption: Resumption }> {
  const folder = join(directory, RESUME);
  const path = join(folder, STATE_FILE);
  const isThere = (await kindOfPath(path)) === "file";
  const { data: state } = stateSchema.safeParse(isThere ? await readJsonObject(path) : undefined);
  if (!state) {
    throw new InputError(
      `${path} is ${isThere ? "damaged or from another version of cptscope" : "missing"}, so the run cannot resume. ` +
        `Start again in a new --out, or train on with --base ${directory}.`,
    );
  }
  const saved = adapterBase
    ? await readLearned(directory, start, adapterBase, tokenRows)
    : (await openModel(directory)).tensors;
  const tensors = new Map(start.tensors);
  for (const name of learned) {
    const [tensor, { shape }] = [saved.get(name), tensorOf(start, name)];
    if (!tensor || String(tensor.shape) !== String(shape)) {
      throw new InputError(
        `${directory} lacks ${name} of shape [${shape}]. Put the original back, or choose a new --out.`,
      );
    }
    tensors.set(name, tensor);
  }
  return { model: { ...start, tensors }, resumption: { step, checkpoint: directory, folder, state: state.executor } };
}

/** Bytes for the rest of the run, and for its next checkpoint alone. */
export function diskNeeds(plan: RunPlan, stepsTaken: number): { needed: number; least: number } {
  const trained = new Set(plan.learned);
  const learnedBytes = (name: string): number => learnedParameters(plan, [name]) * BYTES_PER_ELEMENT.F32;
  const copies = plan.adapterBase?.roots.length ?? 1;
  const saved = [...plan.learner.tensors].filter(([name]) => !plan.adapterBase || trained.has(name));
  const sizes = saved.map(([name, tensor]) => ({
    weights: trained.has(name) ? copies * learnedBytes(name) : byteLengthOf(tensor),
    moments: trained.has(name) ? 2 * learnedBytes(name) : 0,
  }));
  const [weights, moments] = [sum(sizes.map((size) => size.weights)), sum(sizes.map((size) => size.moments))];
  const remaining = Math.ceil((plan.steps - stepsTaken) / plan.saveEvery);
  // During a save, torchrun's workers hand over one more copy of the trained weights.
  const least = weights + moments + (plan.settings.executor === "torchrun" ? moments / 2 : 0);
  return { needed: least + (remaining - 1) * weights + (remaining > 1 && stepsTaken === 0 ? moments : 0), least };
}

export async function checkDiskSpace(plan: RunPlan, stepsTaken: number, reporter: Reporter): Promise<void> {
  const { out } = plan.settings;
  const { needed, least } = diskNeeds(plan, stepsTaken);
  const free = await freeDiskBytes(out);
  if (free >= needed) return;
  const message =
    `${out} has ${formatBytes(free)} free, but the run's checkpoints need ${formatBytes(needed)}. ` +
    "Free some space, or choose another --out or a larger --save-every.";
  if (free < least) throw new InputError(message);
  reporter.notice(message);
}
