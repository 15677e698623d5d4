import type { LossRecord, RoutingRecord } from "../../measure/records.js";
import { combine, difference, intervalOf, meanOfDraws, meanSample, type Sample } from "../../stats/samples.js";
import { mean, sum } from "../../support/lists.js";
import type { CheckpointMeasurements, NeuronFindings, StudyMeasurements } from "../measurements.js";
import type { CheckpointResult, NeuronResults } from "../results.js";
import { bitsPerByte, entryOf } from "./scorers.js";
import { percent } from "./wording.js";

/** A Jaccard overlap at which each half shares half of its picks with the other. */
const LEAST_OVERLAP = 1 / 3;

type RoutingPart = "total" | "fromInput" | "fromGate" | "fromAttention" | "fromFfn";

export function neuronResultsOf(
  { neurons: found, layerCount }: StudyMeasurements,
  final: CheckpointMeasurements,
): NeuronResults {
  return {
    neurons: found.neurons,
    countsByLayer: mapValues(found.neurons, (neurons) => {
      const counts = new Array<number>(layerCount).fill(0);
      for (const [layer] of neurons) counts[layer]++;
      return counts;
    }),
    tokens: found.tokens,
    halvesOverlap: mapValues(found.neurons, (_, language) => {
      const halves = entryOf(found.halves ?? {}, language);
      const either = halves ? halves.first + halves.second - halves.shared : 0;
      return halves && either > 0 ? halves.shared / either : null;
    }),
    topTokens: found.topTokens,
    silencing: found.silencing && silencingOf(found.silencing, final.variants[0].loss),
    routing: found.routing?.baseInputBaseGate.length
      ? {
          means: mapValues({ ...found.routing }, mean),
          ...mapValues(routingParts(found.routing), (part) => intervalOf(part)),
        }
      : null,
  };
}

/** LAPE picks neurons from any text. A claim about them needs picks that repeat, and that matter to the language. */
export function doubtsAboutNeurons(study: StudyMeasurements, final: CheckpointMeasurements): string[] {
  const { halvesOverlap, silencing } = neuronResultsOf(study, final);
  const overlap = entryOf(halvesOverlap, study.targetLanguage) ?? null;
  const silenced = entryOf(silencing ?? {}, study.targetLanguage);
  const doubts: string[] = [];
  if (overlap === null) doubts.push("they were not found again on two halves of the text");
  else if (overlap < LEAST_OVERLAP) doubts.push(`two halves of the text agree on only ${percent(overlap)} of them`);
  if (!silenced) doubts.push("no loss was measured with them silenced");
  else if (Math.min(silenced.neurons.low, silenced.difference.low) <= 0) {
    doubts.push("silencing them does not clearly cost more than silencing random neurons");
  }
  return doubts;
}

/** Input and gate each get the mean of their effects with the other old and new, so that the two add up. */
export function routingParts(routing: RoutingRecord): Record<RoutingPart, Sample> {
  const samples = mapValues({ ...routing }, meanSample);
  const adapted = samples.adaptedInputAdaptedGate;
  const total = difference(adapted, samples.baseInputBaseGate);
  const inputOverGate = difference(samples.adaptedInputBaseGate, samples.baseInputAdaptedGate);
  return {
    total,
    fromInput: combine([0.5, total], [0.5, inputOverGate]),
    fromGate: difference(total, inputOverGate, 0.5),
    fromAttention: difference(adapted, samples.baseAttention),
    fromFfn: difference(adapted, samples.baseFfn),
  };
}

function silencingOf(
  silencing: NonNullable<NeuronFindings["silencing"]>,
  intactLoss: Record<string, LossRecord>,
): NeuronResults["silencing"] {
  return Object.fromEntries(
    Object.entries(silencing.neurons).flatMap(([language, record]) => {
      const intact = entryOf(intactLoss, language);
      const draws = silencing.random.flatMap((draw) => entryOf(draw, language) ?? []);
      if (!intact || draws.length === 0 || sum(record.bytes) === 0) return [];
      const [before, neurons, random] = [bitsPerByte(intact), bitsPerByte(record), meanOfDraws(draws.map(bitsPerByte))];
      const rises = {
        neurons: intervalOf(difference(neurons, before)),
        random: intervalOf(difference(random, before)),
        difference: intervalOf(difference(neurons, random)),
      };
      return [[language, rises]];
    }),
  );
}

export function activationChangeOf(
  { base }: StudyMeasurements,
  { activations }: CheckpointMeasurements,
): CheckpointResult["neurons"] {
  if (!activations || !base.activations) return null;
  const activationChange = activations.neurons - base.activations.neurons;
  const controlChange = activations.control - base.activations.control;
  const controlledChange = Math.abs(activationChange - controlChange);
  return { activationChange, controlChange, controlledChange, gateDrift: activations.gateDrift };
}

function mapValues<Key extends string, From, To>(
  record: Record<Key, From>,
  convert: (value: From, key: string) => To,
): Record<Key, To> {
  const entries = Object.entries<From>(record).map(([key, value]) => [key, convert(value, key)]);
  return Object.fromEntries(entries) as Record<Key, To>;
}
