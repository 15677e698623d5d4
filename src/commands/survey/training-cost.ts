// What it takes to train all of a model, by the engine's and the trainer's own counts.
import type { Backend, Budget } from "../../backend/backend.js";
import { speedAt } from "../../backend/speed.js";
import { derivativesCost } from "../../engine/derivatives.js";
import { DEFAULT_WINDOW } from "../../measure/windows.js";
import type { Model } from "../../model/model.js";
import { leastBy } from "../../stats/descriptive.js";
import { peakBytes, settlePlan } from "../../train/trainer.js";

export interface TrainingCost {
  /** Forward and backward. */
  flopsPerToken: number;
  /** Of the built-in trainer, on one window of `window` tokens at a time. */
  memoryBytes: number;
  window: number;
}

export function trainingCostOf(model: Model, budget: Budget, wanted = DEFAULT_WINDOW): TrainingCost {
  const window = Math.max(2, Math.min(wanted, model.architecture.maxPositions));
  const { flops } = derivativesCost(model.architecture, [{ ids: new Int32Array(window + 1) }], budget);
  const workload = { model, trained: new Set(model.tensors.keys()), settings: { window, batch: 1 } };
  // The machine that trains need not be this one, so neither its memory nor its cache of weights counts.
  const ample = { ...budget, memory: Number.MAX_SAFE_INTEGER, workShare: 1 };
  const memoryBytes = Math.ceil(peakBytes(workload, settlePlan(workload, ample), ample));
  return { flopsPerToken: flops / window, memoryBytes, window };
}

/** One speed for all models, at the widest, so that the noise of timing cannot change their order. */
export function deviceSpeed(models: readonly Model[], backend: Backend): Promise<number> {
  const { architecture } = leastBy(models, (model) => -model.architecture.hiddenSize) as Model;
  return speedAt(backend, architecture.hiddenSize, architecture.ffnSize);
}
