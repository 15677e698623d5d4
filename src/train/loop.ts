// The training loop, the same for every executor.

import type { Backend } from "../backend/backend.js";
import { CHUNK_ELEMENTS } from "../checkpoint/tensor.js";
import { NotFiniteError } from "../engine/head.js";
import { bitsPerByte } from "../measure/loss.js";
import { measureOne } from "../measure/measurement.js";
import { type Model, tensorOf } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { allFinite, product } from "../support/lists.js";
import type { Lock } from "../support/lock.js";
import { type Reporter, silentReporter } from "../support/reporter.js";
import type { Executor } from "./executor.js";
import { heldOutLosses, type RunPlan } from "./plan.js";
import { learningRateAt } from "./recipe.js";
import { checkpointAt, listCheckpoints, type SavedCheckpoint, saveCheckpoint } from "./run/checkpoints.js";
import type { RunLog, TrainingStep } from "./run/log.js";
import type { TokenStream } from "./text/token-stream.js";

/** The loss, a gradient or a weight is no longer finite. */
export class DivergenceError extends InputError {}

/** Training waits for these, and stops if one throws. The checkpoints saved so far stay. */
export interface TrainingCallbacks {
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
  /** Grows with each step. */
  log: RunLog;
  lock: Lock;
  backend: Backend;
  reporter: Reporter;
}

/** Takes the remaining steps. Returns the seconds spent in them, without scoring and saving. */
export async function runSteps(run: Run): Promise<number> {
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
      const { loss, gradientNorm } = await executor.step(windows, learningRate, (count) =>
        progress.advance(count, detail),
      );
      if (!Number.isFinite(loss) || !Number.isFinite(gradientNorm)) {
        throw await divergence(plan, `At step ${step} the loss is ${loss} and the gradient norm is ${gradientNorm}`);
      }
      log.steps.push({ step, loss, learningRate, gradientNorm });
      seconds += (performance.now() - started) / 1000;
      const speed = Math.round(((step - stepsBefore) * batch * plan.window) / seconds);
      detail = `step ${step}/${plan.steps}, loss ${loss.toFixed(3)}, ${speed} tokens/s`;
      progress.advance(0, detail);
      await run.onStep?.({ ...log.steps[step - 1] });

      if (step % plan.saveEvery !== 0 && step !== plan.steps) continue;
      const model = await executor.currentModel();
      await checkWeights(plan, model, step);
      await scoreHeldOut(run, model);
      await saveCheckpoint(plan, { model, executor, log }, run.lock.confirm);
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
