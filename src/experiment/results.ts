// The shape of `experiment.json`. Keys may be added; none may be removed or change meaning within a format version.
import type { Estimate } from "../stats/estimate.js";
import type { SwapScore } from "../store/paired-scores.js";
import type { Outcome, Score } from "../store/scores.js";

export const EXPERIMENT_FORMAT_VERSION = 1;

export interface Trial {
  lr: number;
  /** The mean training loss of the last quarter of its steps, in nats per token; null if it diverged. */
  loss: number | null;
}

export interface ArmCost {
  /** In steps, without tokenizing, scoring and saving. For a resumed arm, scaled up from its `timedSteps` last ones. */
  seconds: number;
  timedSteps: number;
  /** Bytes of its largest process: resident, or under torchrun on GPUs those of its GPU. */
  peakMemory: number;
  /** The processor, and the settings that bear on time and memory. Costs compare only where these are equal. */
  conditions: string;
}

/** By outcome id. `change`, `gainRetained` and `status` hold a model against the first arm, which has none of them. */
export type Scores = Record<string, Score & Partial<SwapScore>>;

export interface ArmResult {
  name: string;
  selector: string;
  /** The layers that it trains in, ascending. */
  layers: number[];
  trainedParameters: number;
  lr: number;
  /** In order of rate; empty without a search. */
  trials: Trial[];
  cost: ArmCost | null;
  /** The mean of the last quarter of its steps, in nats per token. The batches are the same for every arm. */
  trainingLoss: number;
  /** The last checkpoint's folder, from the experiment's. */
  checkpoint: string;
  weightsDigest: string;
  /** From step 0. */
  heldOut: { step: number; bitsPerByte: Record<string, number> }[];
  scores: Scores;
  /** This score minus the base's, paired by item. */
  gains: Record<string, Estimate>;
}

export interface ExperimentResults {
  formatVersion: number;
  /** The release of cptscope. */
  version: string;
  name: string;
  /** In the form of an experiment file, and of a recipe, with their defaults. */
  settings: Record<string, unknown>;
  recipe: Record<string, unknown>;
  margin: number;
  /** For each arm. */
  steps: number;
  tokens: number;
  /** For each rate; null without a search. */
  searchSteps: number | null;
  outcomes: Outcome[];
  base: { name: string; parameters: number; weightsDigest: string; scores: Scores };
  arms: ArmResult[];
  findings: string[];
  notices: string[];
}
