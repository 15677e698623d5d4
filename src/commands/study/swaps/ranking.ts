// The final checkpoint's swaps in one order, which the page draws and the advice answers to: those that keep most of
// the gain first, and among equals those that undo most of the forgetting.

import type { Outcome } from "../../../scoring/kind.js";
import { languageOf } from "../../../scoring/outcomes.js";
import { leastBy } from "../../../stats/descriptive.js";
import type { Estimate } from "../../../stats/intervals.js";
import { entryOf } from "../../../support/lists.js";
import type { CheckpointResult } from "../results.js";
import type { ScoredSwap } from "./analysis.js";
import { isSweep } from "./kinds.js";

/** A number where its interval has no bounds, as that of a few unlike random draws may not. */
type Fraction = Estimate | number;

export function middleOf(fraction: Fraction): number {
  return typeof fraction === "number" ? fraction : fraction.value;
}

/** Of an outcome on which training clearly gained (`kept`) or forgot (`undone`). */
export function fractionOf(
  { gains }: CheckpointResult,
  swap: ScoredSwap,
  { id }: Outcome,
  way: "kept" | "undone",
): Fraction | undefined {
  const score = entryOf(swap.scores, id);
  if (!score) return undefined;
  const undone = -score.change.value / gains[id].value;
  return way === "kept" ? (score.gainRetained ?? 1 - undone) : (score.forgettingUndone ?? undone);
}

export interface Ranking {
  /** The outcomes that it goes by. */
  on: Record<"kept" | "undone", Outcome[]>;
  /** Without the sweeps. Each fraction is that of the outcome where it is lowest. */
  rows: { swap: ScoredSwap; kept?: Fraction; undone?: Fraction }[];
}

/** `better` and `worse` are the outcomes that training clearly moved. */
export function rankedSwaps(final: CheckpointResult, better: Outcome[], worse: Outcome[]): Ranking {
  // Losses are the most exact outcomes, so the others count only where no loss moved that way.
  const exactest = (moved: Outcome[]): Outcome[] => (moved.some(languageOf) ? moved.filter(languageOf) : moved);
  const on = { kept: exactest(better), undone: exactest(worse) };
  const lowest = (swap: ScoredSwap, way: keyof typeof on): Fraction | undefined =>
    leastBy(
      on[way].flatMap((outcome) => fractionOf(final, swap, outcome, way) ?? []),
      middleOf,
    );
  const percentOf = (fraction: Fraction = 0): number => Math.round(100 * middleOf(fraction));
  const rows = final.swaps
    .filter(({ variant }) => !isSweep(variant))
    .map((swap) => ({ swap, kept: lowest(swap, "kept"), undone: lowest(swap, "undone") }))
    .sort((a, b) => percentOf(b.kept) - percentOf(a.kept) || percentOf(b.undone) - percentOf(a.undone));
  return { on, rows };
}
