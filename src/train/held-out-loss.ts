import { lossMeasurement } from "../measure/loss.js";
import type { Measurement } from "../measure/measurement.js";
import type { LossRecord } from "../measure/records.js";
import type { RunPlan } from "./plan.js";

/** By language. A model from scratch has seen no position past its window, so it is scored in pieces of that length. */
export function heldOutLosses(
  { heldOut, settings, window }: RunPlan,
  cut = (documents: string[]): string[] => documents,
): Map<string, Measurement<LossRecord>> {
  const pieces = settings.base ? {} : { window };
  return new Map(
    [...heldOut].map(([name, text]) => [
      name,
      lossMeasurement(cut(text), { ...pieces, label: `held-out loss (${name})` }),
    ]),
  );
}
