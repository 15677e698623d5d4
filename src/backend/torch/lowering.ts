// A program as the worker takes it: a list of nodes whose operators are each a few lines of assets/torch/operators.py.
import { Graph, type Program, plainAttributes, type Value } from "../../graph/graph.js";
import { attentionInBatches, type Layout } from "./attention.js";

export interface Lowered {
  inputs: string[];
  /** By name: the value that it is. */
  outputs: Record<string, string>;
  constants: Record<string, number | number[]>;
  nodes: { operator: string; inputs: string[]; outputs: string[]; attributes: object }[];
}

export function lower(program: Program, layout: Omit<Layout, "arrays">): Lowered {
  const graph = new Graph();
  program.build(graph);
  // Once for each value, however many products take it.
  const narrowed = new Map<Value, Value>();
  const narrow = (value: Value): Value => {
    narrowed.set(value, narrowed.get(value) ?? graph.apply("Narrow", [value]));
    return narrowed.get(value) as Value;
  };
  const { TreeAttention, TreeAttentionGradient } = attentionInBatches(graph, layout);
  graph.expand({
    Gemm: ({ inputs, attributes }) =>
      graph.apply("Gemm", inputs.map(attributes.isWide ? (input): Value => graph.toFloat(input) : narrow), attributes),
    ProductOverRows: ({ inputs }) => graph.apply("ProductOverRows", inputs.map(narrow)),
    TreeAttention: (node) => TreeAttention({ ...node, inputs: node.inputs.slice(0, 3).map(narrow) }),
    TreeAttentionGradient: (node) =>
      TreeAttentionGradient({ ...node, inputs: node.inputs.map((input, at) => (at === 3 ? input : narrow(input))) }),
  });

  const aliases = new Map<Value, Value>();
  const original = (value: Value): Value => aliases.get(value) ?? value;
  const nodes: Lowered["nodes"] = [];
  for (const { operator, inputs, outputs, attributes } of graph.nodes) {
    // An output must not be the very memory of an input, or of another output.
    const isTaken = (value: Value): boolean =>
      graph.inputs.has(value) || graph.outputs.some((name) => aliases.get(name) === value);
    if (operator === "Identity" && isTaken(original(inputs[0])))
      nodes.push({ operator: "Clone", inputs: inputs.map(original), outputs, attributes: {} });
    else if (operator === "Identity") aliases.set(outputs[0], original(inputs[0]));
    else nodes.push({ operator, inputs: inputs.map(original), outputs, attributes: plainAttributes({ attributes }) });
  }
  const constants = [...graph.constants].map(([name, { values }]) => [
    name,
    values instanceof Float32Array ? values[0] : Array.from(values, Number),
  ]);
  return {
    inputs: [...graph.inputs].flatMap(([name, type]) => (type === "layout" ? [] : name)),
    outputs: Object.fromEntries(graph.outputs.map((name) => [name, original(name)])),
    constants: Object.fromEntries(constants),
    nodes,
  };
}
