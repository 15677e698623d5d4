// Softmax attention, with rotary positions where the family has them.
import type { Value } from "../../graph/graph.js";
import { sum } from "../../support/lists.js";
import type { Architecture } from "../architecture.js";
import { type Modules, normSlots, type Outputs, slotsInto, slotsOutOf } from "./modules.js";
import type { LocalSlot, Sublayer } from "./sublayer.js";

const QUERY_NORM = "self_attn.q_norm";
const KEY_NORM = "self_attn.k_norm";

/** Of the queries, the keys and the values: H·d, G·d, G·d. */
function widthsOf({ heads, keyValueHeads, headSize }: Architecture): [number, number, number] {
  return [heads * headSize, keyValueHeads * headSize, keyValueHeads * headSize];
}

export const attention: Sublayer = {
  role: "mixer",
  norms: ({ family }) => [family.modules.beforeAttention, family.modules.afterAttention],

  slots(architecture) {
    const { family, heads, keyValueHeads, headSize } = architecture;
    const queries: Outputs = { kind: "head", count: heads, size: headSize };
    const keys: Outputs = { kind: "key-value head", count: keyValueHeads, size: headSize };
    const roles = family.fusedByHead ? [{ ...queries, size: 3 * headSize }] : [queries, keys, keys];
    const normOf = (module: string, { count }: Outputs): LocalSlot[] =>
      family.queryKeyNorm
        ? normSlots(architecture, module, (family.queryKeyNorm === "head" ? 1 : count) * headSize, "attention")
        : [];
    return [
      ...slotsInto(architecture, family.modules.attentionInputs, roles, "attention"),
      ...slotsOutOf(architecture, family.modules.attentionOutput, queries, "attention"),
      ...normOf(QUERY_NORM, queries),
      ...normOf(KEY_NORM, keys),
    ];
  },

  state(architecture) {
    const [, keys, values] = widthsOf(architecture);
    return { keys, values };
  },

  /** Without the products between queries and keys. */
  cost(architecture) {
    const widths = widthsOf(architecture);
    const savedWidth = sum(widths) + widths[0] + architecture.hiddenSize;
    return { flops: 2 * architecture.hiddenSize * (sum(widths) + widths[0]), workWidth: 2 * savedWidth, savedWidth };
  },

  form: ({ layers }, layer) => [layers[layer].attentionScale, layers[layer].rope?.frequencies.length],

  build(modules, layer, input, wiring) {
    const { graph, architecture } = modules;
    const { family, heads, keyValueHeads, headSize, attentionSoftcap } = architecture;
    const { rope, attentionScale } = architecture.layers[layer];
    const prepare = (rows: Value, headCount: number, normModule: string): Value => {
      const width = headCount * headSize;
      let value = rows;
      if (family.queryKeyNorm) {
        value = modules.norm(graph.reshape(value, [-1, family.queryKeyNorm === "head" ? headSize : width]), normModule);
      }
      if (rope) {
        value = graph.apply("RotaryEmbedding", [graph.reshape(value, [1, -1, width]), ...wiring.rotation()], {
          num_heads: headCount,
          rotary_embedding_dim: 2 * rope.frequencies.length,
        });
      }
      return graph.reshape(value, [-1, width]);
    };
    const [queries, keys, values] = family.fusedByHead
      ? splitByHead(modules, modules.project(input, family.modules.attentionInputs[0]))
      : modules.projections(input, family.modules.attentionInputs, widthsOf(architecture));
    const mixed = graph.attention(
      prepare(queries, heads, QUERY_NORM),
      wiring.withPast("keys", prepare(keys, keyValueHeads, KEY_NORM)),
      wiring.withPast("values", values),
      wiring.layout(),
      { heads, keyValueHeads, headSize, scale: attentionScale, softcap: attentionSoftcap ?? 0 },
    );
    return { update: modules.project(mixed, family.modules.attentionOutput) };
  },
};

/** [T, H·3·d] -> three of [T, H·d] */
function splitByHead({ graph, architecture: { heads, headSize } }: Modules, fused: Value): Value[] {
  return graph
    .split(graph.reshape(fused, [-1, 3 * headSize]), [headSize, headSize, headSize])
    .map((part) => graph.reshape(part, [-1, heads * headSize]));
}
