// All that a study measures after its first step, in parts that can run anywhere: one for each checkpoint, and one
// for the base, the tests of the neurons and attribution.

import { driftNotices } from "../measure/notices.js";
import { type StoredModel, weightsDigest } from "../model/model.js";
import type { Reporter } from "../support/reporter.js";
import { type Anchor, ffnLayersOf } from "./anchor.js";
import { planAttribution } from "./attribution/analysis.js";
import { finalOf, type OpenStudy } from "./instruments.js";
import type { CheckpointMeasurements, ModelFacts, StudyMeasurements } from "./measurements.js";
import { testNeurons, trackNeurons } from "./neuron-plan.js";
import { planOutcomes } from "./outcomes.js";
import type { StudyCheckpoint } from "./study-models.js";
import { planVariants, runsTasks, type SwapChoices } from "./variants.js";
import type { Request, Work } from "./workbench.js";

export interface Plan {
  base: Work<StudyMeasurements["base"]>;
  neuronTests: ReturnType<typeof testNeurons>;
  attribution: ReturnType<typeof planAttribution>;
  checkpoints: Work<CheckpointMeasurements>[];
}

export interface Part {
  name: string;
  requests: Request[];
}

/** Notices go to `reporter` as results are gathered. */
export function planStudy(study: OpenStudy, anchor: Anchor, reporter: Reporter): Plan {
  const { draws, seed } = study.settings;
  const choices = { roles: anchor.roles, ffnLayers: ffnLayersOf(study, anchor), draws, seed };
  return {
    base: planBase(study, anchor, reporter),
    neuronTests: testNeurons(study, anchor.neurons, reporter),
    attribution: planAttribution(study, reporter),
    checkpoints: study.checkpoints.map((checkpoint) => planCheckpoint(study, checkpoint, anchor, choices, reporter)),
  };
}

export function partNames({ base, checkpoints }: OpenStudy): string[] {
  return [...checkpoints.map(({ name }) => name), base.name];
}

export function partsOf(study: OpenStudy, plan: Plan): Part[] {
  const requests = [
    ...plan.checkpoints.map((own) => own.requests),
    [...plan.base.requests, ...plan.neuronTests.requests, ...plan.attribution.requests],
  ];
  return partNames(study).map((name, index) => ({ name, requests: requests[index] }));
}

function planBase(study: OpenStudy, anchor: Anchor, reporter: Reporter): Plan["base"] {
  const { base } = study;
  const outcomes = planOutcomes(study.instruments, [{ model: base, withTasks: true }], reporter);
  const activations = trackNeurons(study, anchor.neurons, base);
  return {
    requests: [...outcomes.requests, ...activations.requests],
    gather: async (workbench) => ({
      ...(await factsOf(base)),
      ...(await outcomes.gather(workbench))[0],
      activations: await activations.gather(workbench),
    }),
  };
}

function planCheckpoint(
  study: OpenStudy,
  checkpoint: StudyCheckpoint,
  anchor: Anchor,
  choices: SwapChoices,
  reporter: Reporter,
): Work<CheckpointMeasurements> {
  const { model, name, step } = checkpoint;
  const withControls = study.settings.controls === "full" && checkpoint === finalOf(study);
  const variants = planVariants(study.base, model, choices, withControls);
  const subjects = variants.map((variant) => ({ model: variant.model, withTasks: runsTasks(variant) }));
  const outcomes = planOutcomes(study.instruments, subjects, reporter);
  const activations = trackNeurons(study, anchor.neurons, model);
  return {
    requests: [
      { subject: name, measurement: study.instruments.drift, models: [model] },
      ...outcomes.requests,
      ...activations.requests,
    ],
    async gather(workbench) {
      const drift = await workbench.read(study.instruments.drift, model);
      for (const notice of driftNotices(study.base.name, name, drift)) reporter.notice(notice);
      const measured = await outcomes.gather(workbench);
      return {
        ...(await factsOf(model)),
        step,
        drift,
        variants: variants.map(({ model: _model, ...variant }, index) => ({ ...variant, ...measured[index] })),
        activations: await activations.gather(workbench),
      };
    },
  };
}

async function factsOf(model: StoredModel): Promise<ModelFacts> {
  return {
    name: model.name,
    source: model.checkpoint.source,
    weightsDigest: await weightsDigest(model),
    tokenizerDigest: model.tokenizer.digest,
    addsBos: model.tokenizer.addsBos,
  };
}
