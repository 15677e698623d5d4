// A checkpoint's variants, scored against the checkpoint itself and against the base.

import type { Reference } from "../../../scoring/comparison.js";
import { against, meanOfMeasured } from "../../../scoring/comparison.js";
import { type Measured, scoreOf } from "../../../scoring/kind.js";
import { beatsGuessing, languageOf, type Scorer } from "../../../scoring/outcomes.js";
import { leastBy } from "../../../stats/descriptive.js";
import type { Sample } from "../../../stats/intervals.js";
import { groupBy, mean } from "../../../support/lists.js";
import type { CheckpointRecords, Variant } from "../records.js";
import type { VariantKind } from "./kinds.js";
import type { ScoredSwap } from "./schema.js";

export interface Swap {
  kind: Exclude<VariantKind, "cpt">;
  /** Several only for `random`. */
  draws: Variant[];
  /** By outcome id. */
  measured: Map<string, Measured>;
}

export function swapsOf(scorers: Scorer[], checkpoint: CheckpointRecords): Swap[] {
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

export function sampleOf(swap: Swap, { outcome }: Scorer): Sample | undefined {
  return swap.measured.get(outcome.id)?.sample;
}

export function swapResultOf(swap: Swap, references: Reference[], margin: number): ScoredSwap {
  const scored = references.flatMap((reference) => {
    const measured = swap.measured.get(reference.outcome.id);
    return measured ? [{ ...reference, score: against(measured, reference, margin) }] : [];
  });
  const { name, target } = swap.draws[0];
  const tasks = scored.filter(({ outcome, cpt }) => !languageOf(outcome) && beatsGuessing(scoreOf(cpt), outcome));
  return {
    variant: swap.kind,
    ...(name && { name }),
    ...(target && { target }),
    draws: swap.draws.map(({ take, layers }) => ({ take, layers })),
    parameters: Math.round(mean(swap.draws.map((draw) => draw.parameters))),
    scores: Object.fromEntries(scored.map(({ outcome, score }) => [outcome.id, score])),
    worstTask: leastBy(tasks, ({ score, direction }) => direction * (score.relativeChange ?? 0))?.outcome.id ?? null,
  };
}
