import type { Model } from "../../model/model.js";
import { InputError } from "../../support/errors.js";

export interface StepSettings {
  /** Tokens in a window. */
  window: number;
  /** Windows in a step. */
  batch: number;
  beta1: number;
  beta2: number;
  epsilon: number;
  weightDecay: number;
  /** The largest norm of all gradients together; null for no clipping. */
  clip: number | null;
}

export function checkStepSettings({ name, architecture }: Model, settings: StepSettings): void {
  const { window, batch, beta1, beta2, epsilon, weightDecay, clip } = settings;
  const demands: [keyof StepSettings, boolean, string][] = [
    ["window", Number.isInteger(window) && window >= 2, "a whole number from 2 up"],
    ["batch", Number.isInteger(batch) && batch >= 1, "a whole number from 1 up"],
    ["beta1", beta1 >= 0 && beta1 < 1, "at least 0 and below 1"],
    ["beta2", beta2 >= 0 && beta2 < 1, "at least 0 and below 1"],
    ["epsilon", epsilon > 0, "above 0"],
    ["weightDecay", weightDecay >= 0 && Number.isFinite(weightDecay), "a number from 0 up"],
    ["clip", clip === null || clip > 0, "above 0, or null for no clipping"],
  ];
  for (const [key, met, demand] of demands) {
    if (!met) throw new InputError(`Cannot train with a ${key} of ${settings[key]}: it must be ${demand}.`);
  }
  if (architecture.family.positions && window > architecture.maxPositions) {
    throw new InputError(
      `${name} has learned ${architecture.maxPositions} positions, too few for a window of ${window} tokens. ` +
        `Pass --window ${architecture.maxPositions} or less.`,
    );
  }
}
