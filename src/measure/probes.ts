// Looks closely at chosen neurons, by running their gates alone on each layer's FFN input.

import {
  awaitedLater,
  type Buffers,
  collect,
  type Inputs,
  listOf,
  rowsOfWidth,
  type Span,
} from "../backend/backend.js";
import { forward, type RunContext } from "../engine/forward.js";
import { requireFinite } from "../engine/head.js";
import { type PromptTree, sequenceRows } from "../engine/prompt-tree.js";
import { readGates } from "../model/gates.js";
import { type Model, weightsDigest } from "../model/model.js";
import { addInto, cached, sum } from "../support/lists.js";
import type { Measurement } from "./measurement.js";
import { unitsByLayer } from "./neurons.js";
import type { Neuron, NeuronTokens } from "./records.js";
import { type WindowsOf, windowsMeasurement } from "./windows.js";

const TOKENS_PER_NEURON = 6;

/** Which sums a position of a window counts in: one of `count` groups, or none. */
interface Grouping {
  count: number;
  groupOf(window: number, token: number): number | undefined;
}

/** By model and layer: the activations summed by group, [group][gate source][unit], with the units ascending. */
async function probe(
  models: readonly Model[],
  prompts: PromptTree,
  neurons: readonly Neuron[],
  { gateSources, grouping }: { gateSources: readonly Model[]; grouping: Grouping },
  context: RunContext,
): Promise<Map<number, Float64Array>[]> {
  const { backend } = context;
  const gates = new Map<number, Buffers>();
  const totals = models.map(() => new Map<number, Float64Array>());
  for (const [layer, units] of unitsByLayer(neurons)) {
    const all = await Promise.all(gateSources.map((source) => readGates(source, layer, units)));
    const [weights, biases] = (["weights", "biases"] as const).map((key) => {
      const joined = new Float32Array(all.length * all[0][key].length);
      for (const [source, own] of all.entries()) joined.set(own[key], source * own[key].length);
      return joined;
    });
    gates.set(layer, {
      gateWeights: backend.upload(rowsOfWidth(weights, weights.length / biases.length)),
      gateBiases: backend.upload(listOf(biases)),
      // One more group takes the row that each block must name.
      probeZeros: backend.zeros([grouping.count + 1, biases.length]),
    });
    for (const own of totals) own.set(layer, new Float64Array(grouping.count * biases.length));
  }
  const arriving: Promise<void>[] = [];
  await forward(models, prompts, context, ({ text }) => {
    const groupsAt = Array.from(text.tokens, (): number[] => []);
    for (const { index, lastRow } of text.sequences) {
      for (const row of sequenceRows(text, lastRow))
        groupsAt[row].push(...[grouping.groupOf(index, text.tokens[row]) ?? []].flat());
    }
    const byBlock = new Map<number, Inputs>();
    const rowsIn = ({ start, end }: Span): Inputs => {
      const own = groupsAt.slice(start, end);
      const rows = own.flatMap((groups, row) => groups.map(() => row));
      return {
        probedRows: listOf(Int32Array.from([0, ...rows])),
        probeGroups: listOf(Int32Array.from([grouping.count, ...own.flat()])),
      };
    };
    return {
      tapOf(layer) {
        if (!gates.has(layer)) return undefined;
        const inputs = (block: Span): Inputs => ({
          ...gates.get(layer),
          ...cached(byBlock, block.start, () => rowsIn(block)),
        });
        return { form: { probesGates: true }, inputs };
      },
      onBlock(members, { layer }, _block, outputs) {
        const added = collect(backend, outputs).then(({ probeSums }) => {
          for (const member of members)
            addInto(totals[member].get(layer ?? 0) as Float64Array, requireFinite(models[member], probeSums));
        });
        arriving.push(awaitedLater(added));
      },
      finish: async () => void (await Promise.all(arriving.splice(0))),
    };
  });
  for (const buffers of gates.values()) backend.free(...Object.values(buffers));
  return totals;
}

/** [gate source][window]: the neurons' mean activation with the model's FFN input and that source's gate weights. */
export function routingMeasurement(
  windowsOf: WindowsOf,
  neurons: readonly Neuron[],
  gateSources: readonly Model[],
): Measurement<number[][]> {
  const settings = async () => [neurons, await Promise.all(gateSources.map((own) => weightsDigest(own)))];
  return windowsMeasurement({ name: "routing", settings }, windowsOf, async (prompts, models, context, deliver) => {
    const windows = prompts.sequences;
    const grouping = { count: windows.length, groupOf: (window: number): number => window };
    const totals = await probe(models, prompts, neurons, { gateSources, grouping }, context);
    for (const [member, byLayer] of totals.entries()) {
      const meanOf = (source: number, window: number): number => {
        const sums = [...byLayer.values()].map((all) => {
          const units = all.length / (windows.length * gateSources.length);
          const first = (window * gateSources.length + source) * units;
          return sum(all.subarray(first, first + units));
        });
        return sum(sums) / (neurons.length * windows[window].length);
      };
      const means = gateSources.map((_, source) => windows.map((_, window) => meanOf(source, window)));
      await deliver(member, means);
    }
  });
}

/** The tokens that excite each neuron most, in the order of `neurons`. */
export function topTokensMeasurement(windowsOf: WindowsOf, neurons: readonly Neuron[]): Measurement<NeuronTokens[]> {
  const [name, label] = ["top tokens", "tokens that excite the neurons"];
  const settings = async (): Promise<unknown[]> => [neurons];
  return windowsMeasurement({ name, label, settings }, windowsOf, async (prompts, models, context, deliver) => {
    const counts = new Map<number, number>();
    for (const ids of prompts.sequences)
      for (const token of Array.from(ids)) counts.set(token, (counts.get(token) ?? 0) + 1);
    const tokens = [...counts].filter(([, count]) => count >= 2);
    const placeOf = new Map(tokens.map(([token], place) => [token, place]));
    const byLayer = unitsByLayer(neurons);
    const grouping: Grouping = { count: tokens.length, groupOf: (_window, token) => placeOf.get(token) };
    for (const [member, model] of models.entries()) {
      const [sums] = await probe([model], prompts, neurons, { gateSources: [model], grouping }, context);
      const found = neurons.map((neuron) => {
        const [units, all] = [byLayer.get(neuron[0]) ?? [], sums.get(neuron[0]) ?? []];
        const column = units.indexOf(neuron[1]);
        const own = tokens.map(([id, count], place) => ({
          id,
          activation: all[place * units.length + column] / count,
        }));
        const best = own.sort((a, b) => b.activation - a.activation).slice(0, TOKENS_PER_NEURON);
        return { neuron, tokens: best.map(({ id, activation }) => ({ token: model.tokenizer.text(id), activation })) };
      });
      await deliver(member, found);
    }
  });
}
