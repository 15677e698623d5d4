// The one decoder, as graph nodes. Studies and training both build on it; they differ only in how rows attend.
import type { Graph, Value } from "../runtime/graph.js";
import type { Architecture } from "./architecture.js";
import { attentionWidths, KEY_NORM, QUERY_NORM } from "./layout.js";

/** Finds a weight in the graph by its name inside the layer, or by its whole name for those outside the layers. */
export type WeightLookup = (localName: string) => Value;

export interface LayerWiring {
  weight: WeightLookup;
  /** Each row's cosines and sines, [1, T, pairs]. Asked for only where the family has rotary positions. */
  rotation(): [cos: Value, sin: Value];
  /** Queries [T, H·d], keys and values [T, G·d] -> [T, H·d], or the kept rows of that. */
  attend(queries: Value, keys: Value, values: Value): Value;
  /** The rows whose output is needed. Default: all. */
  keptRows?: Value;
}

export interface LayerValues {
  /** [T, D] */
  output: Value;
  ffnInput: Value;
  /** [T, F]: the gate before and after its activation function. */
  gate: Value;
  activation: Value;
}

export function softcapped(graph: Graph, value: Value, cap: number | null): Value {
  return cap ? graph.scale(graph.apply("Tanh", [graph.scale(value, 1 / cap)]), cap) : value;
}

export class Decoder {
  constructor(
    private readonly graph: Graph,
    private readonly architecture: Architecture,
  ) {}

  /** `input` is [T, D]. */
  layer(layer: number, input: Value, wiring: LayerWiring): LayerValues {
    const { graph, architecture } = this;
    const { modules, gated } = architecture.family;
    const { weight, keptRows } = wiring;

    const attention = this.attention(layer, this.norm(input, modules.beforeAttention, weight), wiring);
    const kept = keptRows ? graph.apply("Gather", [input, keptRows]) : input;
    const attended = graph.add(kept, this.norm(attention, modules.afterAttention, weight));

    const ffnInput = this.norm(architecture.parallelResidual ? kept : attended, modules.beforeFfn, weight);
    const widths = gated ? [architecture.ffnSize, architecture.ffnSize] : [architecture.ffnSize];
    const [gate, up] = this.projections(ffnInput, modules.ffnInputs, widths, weight);
    const activation = this.activate(gate);
    const ffn = this.project(gated ? graph.multiply(activation, up) : activation, modules.ffnOutput, weight);
    return { output: graph.add(attended, this.norm(ffn, modules.afterFfn, weight)), ffnInput, gate, activation };
  }

  finalNorm(hidden: Value, weight: WeightLookup): Value {
    return this.norm(hidden, this.architecture.family.finalNorm, weight);
  }

  /** [T, D] and rows of the head [V, D] -> [T, V] */
  logits(normed: Value, head: Value): Value {
    return softcapped(this.graph, this.graph.linear(normed, head), this.architecture.logitSoftcap);
  }

  activate(gate: Value): Value {
    const { graph } = this;
    switch (this.architecture.activation) {
      case "silu":
        return graph.multiply(gate, graph.apply("Sigmoid", [gate]));
      case "relu":
        return graph.apply("Relu", [gate]);
      case "gelu":
        return graph.apply("Gelu", [gate]);
      case "gelu-tanh":
        return graph.apply("Gelu", [gate], { approximate: "tanh" });
    }
  }

  private attention(layer: number, input: Value, wiring: LayerWiring): Value {
    const { graph, architecture } = this;
    const { family, heads, keyValueHeads, headSize } = architecture;
    const { rope } = architecture.layers[layer];

    const prepare = (rows: Value, headCount: number, normModule: string): Value => {
      const width = headCount * headSize;
      let value = rows;
      if (family.queryKeyNorm) {
        const spans = graph.reshape(value, [-1, family.queryKeyNorm === "head" ? headSize : width]);
        value = this.norm(spans, normModule, wiring.weight);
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
      ? this.splitByHead(this.project(input, family.modules.attentionInputs[0], wiring.weight))
      : this.projections(input, family.modules.attentionInputs, attentionWidths(architecture), wiring.weight);
    const mixed = wiring.attend(prepare(queries, heads, QUERY_NORM), prepare(keys, keyValueHeads, KEY_NORM), values);
    return this.project(mixed, family.modules.attentionOutput, wiring.weight);
  }

  /** [T, H·3·d] -> three of [T, H·d] */
  private splitByHead(fused: Value): Value[] {
    const { graph } = this;
    const { heads, headSize } = this.architecture;
    return graph
      .split(graph.reshape(fused, [-1, 3 * headSize]), [headSize, headSize, headSize])
      .map((part) => graph.reshape(part, [-1, heads * headSize]));
  }

  /** One result for each width, from as many matrices or from a single fused one. */
  private projections(input: Value, modules: string[], widths: number[], weight: WeightLookup): Value[] {
    const results = modules.map((module) => this.project(input, module, weight));
    return results.length === widths.length ? results : this.graph.split(results[0], widths);
  }

  private project(input: Value, module: string, weight: WeightLookup): Value {
    const bias = this.architecture.biased.includes(module) ? [weight(`${module}.bias`)] : [];
    return this.graph.apply("Gemm", [input, weight(`${module}.weight`), ...bias], {
      transB: this.architecture.family.transposed ? 0 : 1,
    });
  }

  private norm(input: Value, module: string | undefined, weight: WeightLookup): Value {
    if (!module) return input;
    const { graph } = this;
    const { family, normEpsilon } = this.architecture;
    const attributes = { axis: -1, epsilon: { float: normEpsilon } };
    const gain = weight(`${module}.weight`);
    if (family.norm === "layer") {
      return graph.apply("LayerNormalization", [input, gain, weight(`${module}.bias`)], attributes);
    }
    const scale = family.norm === "rms-plus-one" ? graph.add(gain, graph.scalar(1)) : gain;
    return graph.apply("RMSNormalization", [input, scale], attributes);
  }
}
