// The first step of a study. The hub and the neurons are found at the final checkpoint, and decide all the swaps.
import { tokenCount } from "../measure/firing.js";
import { findHubs, type Hubs } from "../measure/hubs.js";
import { inModelOrder, specificNeurons, unitsByLayer } from "../measure/lape.js";
import type { Hits, Neuron } from "../measure/records.js";
import { type LayerRoles, parseLayers } from "../model/selector.js";
import type { HubSplit } from "../stats/hub.js";
import { InputError } from "../support/errors.js";
import { range } from "../support/lists.js";
import { finalOf, type OpenStudy } from "./instruments.js";
import type { NeuronFindings } from "./measurements.js";
import type { Request, Workbench } from "./workbench.js";

/** What the rest of the study needs to know. */
export interface Anchor {
  roles: LayerRoles;
  /** The new language's neurons, most specific first. */
  neurons: Neuron[];
}

export interface FoundAnchor extends Anchor {
  roles: HubSplit;
  hubs: Hubs;
  testSentences: number[] | null;
  findings: Pick<NeuronFindings, "neurons" | "tokens" | "halves">;
}

export function anchorRequests(study: OpenStudy): Request[] {
  const { name, model } = finalOf(study);
  const { retrieval, firing } = study.instruments;
  return [retrieval, ...firing.values()].map((measurement) => ({ subject: name, measurement, models: [model] }));
}

export async function readAnchor(study: OpenStudy, workbench: Workbench): Promise<FoundAnchor> {
  const { model } = finalOf(study);
  const { splitHalf, controls, seed, pooling } = study.settings;
  const retrieval = await workbench.read(study.instruments.retrieval, model);
  const sentences = retrieval.hits[0].length;
  const splits = splitHalf ?? controls === "full";
  const choose = (hits: Hits): Hits =>
    hits.map((layer) => layer.filter((_, sentence) => !splits || sentence % 2 === 0));
  const { hub, hubs } = findHubs(retrieval, pooling, { seed, choose });

  const names = [...study.instruments.firing.keys()];
  const records = await Promise.all([...study.instruments.firing.values()].map((own) => workbench.read(own, model)));
  const byName = <Value>(valueAt: (index: number) => Value): Record<string, Value> =>
    Object.fromEntries(names.map((name, index) => [name, valueAt(index)]));
  const found = names.length > 0 ? specificNeurons(records) : [];
  const hasHalves = names.length > 0 && records.every((record) => record.halves.every((half) => half.tokens > 0));
  const [first, second] = hasHalves ? [specificNeurons(records, 0), specificNeurons(records, 1)] : [];
  return {
    roles: hub,
    hubs,
    testSentences: splits ? range(sentences).filter((sentence) => sentence % 2 === 1) : null,
    neurons: found[names.indexOf(study.target.name)] ?? [],
    findings: {
      neurons: byName((index) => inModelOrder(found[index])),
      tokens: byName((index) => tokenCount(records[index])),
      halves: first && second ? byName((index) => overlapOf(first[index], second[index])) : null,
    },
  };
}

function overlapOf(first: Neuron[], second: Neuron[]): { first: number; second: number; shared: number } {
  const inFirst = new Set(first.map(String));
  const shared = second.filter((neuron) => inFirst.has(String(neuron))).length;
  return { first: first.length, second: second.length, shared };
}

/** For estimates, before anything is measured: the later half as the hub, and neurons in every other layer. */
export function guessAnchor(study: OpenStudy): Anchor {
  const layers = range(study.base.architecture.layers.length);
  const middle = Math.floor(layers.length / 2);
  const withNeurons = study.instruments.firing.size > 0 ? layers.filter((layer) => layer % 2 === 0) : [];
  return {
    roles: { hub: layers.slice(middle), interface: layers.slice(0, middle) },
    neurons: withNeurons.map((layer) => [layer, 0]),
  };
}

/** The layers that the user named, or those with at least the mean number of the new language's neurons. */
export function ffnLayersOf({ settings, base }: OpenStudy, { roles, neurons }: Anchor): number[] {
  const layerCount = base.architecture.layers.length;
  if (settings.ffnLayers !== undefined) {
    const refuse = (cause: string): InputError => new InputError(`Cannot use --ffn-layers: ${cause}.`);
    return [...parseLayers(settings.ffnLayers, layerCount, roles, refuse)];
  }
  const rich = [...unitsByLayer(neurons)].filter(([, units]) => units.length * layerCount >= neurons.length);
  return rich.map(([layer]) => layer);
}
