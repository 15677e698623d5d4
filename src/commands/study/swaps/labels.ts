// A stored swap as the page finds it, names it and words its result.

import { languageName } from "../../../data/languages.js";
import { splitLabel } from "../../../report/charts.js";
import { STYLES } from "../../../report/styles.js";
import type { SwapScore } from "../../../scoring/comparison.js";
import type { Outcome, Score } from "../../../scoring/kind.js";
import { beatsGuessing } from "../../../scoring/outcomes.js";
import { statusText } from "../../../scoring/wording.js";
import { entryOf } from "../../../support/lists.js";
import type { CheckpointResult, StudyResults } from "../results.js";
import { byTarget, finalCheckpoint } from "../results.js";
import type { VariantKind } from "./kinds.js";
import type { ScoredSwap } from "./schema.js";

export const VARIANT_LABELS: Record<VariantKind | "base", string> = {
  base: STYLES.base.label,
  cpt: STYLES.cpt.label,
  hub: STYLES.hub.label,
  random: STYLES.random.label,
  attention: STYLES.attention.label,
  ffn: STYLES.ffn.label,
  "all-layers": "All layers",
  embeddings: "Embeddings",
  interface: STYLES.interface.label,
  "attention-hub": "Attention in hub",
  "ffn-interface": "FFN in interface",
  "ffn-hub": "FFN in hub",
  window: "Window",
  boundary: "Boundary",
  "all-attention": "All attention",
  "all-ffn": "All FFNs",
  custom: "Your variant",
};

const REST_ON_HUB = ["hub", "random", "attention", "interface", "attention-hub", "ffn-interface", "ffn-hub", "window"];

/** Of a kind of variant. A user's name for one stays as it is. */
export function variantLabel(variant: string): string {
  return entryOf(VARIANT_LABELS, variant) ?? variant;
}

/** With several targets, it says whose hub or neurons chose the swap. */
export function swapName(
  results: StudyResults,
  { variant, name, target = results.targetLanguage }: ScoredSwap,
): string {
  const isOfTarget = results.otherTargets && (variant === "ffn" || REST_ON_HUB.includes(variant));
  return name ?? (isOfTarget ? `${VARIANT_LABELS[variant]}, ${languageName(target)}` : VARIANT_LABELS[variant]);
}

/** The name, with any doubt about the hub behind it. */
export function swapLabel(results: StudyResults, swap: ScoredSwap): string {
  const own = byTarget(results).find(({ targetLanguage }) => targetLanguage === swap.target) ?? results;
  return REST_ON_HUB.includes(swap.variant) ? splitLabel(own, swapName(results, swap)) : swapName(results, swap);
}

/** The first target's. */
export function findSwap({ swaps }: CheckpointResult, variant: ScoredSwap["variant"]): ScoredSwap | undefined {
  return swaps.find((swap) => swap.variant === variant && !swap.target);
}

export function scoreIn(swap: ScoredSwap | undefined, outcomeId: string): SwapScore | undefined {
  return swap && entryOf(swap.scores, outcomeId);
}

/** Where the checkpoint only guesses, a swap changes no more than which answer it favours. */
export function statusIn(results: StudyResults, outcome: Outcome, score?: Score & Partial<SwapScore>): string | null {
  if (!score?.status) return null;
  const isJudged = beatsGuessing(finalCheckpoint(results).scores[outcome.id], outcome);
  return isJudged ? statusText(outcome, score) : "not judged";
}
