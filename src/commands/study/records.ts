// Everything that a study measured, gathered from the store. The results are a pure function of this.

import type { RunSettings, TrainingLogEntry } from "../../checkpoint/training-run.js";
import type { RetrievalRecord } from "../../measure/records.js";
import type { Architecture } from "../../model/architecture.js";
import type { NamedTask } from "../../scoring/kind.js";
import type { OutcomeRecords } from "../../scoring/outcomes.js";
import { entryOf } from "../../support/lists.js";
import type { HubAndNeurons } from "./first-step.js";
import type { ModelFacts, StudyFacts } from "./results.js";
import type { VariantKind } from "./swaps/kinds.js";

export interface Variant {
  kind: VariantKind;
  /** The selector of what comes from the base; empty for `cpt`. */
  take: string;
  /** The layers that `take` touches, ascending. */
  layers: number[];
  /** How many parameters come from the base. */
  parameters: number;
  /** The user's name for a `custom` one. */
  name?: string;
  /** The further target language whose hub or neurons chose it. */
  target?: string;
}

/** What analyses measure of the base and of each checkpoint. Each adds its own keys, from its own folder. */
export interface ModelRecords extends ModelFacts {}

export interface CheckpointRecords extends ModelRecords {
  step: number;
  /** `cpt` comes first. */
  variants: (Variant & OutcomeRecords)[];
}

export interface TaskFacts extends Pick<NamedTask, "name" | "label" | "kind" | "shots" | "digest"> {
  /** `text` is the item's own prompt, without shots. `choices` holds a generation item's accepted answers. */
  items: { text: string; choices: string[] }[];
}

/** For one target language. Analyses add their own keys here too. */
export interface StudyRecords extends StudyFacts, Pick<HubAndNeurons, "hub" | "hubs"> {
  /** The final checkpoint's. */
  architecture: Architecture;
  /** Whether the vocabulary is the base's, and whether the head is the embedding matrix. */
  sameVocabulary: boolean;
  tiedHead: boolean;
  /** The components that the final checkpoint's adapter touches; null if it is not an adapter. */
  adapterComponents: ("attention" | "ffn")[] | null;
  /** Why the final checkpoint and the base can have no mergekit recipe. */
  mergekitObstacle: string | null;
  /** Whether neither side of the parallel text is in the target language. */
  pairsLackTarget: boolean;
  tasks: TaskFacts[];
  base: ModelRecords & OutcomeRecords;
  /** In order of step; at least one. */
  checkpoints: CheckpointRecords[];
  /** How the final checkpoint was trained. */
  run: RunSettings;
  /** False where the checkpoints are only numbered. */
  hasSteps: boolean;
  trainingLog: TrainingLogEntry[];
}

export function retrievalOf({ targetLanguage }: StudyRecords, model: OutcomeRecords): RetrievalRecord | undefined {
  return entryOf(model.retrieval, targetLanguage);
}
