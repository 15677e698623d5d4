// Language-specific neurons, by the entropy of their activation probabilities over languages (LAPE).
import { groupBy, range, sum } from "../support/lists.js";
import type { FiringRecord } from "./firing.js";
import type { Neuron } from "./records.js";

const BAR_QUANTILE = 0.95;
const KEPT_SHARE = 0.01;

/** Python's `round`, which sends halves to the even neighbour. */
function roundToEven(value: number): number {
  return value % 1 === 0.5 ? 2 * Math.round(value / 2) : Math.round(value);
}

/**
 * One list for each language's record, most specific neuron first. `half` uses only that half of each text. A model with
 * experts gets none: a neuron there fires only on the tokens that the router sends it.
 */
export function specificNeurons(records: readonly FiringRecord[], half?: number): Neuron[][] {
  if (records[0].expertLayers) return records.map(() => []);
  const neurons = records[0].meanActivation.flatMap((units, layer) => units.map((_, unit): Neuron => [layer, unit]));
  const unitCount = neurons.length;
  const shares = records.map(({ halves }) => {
    const used = half === undefined ? halves : [halves[half]];
    const tokens = sum(used.map((part) => part.tokens));
    return Float64Array.from(neurons, ([layer, unit]) => sum(used.map((part) => part.positive[layer][unit])) / tokens);
  });

  const all = new Float64Array(shares.length * unitCount);
  for (const [language, own] of shares.entries()) all.set(own, language * unitCount);
  const bar = all.sort()[roundToEven(BAR_QUANTILE * all.length) - 1];

  const kept = range(unitCount)
    .filter((unit) => shares.some((own) => own[unit] > bar))
    .map((unit) => ({ unit, entropy: entropyOf(shares.map((own) => own[unit])) }))
    .sort((a, b) => a.entropy - b.entropy)
    .slice(0, roundToEven(KEPT_SHARE * unitCount));
  return shares.map((own) => kept.filter(({ unit }) => own[unit] > bar).map(({ unit }) => neurons[unit]));
}

function entropyOf(weights: number[]): number {
  const total = sum(weights);
  return -sum(weights.map((weight) => (weight === 0 ? 0 : (weight / total) * Math.log(weight / total))));
}

export function inModelOrder(neurons: readonly Neuron[]): Neuron[] {
  return neurons.toSorted((a, b) => a[0] - b[0] || a[1] - b[1]);
}

export function unitsByLayer(neurons: readonly Neuron[]): Map<number, number[]> {
  const groups = groupBy(inModelOrder(neurons), ([layer]) => layer);
  return new Map([...groups].map(([layer, own]) => [layer, own.map(([, unit]) => unit)]));
}
