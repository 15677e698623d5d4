// A run's log, stored in each checkpoint as the trainer_state.json of transformers. It holds no times.
import { join } from "node:path";
import { z } from "zod";
import { TRAINER_STATE } from "../../checkpoint/trainer-state.js";
import { InputError } from "../../support/errors.js";
import { jsonText, readJsonObject, writeAtomically } from "../../support/files.js";
import type { RunPlan } from "../plan.js";

const MAX_BYTES = 256 * 2 ** 20;
const HELD_OUT_KEY = /^eval_(.+)_bits_per_byte$/;

export interface TrainingStep {
  step: number;
  /** Nats per token, before the step's update. */
  loss: number;
  learningRate: number;
  /** Before clipping. */
  gradientNorm: number;
}

export interface RunLog {
  steps: TrainingStep[];
  /** At step 0 and at each checkpoint, by language. */
  heldOut: { step: number; bitsPerByte: Record<string, number> }[];
}

export async function writeLog(checkpoint: string, log: RunLog, plan: RunPlan): Promise<void> {
  const history = [
    ...log.steps.map(({ step, loss, learningRate, gradientNorm }) => {
      return { step, loss, learning_rate: learningRate, grad_norm: gradientNorm };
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
      log.steps.push({ step, loss: entry.loss, learningRate: entry.learning_rate, gradientNorm: entry.grad_norm });
    } else {
      const figures = Object.entries(entry).map(([key, bits]) => [key.replace(HELD_OUT_KEY, "$1"), bits]);
      log.heldOut.push({ step, bitsPerByte: Object.fromEntries(figures) });
    }
  }
  if (log.steps.length === lastStep) return log;
  throw new InputError(`${path} does not log steps 1 to ${lastStep}. Put the original back, or choose a new --out.`);
}
