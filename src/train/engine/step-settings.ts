export interface StepSettings {
  /** Tokens in a window. */
  window: number;
  /** Windows in a step. */
  batch: number;
  beta1: number;
  beta2: number;
  epsilon: number;
  weightDecay: number;
  /** The largest norm of all gradients together. */
  clip: number;
}
