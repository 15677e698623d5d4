// A checkpoint's variants, scored against the checkpoint itself and against the base.
import { leastBy, relativeChange } from "../../stats/descriptive.js";
import { clampEstimate, type Estimate, sideOfZero } from "../../stats/estimate.js";
import { combine, difference, intervalOf, meanOfDraws, ratioInterval, type Sample } from "../../stats/samples.js";
import { groupBy, mean } from "../../support/lists.js";
import type { CheckpointMeasurements, Outcomes, Variant, VariantKind } from "../measurements.js";
import type { SwapResult, SwapScore } from "../results.js";
import { beatsGuessing, type Measured, type Scorer, scoreOf } from "./scorers.js";

/** One outcome at one checkpoint: what every swap is held against. */
export interface Reference extends Scorer {
  base: Measured;
  cpt: Measured;
}

export interface Swap {
  kind: Exclude<VariantKind, "cpt">;
  /** Several only for `random`. */
  draws: Variant[];
  /** By outcome id. */
  measured: Map<string, Measured>;
}

export function referencesOf(scorers: Scorer[], base: Outcomes, checkpoint: CheckpointMeasurements): Reference[] {
  return scorers.flatMap((scorer) => {
    const [before, after] = [scorer.measure(base), scorer.measure(checkpoint.variants[0])];
    return before && after ? [{ ...scorer, base: before, cpt: after }] : [];
  });
}

export function swapsOf(scorers: Scorer[], checkpoint: CheckpointMeasurements): Swap[] {
  const groups = groupBy(checkpoint.variants, (variant) => (variant.kind === "random" ? variant.kind : variant));
  return [...groups.values()].flatMap((draws) => {
    const { kind } = draws[0];
    if (kind === "cpt") return [];
    const measured = new Map<string, Measured>();
    for (const scorer of scorers) {
      const each = draws.flatMap((draw) => scorer.measure(draw) ?? []);
      if (each.length > 0) measured.set(scorer.outcome.id, meanOfMeasured(each));
    }
    return [{ kind, draws, measured }];
  });
}

function meanOfMeasured(each: Measured[]): Measured {
  const details = groupBy(
    each.flatMap((measured) => Object.entries(measured.details)),
    ([key]) => key,
  );
  return {
    sample: meanOfDraws(each.map((measured) => measured.sample)),
    details: Object.fromEntries([...details].map(([key, entries]) => [key, mean(entries.map(([, value]) => value))])),
  };
}

export function sampleOf(swap: Swap, { outcome }: Scorer): Sample | undefined {
  return swap.measured.get(outcome.id)?.sample;
}

/** `first` minus `second`, paired by item. */
export function changeBetween(first: Sample, second: Sample): Estimate {
  const change = intervalOf(difference(first, second));
  return first.accuracy ? clampEstimate(change, -1, 1) : change;
}

/** How much better a model is than the worst score that the margin allows, which is a share of the checkpoint's. */
export function headroom(model: Sample, { cpt, direction }: Reference, margin: number): Sample {
  return combine([direction, model], [margin - direction, cpt.sample]);
}

export function statusOf(model: Sample, reference: Reference, margin: number, comparisons = 1): SwapScore["status"] {
  const { low, high } = intervalOf(headroom(model, reference, margin), comparisons);
  if (low >= 0) return "preserved";
  return high < 0 ? "harmed" : "inconclusive";
}

export function swapScoreOf(measured: Measured, reference: Reference, margin: number): SwapScore {
  const { sample } = measured;
  const [base, cpt] = [reference.base.sample, reference.cpt.sample];
  const gain = difference(cpt, base);
  const gained = sideOfZero(intervalOf(gain)) === reference.direction;
  return {
    ...scoreOf(measured),
    change: changeBetween(sample, cpt),
    relativeChange: relativeChange(sample.value, cpt.value),
    gainRetained: gained ? ratioInterval(difference(sample, base), gain) : null,
    status: statusOf(sample, reference, margin),
  };
}

export function swapResultOf(swap: Swap, references: Reference[], margin: number): SwapResult {
  const scored = references.flatMap((reference) => {
    const measured = swap.measured.get(reference.outcome.id);
    return measured ? [{ ...reference, score: swapScoreOf(measured, reference, margin) }] : [];
  });
  const tasks = scored.filter(({ outcome, cpt }) => outcome.kind !== "loss" && beatsGuessing(scoreOf(cpt), outcome));
  return {
    variant: swap.kind,
    draws: swap.draws.map(({ take, layers }) => ({ take, layers })),
    parameters: Math.round(mean(swap.draws.map((draw) => draw.parameters))),
    scores: Object.fromEntries(scored.map(({ outcome, score }) => [outcome.id, score])),
    worstTask: leastBy(tasks, ({ score }) => score.relativeChange ?? 0)?.outcome.id ?? null,
  };
}
