// What lies in a run's folder: its checkpoints, each with the log so far.

import { readdir, rm } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { z } from "zod";
import { RUN_RECORD } from "../checkpoint/training-run.js";
import { TRAINER_STATE } from "../huggingface/model-files.js";
import { InputError } from "../support/errors.js";
import { jsonText, kindOfPath, readJsonObject, writeAtomically } from "../support/files.js";

/** In the newest checkpoint alone: the optimizer's state. */
export const RESUME = "resume";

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

async function namesIn(folder: string): Promise<string[]> {
  return (await kindOfPath(folder)) === "folder" ? readdir(folder) : [];
}

/** In order of step. */
export async function listCheckpoints(out: string): Promise<SavedCheckpoint[]> {
  const steps = (await namesIn(out)).flatMap((name) => /^checkpoint-([1-9]\d*)$/.exec(name)?.[1] ?? []).map(Number);
  return steps.sort((a, b) => a - b).map((step) => checkpointAt(out, step));
}

/** Removes what a killed run was still writing. The caller holds the folder's lock. */
export async function removeLeftovers(out: string): Promise<void> {
  for (const folder of [out, join(out, "initial")]) {
    for (const name of await namesIn(folder)) {
      if (/^\.\w.*\.[0-9a-f]{12}\.partial$/.test(name)) await rm(join(folder, name), { recursive: true, force: true });
    }
  }
}

export async function removeOlderOptimizerStates(out: string): Promise<void> {
  for (const { directory } of (await listCheckpoints(out)).slice(0, -1)) {
    await rm(join(directory, RESUME), { recursive: true, force: true });
  }
}

/** Whether the folder has checkpoints of a run whose record is of the first format. */
export async function holdsFirstFormat(folder: string): Promise<boolean> {
  const record = await readJsonObject(join(folder, RUN_RECORD)).catch(() => undefined);
  return record?.formatVersion === 1 && (await listCheckpoints(folder)).length > 0;
}

/** Whether an experiment's folder has such a run among its arms. */
export async function holdsFirstFormatArm(experiment: string): Promise<boolean> {
  for (const arm of await namesIn(join(experiment, "arms"))) {
    if (await holdsFirstFormat(join(experiment, "arms", arm))) return true;
  }
  return false;
}

/** Whether `out` is an arm or the rate trial of such an experiment, whose runs must all read their text in one way. */
export async function joinsFirstFormat(out: string): Promise<boolean> {
  const parent = dirname(resolve(out));
  if (basename(parent) === "arms") return holdsFirstFormatArm(dirname(parent));
  return basename(out) === "trial" && holdsFirstFormatArm(parent);
}

// A run's log, stored in each checkpoint as the trainer_state.json of transformers. It holds no times.

const MAX_BYTES = 256 * 2 ** 20;
const HELD_OUT_KEY = /^eval_(.+)_bits_per_byte$/;

export interface TrainingStep {
  step: number;
  /** Nats per token, before the step's update. */
  loss: number;
  learningRate: number;
  /** Before clipping. */
  gradientNorm: number;
  /** KL(base ‖ model) on the step's samples of self-replay, in nats per token. It is no part of `loss`. */
  replayKl?: number;
}

export interface RunLog {
  steps: TrainingStep[];
  /** At step 0 and at each checkpoint, by language. */
  heldOut: { step: number; bitsPerByte: Record<string, number> }[];
}

export async function writeLog(
  checkpoint: string,
  log: RunLog,
  plan: Record<"steps" | "saveEvery" | "window", number> & { settings: { batch: number } },
): Promise<void> {
  const history = [
    ...log.steps.map(({ step, loss, learningRate, gradientNorm, replayKl }) => {
      return { step, loss, learning_rate: learningRate, grad_norm: gradientNorm, replay_kl: replayKl };
    }),
    ...log.heldOut.map(({ step, bitsPerByte }) => {
      const figures = Object.entries(bitsPerByte).map(([language, bits]) => [`eval_${language}_bits_per_byte`, bits]);
      return { step, ...Object.fromEntries(figures) };
    }),
  ];
  const state = {
    global_step: log.steps.length,
    max_steps: plan.steps,
    logging_steps: 1,
    save_steps: plan.saveEvery,
    train_batch_size: plan.settings.batch,
    num_input_tokens_seen: log.steps.length * plan.settings.batch * plan.window,
    log_history: history.sort((a, b) => a.step - b.step),
  };
  await writeAtomically(join(checkpoint, TRAINER_STATE), jsonText(state));
}

const historySchema = z.array(z.object({ step: z.int() }).catchall(z.number()));

/** The log of the checkpoint of `lastStep`. */
export async function readLog(checkpoint: string, lastStep: number): Promise<RunLog> {
  const path = join(checkpoint, TRAINER_STATE);
  const history = historySchema.safeParse((await readJsonObject(path, MAX_BYTES)).log_history).data ?? [];
  const log: RunLog = { steps: [], heldOut: [] };
  for (const { step, ...entry } of history) {
    if ("loss" in entry) {
      const { loss, learning_rate: learningRate, grad_norm: gradientNorm, replay_kl: replayKl } = entry;
      log.steps.push({ step, loss, learningRate, gradientNorm, ...(replayKl !== undefined && { replayKl }) });
    } else {
      const figures = Object.entries(entry).map(([key, bits]) => [key.replace(HELD_OUT_KEY, "$1"), bits]);
      log.heldOut.push({ step, bitsPerByte: Object.fromEntries(figures) });
    }
  }
  if (log.steps.length === lastStep) return log;
  throw new InputError(`${path} does not log steps 1 to ${lastStep}. Put the original back, or choose a new --out.`);
}
