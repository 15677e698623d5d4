// The first step of a study. Each target's hub and neurons are found at the final checkpoint, and decide its swaps.

import type { Hubs } from "../../measure/hubs.js";
import { findHubs } from "../../measure/hubs.js";
import { specificNeurons } from "../../measure/neurons.js";
import type { Hits, Neuron } from "../../measure/records.js";
import type { HubSplit } from "../../stats/hub.js";
import type { Measurer, WorkRequest } from "../../store/measurer.js";
import { range } from "../../support/lists.js";
import type { StudyLanguage } from "./input/data.js";
import type { OpenStudy } from "./input/open-study.js";
import { finalOf } from "./input/open-study.js";
import type { StudySettings } from "./input/settings.js";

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
  const { name, model } = finalOf(study);
  const { retrieval, firing } = study.measurements;
  return [...retrieval.values(), ...firing.values()].map((measurement) => ({
    subject: name,
    measurement,
    models: [model],
  }));
}

export function splitsSentences({ splitHalf, controls }: StudySettings): boolean {
  return splitHalf ?? controls === "full";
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
