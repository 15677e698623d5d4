export interface Schedule {
  steps: number;
  lr: number;
  /** The share of the steps. */
  warmup: number;
}

/**
 * The rate of `step`, from 1. After the warm-up it is that of transformers' cosine schedule. The warm-up runs one step
 * ahead of theirs, whose first step has a rate of zero and would leave a checkpoint equal to the base.
 */
export function learningRateAt(step: number, { steps, lr, warmup }: Schedule): number {
  // 0.07 × 100 is a little over 7 in floating point.
  const warmupSteps = Math.ceil(steps * warmup - 1e-9);
  if (step <= warmupSteps) return (lr * step) / warmupSteps;
  return (lr * (1 + Math.cos((Math.PI * (step - 1 - warmupSteps)) / (steps - warmupSteps)))) / 2;
}
