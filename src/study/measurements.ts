// Everything that a study measured, gathered from the store. The analysis is a pure function of this.

import type { RunSettings } from "../checkpoint/run-settings.js";
import type { TrainingLogEntry } from "../checkpoint/training-log.js";
import type { Hubs } from "../measure/hubs.js";
import type {
  AttributionRecord,
  DriftRecord,
  LossRecord,
  Neuron,
  NeuronTokens,
  RetrievalRecord,
  RoutingRecord,
  TaskRecord,
} from "../measure/records.js";
import type { HubSplit } from "../stats/hub.js";

/**
 * What was put back from the base. The paper's five run at every checkpoint. The rest run at the final one, under
 * `--controls full`; `window` and `boundary` skip the tasks.
 */
export type VariantKind =
  | "cpt" // nothing
  | "hub"
  | "random" // as many layers as the hub has; one variant for each seed
  | "attention" // in the interface layers
  | "ffn" // in the layers rich in the target language's neurons
  | "all-layers"
  | "embeddings" // embeddings and head alone; absent where the vocabulary changed
  | "interface" // the reverse of the hub swap
  | "attention-hub" // these three and `attention` make the grid
  | "ffn-interface"
  | "ffn-hub"
  | "window" // one variant for each contiguous run of as many layers as the hub has
  | "boundary"; // one variant for each first layer b: layers b to the last

export interface Variant {
  kind: VariantKind;
  /** The selector of what comes from the base; empty for `cpt`. */
  take: string;
  /** The layers that `take` touches, ascending. */
  layers: number[];
  /** How many parameters come from the base. */
  parameters: number;
}

export interface Outcomes {
  retrieval: RetrievalRecord;
  /** By task name. */
  tasks: Record<string, TaskRecord>;
  /** By language. */
  loss: Record<string, LossRecord>;
}

export interface ModelFacts {
  name: string;
  /** The folder or Hub name, as a command would take it. */
  source: string;
  weightsDigest: string;
  tokenizerDigest: string;
  addsBos: boolean;
}

/** Mean activation values on the target language's text. */
export interface Activations {
  neurons: number;
  /** As many other units, drawn at random from the same layers. */
  control: number;
}

export interface CheckpointMeasurements extends ModelFacts {
  step: number;
  drift: DriftRecord;
  /** `cpt` comes first. */
  variants: (Variant & Outcomes)[];
  /** Null where the target language has no neurons. `gateDrift` is the mean absolute drift of their gate rows. */
  activations: (Activations & { gateDrift: number }) | null;
}

export interface NeuronFindings {
  /** Found at the final checkpoint, by language. */
  neurons: Record<string, Neuron[]>;
  tokens: Record<string, number>;
  /** Neurons found on each half of the text alone, and in both; null where there was only one window. */
  halves: Record<string, { first: number; second: number; shared: number }> | null;
  /** The target language's neurons, most specific first. */
  topTokens: NeuronTokens[];
  /** Loss by language, with the target's neurons silenced and with random ones of the same layers. Full controls. */
  silencing: { neurons: Record<string, LossRecord>; random: Record<string, LossRecord>[] } | null;
  /** Full controls. */
  routing: RoutingRecord | null;
}

export interface TaskFacts {
  name: string;
  kind: "choice" | "generation";
  shots: number;
  digest: string;
  /** `text` is the item's own prompt, without shots. `choices` holds a generation item's accepted answers. */
  items: { text: string; choices: string[] }[];
}

export interface ParameterCounts {
  /** A tied head counts once. */
  total: number;
  embeddings: number;
  /** In one layer. */
  attention: number;
  ffn: number;
  layer: number;
}

export interface StudyMeasurements {
  name: string;
  /** The study's settings, defaults included, in the form of a study file. */
  settings: Record<string, unknown>;
  controls: "basic" | "full";
  /** The largest loss, as a fraction of the checkpoint's own score, that still counts as "preserved". */
  margin: number;
  family: string;
  layerCount: number;
  parameters: ParameterCounts;
  /** Whether the vocabulary is the base's, and whether the head is the embedding matrix. */
  sameVocabulary: boolean;
  tiedHead: boolean;
  /** The components that the final checkpoint's adapter touches; null if it is not an adapter. */
  adapterComponents: ("attention" | "ffn")[] | null;
  targetLanguage: string;
  languages: { name: string; digest: string; tokensPerWord: number; unknownRate: number; byteRate: number }[];
  parallel: { names: [string, string]; pairs: number; digest: string };
  /** Whether neither side of the parallel text is in the target language. */
  pairsLackTarget: boolean;
  tasks: TaskFacts[];
  /** From the final checkpoint. */
  hub: HubSplit;
  hubs: Hubs;
  /** If the hub was chosen on some sentences, the others: retrieval outcomes are judged on these alone. */
  testSentences: number[] | null;
  base: ModelFacts & Outcomes & { activations: Activations | null };
  /** In order of step; at least one. */
  checkpoints: CheckpointMeasurements[];
  skipped: { name: string; reason: string }[];
  neurons: NeuronFindings;
  /** By language, at the final checkpoint. */
  attribution?: Record<string, AttributionRecord>;
  /** How the final checkpoint was trained. */
  run: RunSettings;
  /** False where the checkpoints are only numbered. */
  hasSteps: boolean;
  trainingLog: TrainingLogEntry[];
  notices: string[];
}
