// Which neurons or experts a language uses.

import { awaitedLater, collect, type Inputs, rowsOfWidth, type Span } from "../backend/backend.js";
import { forward } from "../engine/forward.js";
import { requireFinite } from "../engine/head.js";
import { sequenceRows } from "../engine/prompt-tree.js";
import { unitCounts } from "../model/layout.js";
import type { Model } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { addInto, groupBy, range, sum } from "../support/lists.js";
import type { Measurement } from "./measurement.js";
import type { Neuron } from "./records.js";
import { type WindowsOf, windowsMeasurement } from "./windows.js";

// How often and how strongly every FFN unit fires on one language's text. All units are kept, so that any choice of
// neurons can be tracked later without running the model again.

export interface FiringRecord {
  /** The first half of the windows, and the second. */
  halves: { tokens: number; positive: number[][] }[];
  /** [layer][unit], like `positive`, which counts the positions where the gate's pre-activation is above zero. */
  meanActivation: number[][];
  /** Only for a model with experts. In these layers a unit is an expert: it fires when picked, and its share is its activation. */
  expertLayers?: number[];
}

const HALVES = 2;

export function firingMeasurement(language: string, windowsOf: WindowsOf): Measurement<FiringRecord> {
  const label = `neurons (${language})`;
  return windowsMeasurement({ name: "firing", label }, windowsOf, async (prompts, models, context, deliver) => {
    const windows = prompts.sequences;
    const { architecture } = models[0];
    const counts = architecture.layers.map((_, layer) => unitCounts(architecture, layer));
    const widths = counts.map(({ neuron, expert }) => neuron + expert);
    const expertLayers = range(counts.length).filter((layer) => counts[layer].expert > 0);
    const halfOf = (window: number): number => Math.floor((HALVES * window) / windows.length);
    const tokens = range(HALVES).map((half) => sum(windows.map((ids, at) => (halfOf(at) === half ? ids.length : 0))));
    const table = (): Float64Array[] => widths.map((width) => new Float64Array(HALVES * width));
    const totals = models.map(() => ({ positive: table(), activation: table() }));
    const arriving: Promise<void>[] = [];
    await forward(models, prompts, context, ({ text }) => {
      // A row that several windows begin with stands for each of them.
      const uses = range(HALVES).map(() => new Float32Array(text.tokens.length));
      for (const { index, lastRow } of text.sequences) {
        for (const row of sequenceRows(text, lastRow)) uses[halfOf(index)][row]++;
      }
      const inputs = ({ start, end }: Span): Inputs => {
        const values = new Float32Array(HALVES * (end - start));
        for (const [half, own] of uses.entries()) values.set(own.subarray(start, end), half * (end - start));
        return { rowWeights: rowsOfWidth(values, end - start) };
      };
      return {
        tapOf: () => ({ form: { sumsNeurons: true }, inputs }),
        onBlock(members, { layer }, _block, outputs) {
          const added = collect(context.backend, outputs).then(({ positiveCounts, activationSums }) => {
            for (const member of members) {
              addInto(totals[member].positive[layer ?? 0], positiveCounts);
              addInto(totals[member].activation[layer ?? 0], requireFinite(models[member], activationSums));
            }
          });
          arriving.push(awaitedLater(added));
        },
        finish: async () => void (await Promise.all(arriving.splice(0))),
      };
    });
    for (const [member, { positive, activation }] of totals.entries()) {
      await deliver(member, {
        halves: tokens.map((count, half) => ({
          tokens: count,
          positive: positive.map((units, at) => Array.from(units.subarray(half * widths[at], (half + 1) * widths[at]))),
        })),
        meanActivation: activation.map((sums, at) =>
          range(widths[at]).map((unit) =>
            Number(((sums[unit] + sums[widths[at] + unit]) / sum(tokens)).toPrecision(7)),
          ),
        ),
        ...(expertLayers.length > 0 && { expertLayers }),
      });
    }
  });
}

/** [layer][unit]: the share of tokens on which it fires, in all the text or in one `half`. */
function firingRates({ halves }: FiringRecord, half?: number): number[][] {
  const used = half === undefined ? halves : [halves[half]];
  const tokens = sum(used.map((part) => part.tokens));
  return used[0].positive.map((units, layer) =>
    units.map((_, unit) => sum(used.map((part) => part.positive[layer][unit])) / tokens),
  );
}

/** LAPE would give two names for one text the same "specific" neurons. */
export async function requireDistinctTexts(
  byLanguage: Iterable<[string, Measurement<FiringRecord>]>,
  model: Model,
): Promise<void> {
  const seen = new Map<string, string>();
  for (const [language, measurement] of byLanguage) {
    const identity = String(await measurement.identity(model));
    const twin = seen.get(identity);
    if (twin !== undefined) {
      throw new InputError(`${twin} and ${language} have the same text. Give --text each language's own file.`);
    }
    seen.set(identity, language);
  }
}

export function tokenCount({ halves }: FiringRecord): number {
  return sum(halves.map((half) => half.tokens));
}

// Language-specific neurons, by the entropy of their activation probabilities over languages (LAPE).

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
  const shares = records.map((record) => firingRates(record, half).flat());

  const all = Float64Array.from(shares.flat()).sort();
  const bar = all[roundToEven(BAR_QUANTILE * all.length) - 1];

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

// Which experts a language's tokens are sent to. This takes the place of language-specific neurons in a model with experts.

/** [layer][expert]: the share of tokens that pick it. A layer's add up to the picks of one token, and a dense layer has none. */
export type ExpertUse = number[][];

/** So many are named in a line of text. */
export const NAMED_EXPERTS = 5;

/** `half` uses only that half of the text. */
export function expertUseOf(record: FiringRecord, half?: number): ExpertUse {
  return firingRates(record, half).map((rates, layer) => (record.expertLayers?.includes(layer) ? rates : []));
}

/** By layer: the least share of picks that would have to go to other experts to turn one use into the other. */
export function distanceByLayer(from: ExpertUse, to: ExpertUse): (number | null)[] {
  return from.map((shares, layer) =>
    shares.length === 0 ? null : sum(shares.map((own, expert) => Math.abs(own - to[layer][expert]))) / 2 / sum(shares),
  );
}

/** How far one use of each expert lies above the highest of the others. */
export function leadOver(own: ExpertUse, others: readonly ExpertUse[]): number[][] {
  return own.map((shares, layer) =>
    shares.map((share, expert) => share - Math.max(0, ...others.map((other) => other[layer][expert]))),
  );
}

/** Those with the highest positive values, from [layer][expert]. */
export function topExperts(values: number[][], count: number): { layer: number; index: number; value: number }[] {
  return values
    .flatMap((own, layer) => own.map((value, index) => ({ layer, index, value })))
    .filter(({ value }) => value > 0)
    .sort((a, b) => b.value - a.value)
    .slice(0, count);
}
