// Puts a study's stored results together with the facts of its models and data, for the analysis.
import { basename, resolve } from "node:path";
import { readRunSettings } from "../checkpoint/run-settings.js";
import { tokenStatistics } from "../checkpoint/tokenizer/fertility.js";
import type { TrainingLogEntry } from "../checkpoint/training-log.js";
import { countParameters, layerSlots, slotsOf } from "../model/layout.js";
import { isTied, type Model, parameterCount, type StoredModel } from "../model/model.js";
import { sameVocabulary } from "../model/vocabulary.js";
import { digestOf } from "../support/digest.js";
import type { FoundAnchor } from "./anchor.js";
import { finalOf, type OpenStudy } from "./instruments.js";
import type { CheckpointMeasurements, ParameterCounts, StudyMeasurements, TaskFacts } from "./measurements.js";
import type { Plan } from "./plan.js";
import { recordedSettings } from "./settings.js";
import type { Workbench } from "./workbench.js";

/** `notices` is read last, since gathering adds to it. */
export async function gatherMeasurements(
  study: OpenStudy,
  anchor: FoundAnchor,
  plan: Plan,
  workbench: Workbench,
  notices: readonly string[],
): Promise<StudyMeasurements> {
  const { settings, parallel } = study;
  const { model } = finalOf(study);
  const checkpoints: CheckpointMeasurements[] = [];
  for (const work of plan.checkpoints) checkpoints.push(await work.gather(workbench));
  return {
    name: settings.name ?? basename(resolve(settings.out)),
    settings: recordedSettings(settings),
    controls: settings.controls,
    margin: settings.margin,
    family: model.architecture.modelType,
    layerCount: model.architecture.layers.length,
    parameters: parameterCountsOf(model),
    sameVocabulary: sameVocabulary(study.base, model),
    tiedHead: isTied(model),
    adapterComponents: adapterComponentsOf(model),
    targetLanguage: study.target.name,
    languages: await describeLanguages(study, model),
    parallel: { names: parallel.names, pairs: parallel.sentences[0].length, digest: parallel.digest },
    tasks: study.tasks.map(
      ({ name, kind, shots, digest, items }): TaskFacts => ({
        ...{ name, kind, shots, digest },
        items: items.map((item) => ({ text: item.text, choices: "choices" in item ? item.choices : item.answers })),
      }),
    ),
    pairsLackTarget: study.pairsLackTarget,
    hub: anchor.roles,
    hubs: anchor.hubs,
    testSentences: anchor.testSentences,
    base: await plan.base.gather(workbench),
    checkpoints,
    skipped: study.skipped,
    neurons: { ...anchor.findings, ...(await plan.neuronTests.gather(workbench)) },
    attribution: await plan.attribution.gather(workbench),
    run: await readRunSettings(model.checkpoint.directory),
    hasSteps: !finalOf(study).numbered,
    trainingLog: trainingLogOf(study),
    notices: [...notices],
  };
}

/** How the model's tokenizer takes each language. The digest covers the text for the loss and for the neurons. */
export async function describeLanguages(study: OpenStudy, model: Model): Promise<StudyMeasurements["languages"]> {
  const described = [];
  for (const { name, sample } of study.languages) {
    const { loss, firing } = study.instruments;
    const digest = digestOf([await loss.get(name)?.identity(model), await firing.get(name)?.identity(model)]);
    described.push({ name, digest, ...(await tokenStatistics(model.tokenizer, sample)) });
  }
  return described;
}

function parameterCountsOf(model: Model): ParameterCounts {
  const layer = layerSlots(model.architecture, 0);
  return {
    total: parameterCount(model),
    embeddings: countParameters(slotsOf(model.architecture).filter((slot) => slot.component === "embeddings")),
    attention: countParameters(layer.filter((slot) => slot.component === "attention")),
    ffn: countParameters(layer.filter((slot) => slot.component === "ffn")),
    layer: countParameters(layer),
  };
}

function adapterComponentsOf({ checkpoint, architecture }: StoredModel): StudyMeasurements["adapterComponents"] {
  if (!checkpoint.adapter) return null;
  const changed = new Set(checkpoint.adapter.changed);
  const slots = slotsOf(architecture).filter((slot) => changed.has(slot.name));
  return (["attention", "ffn"] as const).filter((component) => slots.some((slot) => slot.component === component));
}

/** Each checkpoint's log usually holds all the earlier ones', but not after a job that started a new log. */
function trainingLogOf({ checkpoints }: OpenStudy): TrainingLogEntry[] {
  const byStep = new Map(checkpoints.flatMap(({ log }) => log.map((entry) => [entry.step, entry] as const)));
  return [...byStep.values()].sort((a, b) => a.step - b.step);
}
