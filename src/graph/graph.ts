// Describes a computation as nodes. Weights are inputs like any other, so one graph serves every layer and model.
//
// Operators are those of ONNX's opset 23, and these of our own, which each backend lowers in its own way:
//   TreeAttention          queries [T, H·d], keys and values [S, G·d], a layout -> [queries of the layout, H·d]
//   TreeAttentionGradient  the same and the result's gradient -> those of the queries, the keys and the values
//   Append                 earlier keys or values, and new ones -> both, for TreeAttention alone. The new ones must also
//                          be an output that is written right behind the earlier ones, so no backend copies those.
//   ProductOverRows        [T, m], [T, n] -> [m, n]
//   LogSumExp              [T, n] -> [T, 1]
//   AddRows                a table, indices, and a row for each -> the table with those rows added
//   SumsBefore, SumsAfter  along the last axis, the sum of the values before each, or after it
//   Silu, SiluGradient, RoundTo, ZerosLike, and Sort along the last axis
// Only the torch backend has Noise (measure/decoding.ts), and Within, which makes its masks.
// No backend knows the composite operators, which the engine makes of many runs (engine/composite.ts):
//   DeltaRule              queries, keys, values, strengths, log-decays, any earlier corrections -> results, corrections
//   DeltaRuleGradient      the first five, the corrections and the results' gradient -> the gradients of those five
//   Experts                rows [T, D], their picks and their shares, both [T, k] -> [T, D]
//   ExpertsGradient        the same and the result's gradient -> those of the rows and the shares
// Only attention, Gemm and ProductOverRows follow a run's precision, and a Gemm with `isWide` does not.
import { mapValues } from "../support/lists.js";

/** A `layout` is a buffer from a backend's `layOut`. */
export type ElementType = "float32" | "int32" | "int64" | "uint16" | "bool" | "layout";

/** The name of a tensor inside a graph. */
export type Value = string & { readonly isValue: unique symbol };

/** A plain number is an integer attribute. */
export type Attribute = number | string | number[] | { float: number };

export interface GraphNode {
  operator: string;
  inputs: Value[];
  outputs: Value[];
  attributes: Record<string, Attribute>;
}

export interface Constant {
  shape: number[];
  values: Float32Array | BigInt64Array;
}

/** A graph that is built on first use. Programs with the same key must build the same graph. */
export interface Program {
  key: string;
  build(graph: Graph): void;
}

/** By operator: adds the nodes that stand in for one of its nodes, and gives their outputs. */
export type Expansions = Record<string, (node: GraphNode) => Value | Value[]>;

export interface AttentionSettings {
  heads: number;
  keyValueHeads: number;
  headSize: number;
  scale: number;
  /** Zero for none. */
  softcap: number;
}

/** With real numbers out of their wrappers. */
export function plainAttributes({ attributes }: Pick<GraphNode, "attributes">): object {
  return mapValues(attributes, (own) => (own as { float?: number }).float ?? own);
}

export function attentionSettingsOf(node: GraphNode): AttentionSettings {
  return plainAttributes(node) as AttentionSettings;
}

export class Graph {
  readonly inputs = new Map<Value, ElementType>();
  /** All outputs are float32. */
  readonly outputs: Value[] = [];
  readonly constants = new Map<Value, Constant>();
  /** In an order in which they can run. */
  readonly nodes: GraphNode[] = [];
  /** No gradient passes through these. */
  readonly detached = new Set<Value>();
  private valueCount = 0;

  /** Asking for the same name again gives the same input. */
  input(name: string, type: ElementType = "float32"): Value {
    this.inputs.set(name as Value, type);
    return name as Value;
  }

  output(name: string, value: Value): void {
    this.nodes.push({ operator: "Identity", inputs: [value], outputs: [name as Value], attributes: {} });
    this.outputs.push(name as Value);
  }

  scalar(value: number): Value {
    return this.constant({ shape: [], values: Float32Array.of(value) });
  }

  /** The gain of a norm that has none. */
  ones(count: number): Value {
    return this.constant({ shape: [count], values: new Float32Array(count).fill(1) });
  }

  detach(value: Value): Value {
    this.detached.add(value);
    return value;
  }

  /** A list of integers, as operators take shapes and axes. */
  integers(values: readonly number[]): Value {
    return this.constant({ shape: [values.length], values: BigInt64Array.from(values, BigInt) });
  }

  /** An operator that has one output. */
  apply(operator: string, inputs: Value[], attributes: Record<string, Attribute> = {}): Value {
    return this.applyMany(operator, inputs, 1, attributes)[0];
  }

  applyMany(operator: string, inputs: Value[], count: number, attributes: Record<string, Attribute> = {}): Value[] {
    const outputs = Array.from({ length: count }, () => this.freshValue());
    this.nodes.push({ operator, inputs, outputs, attributes });
    return outputs;
  }

  add(left: Value, right: Value): Value {
    return this.apply("Add", [left, right]);
  }

  subtract(left: Value, right: Value): Value {
    return this.apply("Sub", [left, right]);
  }

  divide(left: Value, right: Value): Value {
    return this.apply("Div", [left, right]);
  }

  multiply(left: Value, right: Value): Value {
    return this.apply("Mul", [left, right]);
  }

  scale(value: Value, factor: number): Value {
    return factor === 1 ? value : this.multiply(value, this.scalar(factor));
  }

  toFloat(value: Value): Value {
    return this.apply("Cast", [value], { to: 1 });
  }

  /** `cap` · tanh(value / `cap`), unless there is no cap. */
  softcap(value: Value, cap: number | null): Value {
    return cap ? this.scale(this.apply("Tanh", [this.scale(value, 1 / cap)]), cap) : value;
  }

  /** 1 where `left` is greater, else 0. */
  exceeds(left: Value, right: Value): Value {
    return this.toFloat(this.apply("Greater", [left, right]));
  }

  /** The axis stays, with a size of 1. */
  reduce(operator: "ReduceSum" | "ReduceMean" | "ReduceMax" | "ReduceSumSquare", value: Value, axis: number): Value {
    return this.apply(operator, [value, this.integers([axis])]);
  }

  /** Rows by their indices, which may have any shape. */
  gather(rows: Value, indices: Value): Value {
    return this.apply("Gather", [rows, indices]);
  }

  concat(values: Value[], axis = 0): Value {
    return this.apply("Concat", values, { axis });
  }

  /** A size of 0 keeps that axis as it is, and -1 takes what is left. */
  reshape(value: Value, shape: readonly number[]): Value {
    return this.apply("Reshape", [value, this.integers(shape)]);
  }

  transpose(value: Value, order: number[]): Value {
    return this.apply("Transpose", [value], { perm: order });
  }

  /** Cuts an axis, by default the last, into pieces of these sizes. */
  split(value: Value, sizes: readonly number[], axis = -1): Value[] {
    return this.applyMany("Split", [value, this.integers(sizes)], sizes.length, { axis });
  }

  /** From `start` up to, not including, `end` along one axis. */
  slice(value: Value, axis: number, start: number, end: number): Value {
    return this.apply("Slice", [value, this.integers([start]), this.integers([end]), this.integers([axis])]);
  }

  /** [T, in] -> [T, out], with `weight` as Hugging Face stores it: [out, in]. `isWide` keeps it in float32. */
  linear(value: Value, weight: Value, isWide = false): Value {
    return this.apply("Gemm", [value, weight], { transB: 1, isWide: Number(isWide) });
  }

  attention(queries: Value, keys: Value, values: Value, layout: Value, settings: AttentionSettings): Value {
    const { scale, softcap, ...sizes } = settings;
    const attributes = { ...sizes, scale: { float: scale }, softcap: { float: softcap } };
    return this.apply("TreeAttention", [queries, keys, values, layout], attributes);
  }

  /** Replaces each node whose operator has an expansion. What an expansion adds is not expanded again. */
  expand(expansions: Expansions): void {
    for (const node of this.nodes.splice(0)) {
      const before = this.nodes.length;
      const results = expansions[node.operator]?.(node);
      // ONNX Runtime keeps an Identity, and so copies, where a value is an output and is also read.
      const last = this.nodes.length > before ? this.nodes[this.nodes.length - 1] : undefined;
      if (last?.outputs.length === 1 && last.outputs[0] === results) {
        last.outputs = node.outputs;
        continue;
      }
      if (!results) this.nodes.push(node);
      for (const [index, result] of [results ?? []].flat().entries()) {
        this.nodes.push({ operator: "Identity", inputs: [result], outputs: [node.outputs[index]], attributes: {} });
      }
    }
  }

  private constant(constant: Constant): Value {
    const name = this.freshValue();
    this.constants.set(name, constant);
    return name;
  }

  private freshValue(): Value {
    return `%${this.valueCount++}` as Value;
  }
}
