// What a study does with the new language's neurons once they are found: track them, and test what they do.
import { gateDriftMeasurement } from "../measure/drift.js";
import { inModelOrder, unitsByLayer } from "../measure/lape.js";
import { routingMeasurement, topTokensMeasurement } from "../measure/probes.js";
import type { Neuron, RoutingRecord } from "../measure/records.js";
import { silenced } from "../model/gates.js";
import { hybridOf } from "../model/hybrid.js";
import type { Model } from "../model/model.js";
import { select } from "../model/selector.js";
import { sameVocabulary } from "../model/vocabulary.js";
import { mean, range } from "../support/lists.js";
import { Random } from "../support/random.js";
import type { Reporter } from "../support/reporter.js";
import { finalOf, type OpenStudy } from "./instruments.js";
import type { Activations, NeuronFindings } from "./measurements.js";
import { seedOfDraw } from "./variants.js";
import type { Work } from "./workbench.js";

const DESCRIBED_NEURONS = 200;
const DESCRIBING_TOKENS = 16_384;
const SILENCING_DRAWS = 3;

/** As many other units in each layer. */
function randomNeurons(neurons: readonly Neuron[], unitsPerLayer: number, seed: number): Neuron[] {
  const random = new Random(seed);
  return [...unitsByLayer(neurons)].flatMap(([layer, units]) => {
    const taken = new Set(units);
    const others = range(unitsPerLayer).filter((unit) => !taken.has(unit));
    return random.sample(others.length, Math.min(units.length, others.length)).map((at): Neuron => [layer, others[at]]);
  });
}

export function trackNeurons(
  study: OpenStudy,
  neurons: readonly Neuron[],
  model: Model,
): Work<(Activations & { gateDrift: number }) | null> {
  const firing = study.instruments.firing.get(study.target.name);
  if (!firing || neurons.length === 0) return { requests: [], gather: async () => null };
  const gateDrift = gateDriftMeasurement(study.base, inModelOrder(neurons));
  const control = randomNeurons(neurons, model.architecture.ffnSize, seedOfDraw(study.settings.seed, 0));
  return {
    requests: [firing, gateDrift].map((measurement) => ({ subject: model.name, measurement, models: [model] })),
    async gather(workbench) {
      const { meanActivation } = await workbench.read(firing, model);
      const meanOf = (units: readonly Neuron[]): number =>
        mean(units.map(([layer, unit]) => meanActivation[layer][unit]));
      return { neurons: meanOf(neurons), control: meanOf(control), gateDrift: await workbench.read(gateDrift, model) };
    },
  };
}

type NeuronTests = Pick<NeuronFindings, "topTokens" | "silencing" | "routing">;

/** At the final checkpoint. `neurons` has the most specific first. */
export function testNeurons(study: OpenStudy, neurons: readonly Neuron[], reporter: Reporter): Work<NeuronTests> {
  if (neurons.length === 0) {
    return { requests: [], gather: async () => ({ topTokens: [], silencing: null, routing: null }) };
  }
  const { model } = finalOf(study);
  const firstWindows = async (own: Model): Promise<Int32Array[]> => {
    const windows = await study.target.windows(own);
    return windows.slice(0, Math.ceil(DESCRIBING_TOKENS / windows[0].length));
  };
  const topTokens = topTokensMeasurement(firstWindows, neurons.slice(0, DESCRIBED_NEURONS));
  const isFull = study.settings.controls === "full";
  const silencing = isFull && study.instruments.loss.size > 0 ? silencingTest(study, neurons) : null;
  const routing = isFull ? routingTest(study, inModelOrder(neurons), reporter) : null;
  return {
    requests: [
      { subject: model.name, measurement: topTokens, models: [model] },
      ...(silencing?.requests ?? []),
      ...(routing?.requests ?? []),
    ],
    gather: async (workbench) => ({
      topTokens: await workbench.read(topTokens, model),
      silencing: (await silencing?.gather(workbench)) ?? null,
      routing: (await routing?.gather(workbench)) ?? null,
    }),
  };
}

function silencingTest(study: OpenStudy, neurons: readonly Neuron[]): Work<NeuronFindings["silencing"]> {
  const { model } = finalOf(study);
  const draws = range(SILENCING_DRAWS).map((draw) =>
    randomNeurons(neurons, model.architecture.ffnSize, seedOfDraw(study.settings.seed, draw)),
  );
  const models = [neurons, ...draws].map((units) => silenced(model, unitsByLayer(units)));
  const { loss } = study.instruments;
  return {
    requests: [...loss.values()].map((measurement) => ({ subject: `${model.name}, silenced`, measurement, models })),
    async gather(workbench) {
      const [own, ...random] = await Promise.all(models.map((variant) => workbench.readEach(loss, variant)));
      return { neurons: own, random };
    },
  };
}

function routingTest(study: OpenStudy, neurons: readonly Neuron[], reporter: Reporter): Work<RoutingRecord> {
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
  return {
    requests: [{ subject: model.name, measurement, models }],
    async gather(workbench) {
      const [before, after, attention, ffn] = await Promise.all(models.map((own) => workbench.read(measurement, own)));
      return {
        baseInputBaseGate: before[0],
        baseInputAdaptedGate: before[1],
        adaptedInputBaseGate: after[0],
        adaptedInputAdaptedGate: after[1],
        baseAttention: attention[1],
        baseFfn: ffn[1],
      };
    },
  };
}
