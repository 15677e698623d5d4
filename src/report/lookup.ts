import type { CheckpointResult, StudyResults, SwapResult, SwapScore } from "../study/results.js";

export function finalCheckpoint({ checkpoints }: StudyResults): CheckpointResult {
  return checkpoints[checkpoints.length - 1];
}

export function swapOf({ swaps }: CheckpointResult, variant: SwapResult["variant"]): SwapResult | undefined {
  return swaps.find((swap) => swap.variant === variant);
}

export function scoreOf(swap: SwapResult | undefined, outcomeId: string): SwapScore | undefined {
  return swap && Object.hasOwn(swap.scores, outcomeId) ? swap.scores[outcomeId] : undefined;
}
