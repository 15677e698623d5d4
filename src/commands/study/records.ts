// Everything that a study measured, gathered from the store, with the facts of its models and data. The results are a
// pure function of this.

import { basename, resolve } from "node:path";
import { isNamedByTokens } from "../../checkpoint/series.js";
import { type RunSettings, readRunSettings, type TrainingLogEntry } from "../../checkpoint/training-run.js";
import type { Architecture } from "../../model/architecture.js";
import { countParameters, type Slot, slotNameOf, slotsOf } from "../../model/layout.js";
import { mergekitObstacle } from "../../model/mergekit.js";
import { isTied, type Model, parameterCount, type StoredModel, sameVocabulary } from "../../model/model.js";
import type { NamedTask } from "../../scoring/kind.js";
import type { OutcomeRecords } from "../../scoring/outcomes.js";
import { outcomeNotices } from "../../scoring/suite.js";
import type { Measurer } from "../../store/measurer.js";
import { digestOf } from "../../support/files.js";
import type { Reporter } from "../../support/reporter.js";
import { tokenStatistics } from "../../tokenizer/fertility.js";
import { finalOf, type OpenStudy } from "./input/open-study.js";
import { recordedSettings, splitsSentences } from "./input/settings.js";
import { type CheckpointPlan, type HubAndNeurons, type Plan, partsInTurn } from "./plan.js";
import type { ModelFacts, StudyFacts } from "./results.js";
import type { SwapKind } from "./swaps/kinds.js";

/** A checkpoint with parts of the base put back, whole or blended. */
export interface Swap {
  kind: SwapKind;
  /** The selector of what comes from the base. */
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

/** The base, or a checkpoint. Each analysis adds its own keys, from its own file. */
export interface ModelRecords extends ModelFacts, OutcomeRecords {}

/** `sampled` holds what was scored on the swaps' cheaper sample: of each swap, and of their checkpoint. */
export interface SwapRecords {
  swaps: (Swap & OutcomeRecords & { sampled?: OutcomeRecords })[];
  sampled?: OutcomeRecords;
  /** Of that sample: by task, each item's set. */
  shotSets?: Record<string, number[] | undefined>;
}

export interface CheckpointRecords extends ModelRecords, SwapRecords {
  step: number;
}

export interface TaskFacts
  extends Pick<NamedTask, "name" | "label" | "kind" | "shots" | "digest" | "untranslatedScore"> {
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
  base: ModelRecords;
  /** Its retrieval on the swaps' sample. */
  sampledBase?: OutcomeRecords;
  /** In order of step; at least one. */
  checkpoints: CheckpointRecords[];
  /** How the final checkpoint was trained. */
  run: RunSettings;
  /** False where the checkpoints are only numbered. */
  hasSteps: boolean;
  trainingLog: TrainingLogEntry[];
}

const NO_PAIRS: StudyRecords["parallel"] = { names: ["", ""], pairs: 0, digest: "" };

/** By target. `partsDone` counts those of `partsInTurn`. Gathering adds to `findings`. */
export async function gatherRecords(
  plans: Plan[],
  measurer: Measurer,
  findings: Reporter & { notices: string[] },
  partsDone = Infinity,
): Promise<StudyRecords[]> {
  const hasSwaps = partsDone > 1;
  const pending = partsInTurn(plans)
    .slice(partsDone)
    .map(({ name }) => name);
  const shared = { ...(await factsOf(plans[0].study)), ...(pending.length > 0 && { pending }) };
  const gatherCheckpoint = async ({ own, swaps }: CheckpointPlan): Promise<CheckpointRecords> => ({
    ...(await own.gather(measurer)),
    ...(hasSwaps ? await swaps.gather(measurer) : { swaps: [] }),
  });
  const records = [];
  for (const { study, base, earlier, final, once, controls } of plans) {
    const { name, parallel, pairsLackIt: pairsLackTarget = false } = study.target;
    const checkpoints = [await gatherCheckpoint(final)];
    for (const plan of earlier.slice(0, Math.max(0, partsDone - 2)))
      checkpoints.splice(-1, 0, await gatherCheckpoint(plan));
    records.push({
      ...shared,
      targetLanguage: name,
      parallel: parallel
        ? { names: parallel.names, pairs: parallel.sentences[0].length, digest: parallel.digest }
        : NO_PAIRS,
      pairsLackTarget,
      hub: study.hub,
      hubs: study.hubs,
      base: await base.gather(measurer),
      checkpoints,
      ...(await once.gather(measurer)),
      ...(hasSwaps && (await controls.gather(measurer))),
    });
  }
  const [{ base, checkpoints }] = records;
  const ofOutcomes = outcomeNotices([base, ...checkpoints].map((model) => [model.name, model]));
  // These name the models measured so far, so those of an early report are not kept for the next.
  if (pending.length === 0) for (const notice of ofOutcomes) findings.notice(notice);
  const notices = [...new Set([...findings.notices, ...ofOutcomes])];
  return records.map((own) => ({ ...own, notices }) as StudyRecords);
}

type OfOneTarget =
  "targetLanguage" | "parallel" | "pairsLackTarget" | "hub" | "base" | "checkpoints" | "notices" | "neurons";

async function factsOf(study: OpenStudy): Promise<Omit<StudyRecords, OfOneTarget>> {
  const { settings } = study;
  const { model, numbered } = finalOf(study);
  return {
    name: settings.name ?? basename(resolve(settings.out)),
    settings: recordedSettings(settings),
    controls: settings.controls,
    margin: settings.margin,
    splitHalf: splitsSentences(settings) && study.measurements.retrieval.size > 0,
    architecture: model.architecture,
    family: model.architecture.modelType,
    layerCount: model.architecture.layers.length,
    parameters: parameterCountsOf(model),
    sameVocabulary: sameVocabulary(study.base, model),
    tiedHead: isTied(model),
    adapterComponents: adapterComponentsOf(model),
    mergekitObstacle: await mergekitObstacle(study.base, model),
    languages: await describeLanguages(study, model),
    tasks: study.tasks.map(({ name, label, kind, shots, digest, untranslatedScore, items }) => ({
      ...{ name, label, kind, shots, digest, untranslatedScore },
      items: items.map((item) => ({ text: item.text, choices: "choices" in item ? item.choices : item.answers })),
    })),
    skipped: study.skipped,
    run: await readRunSettings(model.checkpoint.directory),
    hasSteps: !numbered && !isNamedByTokens(model.name),
    trainingLog: trainingLogOf(study),
  };
}

/** How the model's tokenizer takes each language. The digest covers the text for the loss and for the neurons. */
export async function describeLanguages(study: OpenStudy, model: Model): Promise<StudyRecords["languages"]> {
  const described = [];
  for (const { name, sample } of study.languages) {
    const { loss, firing } = study.measurements;
    const digest = digestOf([await loss.get(name)?.identity(model), await firing.get(name)?.identity(model)]);
    described.push({ name, digest, ...(await tokenStatistics(model.tokenizer, sample)) });
  }
  return described;
}

function parameterCountsOf(model: Model): StudyRecords["parameters"] {
  const slots = slotsOf(model.architecture);
  const inLayers = slots.filter(({ layer }) => layer !== null);
  const perLayer = (own: Slot[]): number => Math.round(countParameters(own) / model.architecture.layers.length);
  return {
    total: parameterCount(model),
    embeddings: countParameters(slots.filter((slot) => slot.component === "embeddings")),
    attention: perLayer(inLayers.filter((slot) => slot.component === "attention")),
    ffn: perLayer(inLayers.filter((slot) => slot.component === "ffn")),
    layer: perLayer(inLayers),
  };
}

function adapterComponentsOf({ checkpoint, architecture }: StoredModel): StudyRecords["adapterComponents"] {
  if (!checkpoint.adapter) return null;
  const changed = new Set(checkpoint.adapter.changed.map((name) => slotNameOf(architecture, name)));
  const slots = slotsOf(architecture).filter((slot) => changed.has(slot.name));
  return (["attention", "ffn"] as const).filter((component) => slots.some((slot) => slot.component === component));
}

/** Each checkpoint's log usually holds all the earlier ones', but not after a job that started a new log. */
function trainingLogOf({ checkpoints }: OpenStudy): TrainingLogEntry[] {
  const byStep = new Map(checkpoints.flatMap(({ log }) => log.map((entry) => [entry.step, entry] as const)));
  return [...byStep.values()].sort((a, b) => a.step - b.step);
}
