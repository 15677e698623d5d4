// The shape of `experiment.json`. Keys may be added; none may be removed or change meaning within a format version.

import type { SwapScore } from "../../scoring/comparison.js";
import type { Health } from "../../scoring/health.js";
import type { Outcome, Score } from "../../scoring/kind.js";
import type { Estimate } from "../../stats/intervals.js";

export const EXPERIMENT_FORMAT_VERSION = 1;

export interface Trial {
  lr: number;
  /** The mean training loss of the last quarter of its steps, in nats per token; null if it diverged. */
  loss: number | null;
}

export interface ArmCost {
  /**
   * In steps, without tokenizing, scoring and saving. For a resumed run, scaled up from its `timedSteps` last ones.
   * For a repaired one, the training and the repair together.
   */
  seconds: number;
  /**
   * The same work in the time of all cores together, which other programs disturb less. Only where the onnx engine did
   * it on the CPU, in more than one step.
   */
  processorSeconds?: number;
  timedSteps: number;
  /** Bytes of its largest process: resident, or under torchrun on GPUs those of its GPU. */
  peakMemory: number;
  /** The processor, and the settings that bear on time and memory. Costs compare only where these are equal. */
  conditions: string;
}

/** By outcome id. `change`, `gainRetained` and `status` hold a model against the first arm, which has none of them. */
export type Scores = Record<string, Score & Partial<SwapScore>>;

/** An arm with one seed. Its intervals cover only the items. */
export interface RunResult {
  seed: number;
  cost: ArmCost | null;
  /** The mean of the last quarter of its steps, in nats per token; null for a repair. */
  trainingLoss: number | null;
  /** Its model's folder, from the experiment's. */
  checkpoint: string;
  weightsDigest: string;
  /** From step 0; empty for a repair. */
  heldOut: { step: number; bitsPerByte: Record<string, number> }[];
  scores: Scores;
  /** This score minus the base's, paired by item. */
  gains: Record<string, Estimate>;
}

/**
 * The figures are means over its runs, and memory their most. `checkpoint` and `weightsDigest` are the first run's.
 * A repaired arm says how the arm that it repairs was trained.
 */
export interface ArmResult extends Omit<RunResult, "seed"> {
  name: string;
  selector: string;
  /** The keys of the recipe that it replaces, besides `only`. */
  overrides: Record<string, unknown>;
  /** The name of the arm that it repairs. */
  repairOf: string | null;
  /** The layers that it trains in, ascending. */
  layers: number[];
  trainedParameters: number;
  /** Of each run. */
  steps: number;
  tokens: number;
  lr: number;
  /** In order of rate; empty without a search. */
  trials: Trial[];
  searchSteps: number | null;
  /** By target language: the base's bits per byte less the arm's. */
  gain: Record<string, Estimate>;
  /** By each other language: the arm's bits per byte less the base's. */
  forgetting: Record<string, Estimate>;
  /** Whether its intervals cover the seed as well as the items. Those against the first arm need that of both. */
  coversSeeds: boolean;
  runs: RunResult[];
}

/** An arm held against one that is listed before it. */
export interface ArmPair {
  arm: string;
  against: string;
  /** Only where both were repeated. */
  coversSeeds: boolean;
  /** By outcome id: the score of `arm` minus that of `against`, paired by item. */
  changes: Record<string, Estimate>;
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
  /** Of the first arm. */
  steps: number;
  tokens: number;
  /** For each rate of the first arm that has a search; null if none has. */
  searchSteps: number | null;
  outcomes: Outcome[];
  base: { name: string; parameters: number; weightsDigest: string; scores: Scores };
  arms: ArmResult[];
  armPairs: ArmPair[];
  /** Of each run that starts from the base. `ok` says that none is broken, and `best` is null: the scores rank them. */
  health?: Health;
  /** The arm with the most gain net of forgetting, of those that gain and are not broken. Null if there is none. */
  choice: string | null;
  /** Which way to train, in a sentence. */
  verdict: string;
  findings: string[];
  notices: string[];
}
