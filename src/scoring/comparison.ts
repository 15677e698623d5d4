// A model held against a checkpoint, item by item: a swap in a study, a blend in a repair, or an arm in an experiment.

import { z } from "zod";
import { relativeChange } from "../stats/descriptive.js";
import type { Estimate, Sample } from "../stats/intervals.js";
import {
  clampEstimate,
  combine,
  difference,
  estimate,
  intervalOf,
  ratioInterval,
  sideOfZero,
} from "../stats/intervals.js";
import type { Measured, Scorer } from "./outcomes.js";
import { scoreOf, scoreSchema } from "./outcomes.js";

export const swapScoreSchema = scoreSchema.extend({
  /** This score minus the checkpoint's own, paired by item. */
  change: estimate,
  /** value / checkpoint's value - 1 */
  relativeChange: z.number().nullable(),
  /** (swap - base) / (checkpoint - base); null where the gain from training is within noise. */
  gainRetained: estimate.nullable(),
  /** (swap - checkpoint) / (base - checkpoint), only where training clearly made the score worse. */
  forgettingUndone: estimate.optional(),
  /** Whether the margin held. A clear improvement is `preserved` too. */
  status: z.enum(["preserved", "harmed", "inconclusive"]),
});

export type SwapScore = z.infer<typeof swapScoreSchema>;

/** One outcome at one checkpoint: what every swap is held against. */
export interface Reference extends Scorer {
  base: Measured;
  cpt: Measured;
}

/** `first` minus `second`, paired by item. */
export function changeBetween(first: Sample, second: Sample): Estimate {
  const change = intervalOf(difference(first, second));
  return first.accuracy ? clampEstimate(change, -1, 1) : change;
}

/** How much better a model is than the worst score that the margin allows, which is a share of the checkpoint's. */
export function headroom(model: Sample, { cpt, direction }: Reference, margin: number): Sample {
  return combine([direction, model], [(cpt.sample.value < 0 ? -margin : margin) - direction, cpt.sample]);
}

export function statusOf(model: Sample, reference: Reference, margin: number, comparisons = 1): SwapScore["status"] {
  return statusOfHeadroom(intervalOf(headroom(model, reference, margin), comparisons));
}

export function statusOfHeadroom({ low, high }: Estimate): SwapScore["status"] {
  if (low >= 0) return "preserved";
  return high < 0 ? "harmed" : "inconclusive";
}

export function swapScoreOf(measured: Measured, reference: Reference, margin: number): SwapScore {
  const { sample } = measured;
  const [base, cpt] = [reference.base.sample, reference.cpt.sample];
  const gain = difference(cpt, base);
  const benefit = reference.direction * sideOfZero(intervalOf(gain));
  const forgettingUndone = benefit < 0 && ratioInterval(difference(cpt, sample), gain);
  return {
    ...scoreOf(measured),
    change: changeBetween(sample, cpt),
    relativeChange: relativeChange(sample.value, cpt.value),
    gainRetained: benefit > 0 ? ratioInterval(difference(sample, base), gain) : null,
    ...(forgettingUndone && { forgettingUndone }),
    status: statusOf(sample, reference, margin),
  };
}
