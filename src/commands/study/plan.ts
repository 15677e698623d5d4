// All that a study measures. The first step finds each target's hub and neurons at the final checkpoint, and they decide
// its swaps. The rest is cut into parts in one of two ways: so that each can run anywhere, or so that a report can follow each.

import { findHubs, type Hubs } from "../../measure/hubs.js";
import { specificNeurons } from "../../measure/neurons.js";
import type { Hits, Neuron } from "../../measure/records.js";
import { type StoredModel, weightsDigest } from "../../model/model.js";
import type { HubSplit } from "../../stats/hub.js";
import { type Measurer, merged, type Work, type WorkRequest } from "../../store/measurer.js";
import { range } from "../../support/lists.js";
import type { Reporter } from "../../support/reporter.js";
import { ANALYSES } from "./analyse.js";
import { combined, measuring, measuringEach } from "./analysis.js";
import { finalOf, type OpenStudy, type StudyCheckpoint, type StudyLanguage } from "./input/open-study.js";
import { splitsSentences } from "./input/settings.js";
import type { CheckpointRecords, ModelRecords, StudyRecords, SwapRecords } from "./records.js";
import { planSwaps } from "./swaps/analysis.js";

export interface HubAndNeurons {
  hub: HubSplit;
  /** Absent without parallel text. */
  hubs?: Hubs;
  /** The target's own, most specific first. */
  neurons: Neuron[];
}

/** A study as one of its new languages sees it. */
export interface TargetStudy extends OpenStudy, HubAndNeurons {
  target: StudyLanguage;
}

const NO_HUB: HubSplit = {
  ...{ hub: [], interface: [], hubFound: false, reason: "there is no parallel text" },
  ...{ gap: { value: 0, low: 0, high: 0 }, frequency: [] },
};

export function firstRequests(study: OpenStudy): WorkRequest[] {
  const { retrieval, firing, health } = study.measurements;
  const requests = [retrieval, firing].flatMap((some) => measuringEach<unknown>(some, finalOf(study).model).requests);
  // Every part needs the base's own text, which should be sampled once.
  return [...requests, ...(health ? measuring(health, study.base).requests : [])];
}

/** By target. */
export async function readHubsAndNeurons(study: OpenStudy, measurer: Measurer): Promise<HubAndNeurons[]> {
  const { model } = finalOf(study);
  const { settings, measurements } = study;
  const choose = (hits: Hits): Hits =>
    hits.map((layer) => layer.filter((_, sentence) => !splitsSentences(settings) || sentence % 2 === 0));
  const retrieval = await measurer.readEach(measurements.retrieval, model);
  const firing = await measurer.readEach(measurements.firing, model);
  const neurons = measurements.firing.size > 0 ? specificNeurons(Object.values(firing)) : [];
  return study.targets.map(({ name, parallel }) => ({
    ...(parallel ? findHubs(retrieval[name], settings.pooling, { seed: settings.seed, choose }) : { hub: NO_HUB }),
    neurons: neurons[Object.keys(firing).indexOf(name)] ?? [],
  }));
}

/** For estimates, before anything is measured: the later half as the hub, and neurons in every other layer. */
export function guessHubsAndNeurons(study: OpenStudy): HubAndNeurons[] {
  const layers = range(study.base.architecture.layers.length);
  return study.targets.map(({ parallel }, index) => {
    // Each target's differ, as real ones do.
    const middle = Math.max(1, Math.floor(layers.length / 2) - index);
    const withNeurons =
      study.measurements.firing.size > 0 && !study.base.architecture.experts
        ? layers.filter((layer) => layer % (2 + index) === 0)
        : [];
    return {
      hub: parallel ? { ...NO_HUB, hub: layers.slice(middle), interface: layers.slice(0, middle) } : NO_HUB,
      neurons: withNeurons.map((layer) => [layer, 0]),
    };
  });
}

export interface CheckpointPlan {
  own: Work<CheckpointRecords>;
  swaps: Work<SwapRecords>;
}

/** For one target language. Only the first one's has earlier checkpoints. */
export interface Plan {
  study: TargetStudy;
  base: Work<ModelRecords>;
  earlier: CheckpointPlan[];
  final: CheckpointPlan;
  once: Work<Partial<StudyRecords>>;
  controls: Work<Partial<StudyRecords>>;
}

interface StudyPart {
  name: string;
  requests: WorkRequest[];
}

/** Notices go to `reporter` as results are gathered. */
export function planStudy(open: OpenStudy, found: HubAndNeurons[], reporter: Reporter): Plan[] {
  return open.targets.map((target, index) => {
    const study = { ...open, target, ...found[index] };
    const planCheckpoint = ({ model, step }: StudyCheckpoint): CheckpointPlan => ({
      own: combined([planModel(study, model, reporter)], ([records]) => ({ ...records, step }) as CheckpointRecords),
      swaps: planSwaps(study, model),
    });
    return {
      study,
      base: planModel(study, study.base, reporter),
      earlier: index === 0 ? study.checkpoints.slice(0, -1).map(planCheckpoint) : [],
      final: planCheckpoint(finalOf(study)),
      once: joined(ANALYSES.map((analysis) => analysis.planFinal?.(study, reporter))),
      controls: joined(ANALYSES.map((analysis) => analysis.planControls?.(study, reporter))),
    };
  });
}

function planModel(study: TargetStudy, model: StoredModel, reporter: Reporter): Work<ModelRecords> {
  const ofAnalyses = joined(ANALYSES.map((analysis) => analysis.planModel?.(study, model, reporter)));
  return combined([ofAnalyses, study.suite.plan(model)], async ([records, scores]) => ({
    name: model.name,
    source: model.checkpoint.source,
    weightsDigest: await weightsDigest(model),
    tokenizerDigest: model.tokenizer.digest,
    addsBos: model.tokenizer.addsBos,
    ...records,
    ...scores,
  }));
}

function joined<Records>(works: (Work<Partial<Records>> | undefined)[]): Work<Partial<Records>> {
  return combined(works, (parts) => Object.assign({}, ...parts));
}

export function partNames({ base, checkpoints }: OpenStudy): string[] {
  return [...checkpoints.map(({ name }) => name), base.name];
}

/** One for each checkpoint, and one for the base and what is measured only once. */
export function partsOf(plans: Plan[]): StudyPart[] {
  const works = [
    ...plans[0].earlier.map(({ own, swaps }) => [own, swaps]),
    plans.flatMap(({ final }) => [final.own, final.swaps]),
    plans.flatMap(({ base, once, controls }) => [base, once, controls]),
  ];
  return partNames(plans[0].study).map((name, index) => ({ name, requests: requestsOf(works[index]) }));
}

/** The first is enough for a report. The second has the final checkpoint's swaps, and each other one a checkpoint. */
export function partsInTurn(plans: Plan[]): StudyPart[] {
  return [
    {
      name: "the base and the final checkpoint",
      requests: requestsOf(plans.flatMap(({ final, base, once }) => [final.own, base, once])),
    },
    { name: "the swaps", requests: requestsOf(plans.flatMap(({ final, controls }) => [final.swaps, controls])) },
    ...partsOf(plans).slice(0, -2),
  ];
}

/** Health comes last, since it waits for the digests of the weights. */
function requestsOf(works: Work<unknown>[]): WorkRequest[] {
  const isLate = ({ measurement }: WorkRequest): number => Number(measurement.label === "health");
  return merged(works.flatMap(({ requests }) => requests)).sort((a, b) => isLate(a) - isLate(b));
}
