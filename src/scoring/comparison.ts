// The one paired comparison. A model is held against a checkpoint and its base, item by item:
// a swap in a study, a blend in a repair, or an arm in an experiment.

import { z } from "zod";
import { relativeChange } from "../stats/descriptive.js";
import {
  clampEstimate,
  combine,
  difference,
  type Estimate,
  estimate,
  intervalOf,
  meanOfDraws,
  ratioInterval,
  type Sample,
  sideOfZero,
} from "../stats/intervals.js";
import { groupBy, mean } from "../support/lists.js";
import { type Measured, scoreOf, scoreSchema } from "./kind.js";
import type { OutcomeRecords, Scorer } from "./outcomes.js";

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

/** With what training did to it: gained, where it is kept, or forgot, where it is restored. */
export type InRole = Pick<Reference, "base" | "cpt" | "direction"> & { role: "kept" | "restored" };

/** The gain, or the forgetting. It is positive where training did as the role says. */
export function trainingEffect({ base, cpt, direction, role }: InRole): Sample {
  const [after, before] = direction > 0 === (role === "kept") ? [cpt, base] : [base, cpt];
  return difference(after.sample, before.sample);
}

export function hasClearEffect(reference: InRole): boolean {
  return sideOfZero(intervalOf(trainingEffect(reference))) === 1;
}

/**
 * The share of the gain that a model keeps, or of the forgetting that it undoes. It has no value where there was none,
 * and no interval where that is within noise.
 */
export function shareOf(model: Sample, reference: InRole): { value: number | null; interval: Estimate | null } {
  const start = (reference.role === "kept" ? reference.base : reference.cpt).sample;
  const part = reference.direction > 0 ? difference(model, start) : difference(start, model);
  const whole = trainingEffect(reference);
  return whole.value > 0
    ? { value: part.value / whole.value, interval: ratioInterval(part, whole) }
    : { value: null, interval: null };
}

/** For each outcome on which both were measured. */
export function referencesOf(
  scorers: readonly Scorer[],
  base: OutcomeRecords,
  checkpoint: OutcomeRecords,
): Reference[] {
  return scorers.flatMap((scorer) => {
    const [before, after] = [scorer.measure(base), scorer.measure(checkpoint)];
    return before && after ? [{ ...scorer, base: before, cpt: after }] : [];
  });
}

export function against(measured: Measured, reference: Reference, margin: number): SwapScore {
  const { sample } = measured;
  const cpt = reference.cpt.sample;
  const [gainRetained, forgettingUndone] = (["kept", "restored"] as const).map((role) =>
    hasClearEffect({ ...reference, role }) ? shareOf(sample, { ...reference, role }).interval : null,
  );
  return {
    ...scoreOf(measured),
    change: changeBetween(sample, cpt),
    relativeChange: relativeChange(sample.value, cpt.value),
    gainRetained,
    ...(forgettingUndone && { forgettingUndone }),
    status: statusOf(sample, reference, margin),
  };
}

function meansByKey(records: Record<string, number>[]): Record<string, number> {
  const byKey = groupBy(records.flatMap(Object.entries), ([key]) => key);
  return Object.fromEntries([...byKey].map(([key, entries]) => [key, mean(entries.map(([, value]) => value))]));
}

/** Of several models that stand for one: the draws of a random swap, or the seeds of an arm. */
export function meanOfMeasured(each: Measured[]): Measured {
  const metrics = each.flatMap(({ details }) => (details?.metrics ? [details.metrics] : []));
  const plain = meansByKey(each.map(({ details: { metrics: _metrics, ...rest } = {} }) => rest));
  return {
    sample: meanOfDraws(each.map((measured) => measured.sample)),
    details: { ...plain, ...(metrics.length > 0 && { metrics: meansByKey(metrics) }) },
  };
}
