// Softmax attention, with rotary positions where the layer has them.
import type { Value } from "../../graph/graph.js";
import { range, sum } from "../../support/lists.js";
import { type Architecture, sizesOf } from "../architecture.js";
import {
  type LocalSlot,
  type Modules,
  normSlots,
  type Outputs,
  type SharedActivation,
  type Sublayer,
  slotsInto,
  slotsOutOf,
} from "./sublayer.js";

const QUERY_NORM = "self_attn.q_norm";
const KEY_NORM = "self_attn.k_norm";

/** What the layer makes from its input: queries, then keys unless it shares an earlier layer's, then values unless they are the keys. */
function projectionsOf(architecture: Architecture, layer: number): { modules: string[]; roles: Outputs[] } {
  const { gatesAttention, fusedByHead, modules } = architecture.family;
  const { heads, keyValueHeads, headSize } = sizesOf(architecture, layer);
  const { keysFrom, valuesAreKeys } = architecture.layers[layer];
  const queries: Outputs = { kind: "head", count: heads, size: (fusedByHead ? 3 : gatesAttention ? 2 : 1) * headSize };
  const keys: Outputs = { kind: "key-value head", count: keyValueHeads, size: headSize };
  const count = fusedByHead || keysFrom !== undefined ? 1 : valuesAreKeys ? 2 : 3;
  return { modules: modules.attentionInputs.slice(0, count), roles: [queries, keys, keys].slice(0, count) };
}

function keyWidth(architecture: Architecture, layer: number): number {
  const { keyValueHeads, headSize } = sizesOf(architecture, layer);
  return keyValueHeads * headSize;
}

function keysAndValuesOf(architecture: Architecture, source: number | undefined): Record<string, SharedActivation> {
  if (source === undefined) return {};
  const width = keyWidth(architecture, source);
  return { keys: { name: `keys ${source}`, width }, values: { name: `values ${source}`, width } };
}

export const attention: Sublayer = {
  role: "mixer",
  norms: ({ family }) => [family.modules.beforeAttention, family.modules.afterAttention],

  slots(architecture, layer) {
    const { queryKeyNorm, modules: names } = architecture.family;
    const { heads, keyValueHeads, headSize } = sizesOf(architecture, layer);
    const { modules, roles } = projectionsOf(architecture, layer);
    const normOf = (module: string, count: number): LocalSlot[] => {
      const width = (queryKeyNorm === "head" ? 1 : count) * headSize;
      const slots = queryKeyNorm ? normSlots(architecture, module, width, "attention") : [];
      return queryKeyNorm === "each-head" ? slots.map((slot) => ({ ...slot, storedShape: [count, headSize] })) : slots;
    };
    return [
      ...slotsInto(architecture, modules, roles, "attention"),
      ...slotsOutOf(architecture, names.attentionOutput, { kind: "head", count: heads, size: headSize }, "attention"),
      ...normOf(QUERY_NORM, heads),
      ...(architecture.layers[layer].keysFrom === undefined ? normOf(KEY_NORM, keyValueHeads) : []),
    ];
  },

  state: (architecture, layer) => ({ keys: keyWidth(architecture, layer), values: keyWidth(architecture, layer) }),
  attends: true,
  sharedInputs: (architecture, layer) => keysAndValuesOf(architecture, architecture.layers[layer].keysFrom),
  sharedOutputs: (architecture, layer) => keysAndValuesOf(architecture, architecture.layers[layer].lendsKeys && layer),

  /** Without the products between queries and keys. */
  cost(architecture, layer) {
    const { heads, headSize } = sizesOf(architecture, layer);
    const widths =
      sum(projectionsOf(architecture, layer).roles.map(({ count, size }) => count * size)) + heads * headSize;
    const savedWidth = widths + architecture.hiddenSize;
    return { flops: 2 * architecture.hiddenSize * widths, workWidth: 2 * savedWidth, savedWidth };
  },

  form({ layers }, layer) {
    const { window: _window, rope, keysFrom, ffn: _ffn, ...rest } = layers[layer];
    return [rest, rope?.frequencies.length, keysFrom === undefined];
  },

  build(modules, layer, input, wiring) {
    const { graph, architecture } = modules;
    const { family, attentionSoftcap } = architecture;
    const { heads, keyValueHeads, headSize } = sizesOf(architecture, layer);
    const { rope, attentionScale, keysFrom, lendsKeys } = architecture.layers[layer];
    const prepare = (rows: Value, headCount: number, normModule: string): Value => {
      const width = headCount * headSize;
      let value = rows;
      if (family.queryKeyNorm === "each-head") {
        value = graph.multiply(unitHeads(modules, value, headCount, headSize), graph.input(`${normModule}.weight`));
      } else if (family.queryKeyNorm) {
        value = modules.norm(graph.reshape(value, [-1, family.queryKeyNorm === "head" ? headSize : width]), normModule);
      }
      if (rope) {
        const { cos, sin, growth } = wiring.rotation();
        value = graph.apply("RotaryEmbedding", [graph.reshape(value, [1, -1, width]), cos, sin], {
          num_heads: headCount,
          rotary_embedding_dim: 2 * rope.frequencies.length,
          ...(family.interleavesRope && { interleaved: 1 }),
        });
        if (rope.growth && normModule === QUERY_NORM) value = graph.multiply(value, growth());
      }
      return graph.reshape(value, [-1, width]);
    };

    const { modules: names, roles } = projectionsOf(architecture, layer);
    const [first, ...others] = modules.projections(
      input,
      names,
      roles.map(({ count, size }) => count * size),
    );
    const [queries, ...beside] = splitByHead(modules, first, roles[0], headSize);
    const [ownKeys, ownValues = ownKeys] = family.fusedByHead ? beside : others;
    const [keys, values] =
      keysFrom === undefined
        ? [
            prepare(ownKeys, keyValueHeads, KEY_NORM),
            family.normsValues ? unitHeads(modules, ownValues, keyValueHeads, headSize) : ownValues,
          ]
        : [wiring.readShared("keys"), wiring.readShared("values")];
    if (lendsKeys) for (const [name, rows] of Object.entries({ keys, values })) wiring.writeShared(name, rows);
    const mixed = graph.attention(
      prepare(queries, heads, QUERY_NORM),
      wiring.withPast("keys", keys),
      wiring.withPast("values", values),
      wiring.layout(),
      { heads, keyValueHeads, headSize, scale: attentionScale, softcap: attentionSoftcap ?? 0 },
    );
    const gated = family.gatesAttention
      ? graph.multiply(mixed, graph.apply("Sigmoid", [wiring.kept(beside[0])]))
      : mixed;
    return { update: modules.project(gated, family.modules.attentionOutput) };
  },
};

/** [T, H·n·d] -> n of [T, H·d] */
function splitByHead({ graph }: Modules, fused: Value, { count, size }: Outputs, headSize: number): Value[] {
  if (size === headSize) return [fused];
  return graph
    .split(graph.reshape(fused, [-1, size]), range(size / headSize).fill(headSize))
    .map((part) => graph.reshape(part, [-1, count * headSize]));
}

/** Each head normalized, with no gain. */
function unitHeads(modules: Modules, rows: Value, count: number, headSize: number): Value {
  const { graph } = modules;
  const normed = modules.normWith(graph.reshape(rows, [-1, headSize]), [graph.ones(headSize)]);
  return graph.reshape(normed, [-1, count * headSize]);
}
