import { beatsGuessing } from "../study/analysis/scorers.js";
import { statusText } from "../study/analysis/wording.js";
import type { CheckpointResult, Outcome, Score, StudyResults, SwapResult, SwapScore } from "../study/results.js";

export function finalCheckpoint({ checkpoints }: StudyResults): CheckpointResult {
  return checkpoints[checkpoints.length - 1];
}

export function swapOf({ swaps }: CheckpointResult, variant: SwapResult["variant"]): SwapResult | undefined {
  return swaps.find((swap) => swap.variant === variant);
}

export function scoreOf(swap: SwapResult | undefined, outcomeId: string): SwapScore | undefined {
  return swap && Object.hasOwn(swap.scores, outcomeId) ? swap.scores[outcomeId] : undefined;
}

/** For a label that rests on the split into hub and interface, wherever it may be read alone. */
export function splitLabel({ hub, hubs }: StudyResults, label: string): string {
  if (!hub.hubFound) return `${label} (no hub found)`;
  return hubs?.disputedBy.length ? `${label} (poolings disagree)` : label;
}

/** Where the checkpoint only guesses, a swap changes no more than which answer it favours. */
export function statusIn(results: StudyResults, outcome: Outcome, score?: Score & Partial<SwapScore>): string | null {
  if (!score?.status) return null;
  const isJudged = outcome.kind === "loss" || beatsGuessing(finalCheckpoint(results).scores[outcome.id], outcome);
  return isJudged ? statusText(outcome, score) : "not judged";
}
