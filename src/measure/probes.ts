// Looks closely at chosen neurons, by running their gates alone on each layer's FFN input.
import { passCost } from "../model/cost.js";
import { forward, type RunContext } from "../model/forward.js";
import { activationsOf, type Gates, readGates } from "../model/gates.js";
import { requireFinite } from "../model/head.js";
import { type Model, weightsDigest } from "../model/model.js";
import { PromptTree, rowsOf } from "../model/packed-text.js";
import { range, sum } from "../support/lists.js";
import { unitsByLayer } from "./lape.js";
import { defineMeasurement, type Measurement } from "./measurement.js";
import type { Neuron, NeuronTokens } from "./records.js";
import { type WindowsOf, windowsDigest } from "./windows.js";

const TOKENS_PER_NEURON = 6;

/** One position of one window, in one layer. `activations` has a value for each chosen unit, ascending. */
interface Sample {
  members: number[];
  gateSource: number;
  window: number;
  token: number;
  layer: number;
  activations: Float32Array;
}

async function probe(
  models: readonly Model[],
  prompts: PromptTree,
  neurons: readonly Neuron[],
  gateSources: readonly Model[],
  context: RunContext,
  visit: (sample: Sample) => void,
): Promise<void> {
  const byLayer = unitsByLayer(neurons);
  const gates = new Map<number, Gates[]>();
  for (const [layer, units] of byLayer) {
    gates.set(layer, await Promise.all(gateSources.map((source) => readGates(source, layer, units))));
  }
  await forward(models, prompts, context, ({ text, runner }) => {
    const windowsAt = Array.from(text.tokens, (): number[] => []);
    for (const { index, lastRow } of text.sequences)
      for (const row of rowsOf(text, lastRow)) windowsAt[row].push(index);
    return {
      wantsFfnInput: true,
      async onBlock(members, layer, { start, end }, { ffnInput }) {
        const units = byLayer.get(layer) ?? [];
        for (const [gateSource, own] of (gates.get(layer) ?? []).entries()) {
          const all = requireFinite(models[members[0]], await activationsOf(own, ffnInput, runner));
          for (let row = start; row < end; row++) {
            const activations = all.subarray((row - start) * units.length, (row - start + 1) * units.length);
            for (const window of windowsAt[row]) {
              visit({ members, gateSource, window, token: text.tokens[row], layer, activations });
            }
          }
        }
      },
    };
  });
}

/** [gate source][window]: the neurons' mean activation with the model's FFN input and that source's gate weights. */
export function routingMeasurement(
  windowsOf: WindowsOf,
  neurons: readonly Neuron[],
  gateSources: readonly Model[],
): Measurement<number[][]> {
  return defineMeasurement({
    label: "routing",
    identity: async (model) => [
      "routing",
      windowsDigest(await windowsOf(model)),
      neurons,
      await Promise.all(gateSources.map(weightsDigest)),
    ],
    async prepare(model) {
      const windows = await windowsOf(model);
      const prompts = new PromptTree(windows);
      return {
        cost: (models, memory) => passCost(models, prompts, memory),
        async run(models, context, deliver) {
          const means = models.map(() => gateSources.map(() => windows.map(() => 0)));
          await probe(
            models,
            prompts,
            neurons,
            gateSources,
            context,
            ({ members, gateSource, window, activations }) => {
              const share = sum(activations) / (neurons.length * windows[window].length);
              for (const member of members) means[member][gateSource][window] += share;
            },
          );
          for (const [member, own] of means.entries()) await deliver(member, own);
        },
      };
    },
  });
}

/** The tokens that excite each neuron most, in the order of `neurons`. */
export function topTokensMeasurement(windowsOf: WindowsOf, neurons: readonly Neuron[]): Measurement<NeuronTokens[]> {
  return defineMeasurement({
    label: "tokens that excite the neurons",
    identity: async (model) => ["top tokens", windowsDigest(await windowsOf(model)), neurons],
    async prepare(first) {
      const windows = await windowsOf(first);
      const prompts = new PromptTree(windows);
      const counts = new Map<number, number>();
      for (const ids of windows) for (const token of ids) counts.set(token, (counts.get(token) ?? 0) + 1);
      const tokens = [...counts].filter(([, count]) => count >= 2);
      const placeOf = new Map(tokens.map(([token], place) => [token, place]));
      const topTokensOf = async (model: Model, context: RunContext): Promise<NeuronTokens[]> => {
        const byLayer = unitsByLayer(neurons);
        const means = new Map(
          [...byLayer].map(([layer, units]) => [layer, units.map(() => new Float64Array(tokens.length))]),
        );
        await probe([model], prompts, neurons, [model], context, ({ token, layer, activations }) => {
          const place = placeOf.get(token);
          if (place === undefined) return;
          for (const [index, own] of (means.get(layer) ?? []).entries())
            own[place] += activations[index] / tokens[place][1];
        });
        return Promise.all(
          neurons.map(async (neuron) => {
            const own = means.get(neuron[0])?.[byLayer.get(neuron[0])?.indexOf(neuron[1]) ?? 0] ?? [];
            const best = range(tokens.length).sort((a, b) => own[b] - own[a]);
            const described = best.slice(0, TOKENS_PER_NEURON).map(async (place) => ({
              token: await readable(model, tokens[place][0]),
              activation: own[place],
            }));
            return { neuron, tokens: await Promise.all(described) };
          }),
        );
      };
      return {
        cost: (models, memory) => passCost(models, prompts, memory),
        async run(models, context, deliver) {
          for (const [member, model] of models.entries()) await deliver(member, await topTokensOf(model, context));
        },
      };
    },
  });
}

/** A special token, or a part of a character, is shown as the vocabulary spells it. */
async function readable({ tokenizer }: Model, id: number): Promise<string> {
  const text = await tokenizer.decode([id]);
  const token = tokenizer.token(id);
  if (text === "" || text.includes("\uFFFD")) return token;
  // SentencePiece's decoder takes the space off the start of a text.
  return token.startsWith("▁") && !text.startsWith(" ") ? ` ${text}` : text;
}
