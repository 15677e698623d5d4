// The shape of `results.json`. Keys may be added; none may be removed or change meaning within a format version.
// A number that cannot be computed is null, never NaN.

import type { TrainingLogEntry } from "../checkpoint/training-log.js";
import type { Hubs } from "../measure/hubs.js";
import type { MatrixDrift, Neuron, NeuronTokens, RetrievalView } from "../measure/records.js";
import type { DriftWay } from "../stats/drift-groups.js";
import type { Estimate } from "../stats/estimate.js";
import type { HubSplit } from "../stats/hub.js";
import type { StudyAttribution } from "./attribution/analysis.js";
import type { ModelFacts, ParameterCounts, StudyMeasurements, TaskFacts, VariantKind } from "./measurements.js";

export const RESULTS_FORMAT_VERSION = 1;

export type { DriftWay, Estimate };

/** Something that every model is scored on. */
export interface Outcome {
  /** `retrieval`, a task's name, or `loss:LANG`. */
  id: string;
  kind: "retrieval" | "choice" | "generation" | "loss";
  label: string;
  /** Sentences, items or documents. */
  n: number;
  chance: number | null;
  majority: number | null;
}

/** One model on one outcome: an accuracy from 0 to 1 (retrieval's is the mean over layers), or bits per byte. */
export interface Score extends Estimate {
  /** Multiple choice only. */
  normalizedAccuracy?: number;
  macroF1?: number;
  mostPredictedShare?: number;
  /** Retrieval only: the accuracy after each language's mean vector is subtracted. */
  centredAccuracy?: number;
}

export interface SwapScore extends Score {
  /** This score minus the checkpoint's own, paired by item. */
  change: Estimate;
  /** value / checkpoint's value - 1 */
  relativeChange: number | null;
  /** (swap - base) / (checkpoint - base); null where the gain from training is within noise. */
  gainRetained: Estimate | null;
  /** Whether the margin held. A clear improvement is `preserved` too. */
  status: "preserved" | "harmed" | "inconclusive";
}

export interface SwapResult {
  variant: Exclude<VariantKind, "cpt">;
  /** One selector, and its layers, for each draw. Only `random` has several, and its scores are their mean. */
  draws: { take: string; layers: number[] }[];
  parameters: number;
  /** By outcome id. */
  scores: Record<string, SwapScore>;
  /** Of the tasks where the checkpoint beats guessing, retrieval included: the one with the lowest relative change. */
  worstTask: string | null;
}

export interface RetrievalCurves {
  /** By layer. */
  accuracy: number[];
  views: Partial<Record<RetrievalView, number[]>>;
  unstableLayers: number[];
}

export type DriftGroup = "attention" | "ffn" | "interface" | "hub" | "interfaceAttention";

export interface DriftSummary {
  /** Null for a group without layers. */
  groups: Record<DriftGroup, Record<DriftWay, number | null>>;
  /** Whether attention leads FFN in some ways and trails it in others. */
  orderDependsOnWay: boolean;
  matrices: MatrixDrift[];
  embeddings: { meanAbs: number; relative: number; pairedRows: number; newRows: number };
  roundingDrift: number | null;
}

export interface CheckpointResult extends ModelFacts {
  step: number;
  scores: Record<string, Score>;
  /** This score minus the base's, paired by item. */
  gains: Record<string, Estimate>;
  retrieval: RetrievalCurves;
  /** `window` and `boundary` appear once for each position. */
  swaps: SwapResult[];
  drift: DriftSummary;
  /** Δa: signed, for the random control, and the absolute difference of the two, as the paper's scripts report it. */
  neurons: { activationChange: number; controlChange: number; controlledChange: number; gateDrift: number } | null;
  flags: { kind: "retrieval-collapse" | "gradient-spike" | "duplicate" | "drift-jump" | "unchanged"; text: string }[];
}

export interface Correlation {
  table: 3 | 5;
  /** As in `correlations.csv`: `interface_drift`, `hub_drift`, `attention_drift`, `lsn_drift`. */
  x: string;
  /** An outcome id, or `lsn_activation`. */
  y: string;
  n: number;
  r: number | null;
  /** Of `y` with the logarithm of the step: what any rising series would get. */
  rLogStep: number | null;
  rDifferences: number | null;
}

export type Claim =
  | "hub-exists"
  | "hub-survives-swap"
  | "hub-beats-random"
  | "hub-beats-depth-matched"
  | "attention-drifts-more"
  | "attention-routes-neurons"
  | "attention-swap-hurts-more";

export interface Verdict {
  claim: Claim;
  /** The claim, in a few words. */
  title: string;
  verdict: "supported" | "contradicted" | "inconclusive";
  /** Null where nothing was measured for it. */
  effect: (Estimate & { label: string }) | null;
  /** One to three plain sentences with the figures. */
  explanation: string;
}

export interface Recommendation {
  /** Null where the run supports no narrower choice than training everything. */
  selector: string | null;
  parameters: number;
  parameterShare: number;
  explanation: string;
  /** The ids of the outcomes that training clearly made worse. */
  forgotten?: string[];
  trainCommand: string;
  /** YAML: the final checkpoint with the base's parts outside the selector. */
  mergekitRecipe: string | null;
}

export interface NeuronResults {
  neurons: Record<string, Neuron[]>;
  /** By language, then layer. */
  countsByLayer: Record<string, number[]>;
  tokens: Record<string, number>;
  /** Jaccard overlap of the neurons found on two halves of the text. */
  halvesOverlap: Record<string, number | null>;
  topTokens: NeuronTokens[];
  /** Rise in bits per byte, by language. */
  silencing: Record<string, { neurons: Estimate; random: Estimate; difference: Estimate }> | null;
  routing: {
    means: Record<string, number>;
    /** The change in activation from base to checkpoint, and the two parts that add up to it. */
    total: Estimate;
    fromInput: Estimate;
    fromGate: Estimate;
    /** What is lost when the base's attention, or its FFN, makes the input. */
    fromAttention: Estimate;
    fromFfn: Estimate;
  } | null;
}

/** The final checkpoint's answers, for the base and each kind of swap (`random` by its first draw). */
export interface TaskDetails extends Omit<TaskFacts, "items"> {
  /** By variant, `base` and `cpt` included: counts [true][predicted]. Null unless all items share their choices. */
  confusion: { labels: string[]; counts: Record<string, number[][]> } | null;
  items: {
    text: string;
    choices: string[];
    gold: number | null;
    /** By variant. `gap` is the best log-likelihood minus the second best. */
    answers: Record<
      string,
      { correct: boolean; predicted?: number; logLikelihoods?: number[]; gap?: number; generated?: string }
    >;
  }[];
}

export interface StudyResults
  extends Pick<
    StudyMeasurements,
    "name" | "settings" | "controls" | "margin" | "family" | "layerCount" | "targetLanguage" | "languages" | "parallel"
  > {
  formatVersion: typeof RESULTS_FORMAT_VERSION;
  /** The release that wrote this. */
  version: string;
  parameters: ParameterCounts;
  /** What the run shows, in plain sentences, most important first. */
  findings: string[];
  /** Empty where the final checkpoint equals the base. */
  verdicts: Verdict[];
  recommendation: Recommendation | null;
  hub: HubSplit;
  /** The hub under each way of pooling. Results from before sinks were left out lack this. */
  hubs?: Hubs;
  /** Whether the hub was chosen on one half of the sentences, and the swaps judged on the other. */
  splitHalf: boolean;
  /** By outcome id: the hub's place among the contiguous windows of its size, 1 being the least harmful. */
  hubRank: Record<string, { rank: number; of: number; p: number | null }> | null;
  outcomes: Outcome[];
  base: ModelFacts & { scores: Record<string, Score>; retrieval: RetrievalCurves };
  checkpoints: CheckpointResult[];
  skipped: { name: string; reason: string }[];
  correlations: Correlation[];
  neurons: NeuronResults;
  /** Absent where it was not measured, or the final checkpoint equals the base. */
  attribution?: StudyAttribution;
  tasks: TaskDetails[];
  training: { log: TrainingLogEntry[]; spikes: number[] };
  notices: string[];
}
