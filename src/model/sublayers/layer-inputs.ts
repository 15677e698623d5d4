// Per-layer embeddings. A prelude joins a second table's row for each token with a projection of its embedding, and gives
// each layer its part. After its FFN, a layer gates that part and adds it to the residual stream.
import { range } from "../../support/lists.js";
import type { Architecture } from "../architecture.js";
import { matrixSlots, normSlots, type SharedActivation, type Sublayer } from "./sublayer.js";

export const SECOND_TABLE = "embed_tokens_per_layer.weight";
const [PROJECTION, PROJECTION_NORM] = ["per_layer_model_projection", "per_layer_projection_norm"];
const [GATE, OUTPUT] = ["per_layer_input_gate", "per_layer_projection"];

const settingsOf = ({ layerInputs }: Architecture): { count: number; size: number } =>
  layerInputs ?? { count: 0, size: 0 };

/** The rows of the second table. */
export function lookedUp(architecture: Architecture): SharedActivation {
  const { count, size } = settingsOf(architecture);
  return { name: "second embeddings", width: count * size };
}

function inputOf(architecture: Architecture, layer: number): SharedActivation {
  return { name: `input of layer ${layer}`, width: settingsOf(architecture).size };
}

export const prelude: Sublayer = {
  role: "prelude",
  norms: () => [undefined, undefined],
  slots: (architecture) => [
    ...matrixSlots(architecture, PROJECTION, [lookedUp(architecture).width, architecture.hiddenSize], "embeddings"),
    ...normSlots(architecture, PROJECTION_NORM, settingsOf(architecture).size, "embeddings"),
  ],
  sharedInputs: (architecture) => ({ rows: lookedUp(architecture) }),
  sharedOutputs: (architecture) =>
    Object.fromEntries(range(settingsOf(architecture).count).map((layer) => [layer, inputOf(architecture, layer)])),

  cost(architecture) {
    const { width } = lookedUp(architecture);
    return { flops: 2 * architecture.hiddenSize * width, workWidth: 3 * width, savedWidth: width };
  },

  form: () => null,

  build(modules, _layer, input, wiring) {
    const { graph, architecture } = modules;
    const { count, size } = settingsOf(architecture);
    const projected = graph.scale(modules.project(input, PROJECTION), 1 / Math.sqrt(architecture.hiddenSize));
    const normed = graph.reshape(modules.norm(graph.reshape(projected, [-1, size]), PROJECTION_NORM), [
      -1,
      count * size,
    ]);
    const joined = graph.scale(graph.add(normed, wiring.readShared("rows")), Math.SQRT1_2);
    for (const [layer, part] of graph.split(joined, range(count).fill(size)).entries())
      wiring.writeShared(`${layer}`, part);
    return {};
  },
};

export const layerInput: Sublayer = {
  role: "layer input",
  norms: () => [undefined, "post_per_layer_input_norm"],
  slots: (architecture) => [
    ...matrixSlots(architecture, GATE, [settingsOf(architecture).size, architecture.hiddenSize], "ffn"),
    ...matrixSlots(architecture, OUTPUT, [architecture.hiddenSize, settingsOf(architecture).size], "ffn"),
  ],
  sharedInputs: (architecture, layer) => ({ rows: inputOf(architecture, layer) }),

  cost(architecture) {
    const [{ size }, { hiddenSize }] = [settingsOf(architecture), architecture];
    return { flops: 4 * hiddenSize * size, workWidth: 3 * (size + hiddenSize), savedWidth: size + hiddenSize };
  },

  form: () => null,

  build(modules, _layer, input, wiring) {
    const gate = modules.activate(modules.project(input, GATE));
    return { update: modules.project(modules.graph.multiply(gate, wiring.readShared("rows")), OUTPUT) };
  },
};
