// What a study does with the new language's neurons once they are found: track them, and test what they do.

import { gateDriftMeasurement } from "../../../measure/drift.js";
import { inModelOrder, specificNeurons, tokenCount, unitsByLayer } from "../../../measure/neurons.js";
import { routingMeasurement, topTokensMeasurement } from "../../../measure/probes.js";
import type { LossRecord, Neuron, RoutingRecord } from "../../../measure/records.js";
import { sizesOf } from "../../../model/architecture.js";
import { silenced } from "../../../model/gates.js";
import { hybridOf } from "../../../model/hybrid.js";
import { type Model, sameVocabulary } from "../../../model/model.js";
import { select } from "../../../model/selector.js";
import type { Work } from "../../../store/measurer.js";
import { mean, range } from "../../../support/lists.js";
import { Random } from "../../../support/random.js";
import type { Reporter } from "../../../support/reporter.js";
import { combined, measuring, measuringEach } from "../analysis.js";
import { finalOf } from "../input/open-study.js";
import type { TargetStudy } from "../plan.js";
import type { ModelRecords, StudyRecords } from "../records.js";
import { seedOfDraw } from "../swaps/analysis.js";
import type { NeuronResults } from "./analysis.js";

declare module "../records.js" {
  interface ModelRecords {
    /** Absent where the target language has no neurons. */
    activations?: Activations;
  }
  interface StudyRecords {
    neurons: FoundNeurons;
    /** Under full controls. */
    neuronTests?: NeuronTests;
  }
}

/** Mean activation values on the target language's text. */
interface Activations {
  neurons: number;
  /** As many other units, drawn at random from the same layers. */
  control: number;
  /** The mean absolute drift of the neurons' gate rows. */
  gateDrift: number;
}

/** At the final checkpoint, by language. */
type FoundNeurons = Pick<NeuronResults, "neurons" | "tokens" | "halvesOverlap" | "topTokens">;

export interface NeuronTests {
  /** Loss by language, with the target's neurons silenced and with random ones of the same layers. */
  silencing: { neurons: Record<string, LossRecord>; random: Record<string, LossRecord>[] } | null;
  routing: RoutingRecord;
}

const DESCRIBED_NEURONS = 200;
const DESCRIBING_TOKENS = 16_384;
const SILENCING_DRAWS = 3;

/** As many other units in each layer. */
function randomNeurons(neurons: readonly Neuron[], { architecture }: Model, seed: number): Neuron[] {
  const random = new Random(seed);
  return [...unitsByLayer(neurons)].flatMap(([layer, units]) => {
    const taken = new Set(units);
    const others = range(sizesOf(architecture, layer).ffnSize).filter((unit) => !taken.has(unit));
    return random.sample(others.length, Math.min(units.length, others.length)).map((at): Neuron => [layer, others[at]]);
  });
}

export function trackNeurons(study: TargetStudy, model: Model): Work<Pick<ModelRecords, "activations">> | undefined {
  const { neurons } = study;
  const firing = study.measurements.tracking.get(study.target.name);
  if (!firing || neurons.length === 0) return undefined;
  const gateDrift = gateDriftMeasurement(study.base, inModelOrder(neurons));
  const control = randomNeurons(neurons, model, seedOfDraw(study.settings.seed, 0));
  return combined([measuring(firing, model), measuring(gateDrift, model)], ([{ meanActivation }, drift]) => {
    const meanOf = (units: readonly Neuron[]): number =>
      mean(units.map(([layer, unit]) => meanActivation[layer][unit]));
    return { activations: { neurons: meanOf(neurons), control: meanOf(control), gateDrift: drift } };
  });
}

export function describeNeurons(study: TargetStudy): Work<Pick<StudyRecords, "neurons">> {
  const { model } = finalOf(study);
  const firstWindows = async (own: Model): Promise<Int32Array[]> => {
    const windows = await study.target.windows(own);
    return windows.slice(0, Math.ceil(DESCRIBING_TOKENS / windows[0].length));
  };
  const described = study.neurons.slice(0, DESCRIBED_NEURONS);
  const works = [
    model.architecture.experts ? undefined : measuringEach(study.measurements.firing, model),
    described.length > 0 ? measuring(topTokensMeasurement(firstWindows, described), model) : undefined,
  ] as const;
  return combined(works, ([firing = {}, topTokens = []]) => {
    const [names, records] = [Object.keys(firing), Object.values(firing)];
    const byName = <Value>(valueAt: (index: number) => Value): Record<string, Value> =>
      Object.fromEntries(names.map((name, index) => [name, valueAt(index)]));
    const found = names.length > 0 ? specificNeurons(records) : [];
    const hasHalves = names.length > 0 && records.every((record) => record.halves.every((half) => half.tokens > 0));
    const [first, second] = hasHalves ? [specificNeurons(records, 0), specificNeurons(records, 1)] : [];
    const neurons = byName((index) => inModelOrder(found[index]));
    const halvesOverlap = byName((index) => (first && second ? overlapOf(first[index], second[index]) : null));
    return { neurons: { neurons, tokens: byName((index) => tokenCount(records[index])), halvesOverlap, topTokens } };
  });
}

/** Jaccard's. */
export function overlapOf(first: Neuron[], second: Neuron[]): number | null {
  const either = new Set([...first, ...second].map(String)).size;
  return either > 0 ? (first.length + second.length - either) / either : null;
}

export function testNeurons(
  study: TargetStudy,
  reporter: Reporter,
): Work<Pick<StudyRecords, "neuronTests">> | undefined {
  const { neurons, settings, measurements } = study;
  if (neurons.length === 0 || settings.controls !== "full") return undefined;
  const silencing = measurements.loss.size > 0 ? silencingTest(study, neurons) : undefined;
  const routing = routingTest(study, inModelOrder(neurons), reporter);
  return combined([silencing, routing], ([silencing = null, routing]) => ({ neuronTests: { silencing, routing } }));
}

function silencingTest(study: TargetStudy, neurons: readonly Neuron[]): Work<NeuronTests["silencing"]> {
  const { model } = finalOf(study);
  const draws = range(SILENCING_DRAWS).map((draw) =>
    randomNeurons(neurons, model, seedOfDraw(study.settings.seed, draw)),
  );
  const models = [neurons, ...draws].map((units) => silenced(model, unitsByLayer(units)));
  const works = models.map((own) => measuringEach(study.measurements.loss, own, `${model.name}, silenced`));
  return combined(works, ([own, ...random]) => ({ neurons: own, random }));
}

function routingTest(study: TargetStudy, neurons: readonly Neuron[], reporter: Reporter): Work<RoutingRecord> {
  const { base } = study;
  const { model } = finalOf(study);
  const withBase = (selector: string): Model => hybridOf(base, model, select(model.architecture, selector));
  // Windows must be the same tokens on both sides, or they would not pair up.
  const readsAlike =
    sameVocabulary(base, model) &&
    base.tokenizer.digest === model.tokenizer.digest &&
    base.architecture.maxPositions === model.architecture.maxPositions;
  if (!readsAlike) {
    reporter.notice("In the routing test, the base's input comes from its layers on the checkpoint's embeddings.");
  }
  const models = [readsAlike ? base : withBase("layers"), model, withBase("attention"), withBase("ffn")];
  const measurement = routingMeasurement(study.target.windows, neurons, [base, model]);
  const works = models.map((own) => measuring(measurement, own, model.name));
  return combined(works, ([before, after, attention, ffn]) => ({
    baseInputBaseGate: before[0],
    baseInputAdaptedGate: before[1],
    adaptedInputBaseGate: after[0],
    adaptedInputAdaptedGate: after[1],
    baseAttention: attention[1],
    baseFfn: ffn[1],
  }));
}
