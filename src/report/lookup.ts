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

/** For a label that rests on the split into hub and interface, wherever it may be read alone. */
export function splitLabel({ hub }: StudyResults, label: string): string {
  return hub.hubFound ? label : `${label} (no hub found)`;
}
