import { join } from "node:path";
import { z } from "zod";
import { isRecord, kindOfPath, readJsonObject } from "../support/files.js";
import { isCount } from "./stored-tensor.js";

const logged = z.number().nullable();

export const trainingLogEntry = z.object({
  step: z.number(),
  loss: logged,
  learningRate: logged,
  gradientNorm: logged,
});

export type TrainingLogEntry = z.infer<typeof trainingLogEntry>;

export const TRAINER_STATE = "trainer_state.json";
/** A million logged steps. */
const MAX_STATE_BYTES = 256 * 2 ** 20;

export interface TrainerState {
  step: number | undefined;
  /** The step at which the run was planned to end. */
  finalStep: number | undefined;
  /** Whether the Trainer may end the run on an earlier, better model. */
  keepsBest: boolean;
  /** Windows in one process's batch, and tokens seen so far. */
  batch: number | undefined;
  tokens: number | undefined;
  log: TrainingLogEntry[];
}

/** A folder without the file gives no steps and an empty log. */
export async function readTrainerState(directory: string): Promise<TrainerState> {
  const path = join(directory, TRAINER_STATE);
  const state = (await kindOfPath(path)) === "file" ? await readJsonObject(path, MAX_STATE_BYTES) : {};
  // Keyed by step, because a resumed run may log a step twice.
  const log = new Map<number, TrainingLogEntry>();
  for (const entry of Array.isArray(state.log_history) ? state.log_history.filter(isRecord) : []) {
    if (!isCount(entry.step) || !("loss" in entry || "grad_norm" in entry)) continue;
    const [loss, learningRate, gradientNorm] = [entry.loss, entry.learning_rate, entry.grad_norm].map(finiteOrNull);
    log.set(entry.step, { step: entry.step, loss, learningRate, gradientNorm });
  }
  return {
    step: isCount(state.global_step) ? state.global_step : undefined,
    finalStep: isCount(state.max_steps) ? state.max_steps : undefined,
    keepsBest: !!state.best_model_checkpoint,
    batch: isCount(state.train_batch_size) ? state.train_batch_size : undefined,
    tokens: isCount(state.num_input_tokens_seen) ? state.num_input_tokens_seen : undefined,
    log: [...log.values()].sort((a, b) => a.step - b.step),
  };
}

function finiteOrNull(value: unknown): number | null {
  const number = typeof value === "string" && value.trim() !== "" ? Number(value) : value;
  return typeof number === "number" && Number.isFinite(number) ? number : null;
}
