// Reverse-mode differentiation: gradients are more nodes of the same graph.
import { RULES, type Shape, type Site } from "./gradient-rules.js";
import type { Graph, Value } from "./graph.js";

export interface GradientRequest {
  result: Value;
  /** The gradient of the loss with respect to `result`. */
  seed: Value;
  /** Other values that the loss depends on, each with its gradient. */
  moreSeeds?: readonly [Value, Value][];
  /** The inputs whose gradients are wanted. */
  wanted: readonly Value[];
  /** Of every input that `result` depends on. */
  shapes: Readonly<Record<string, Shape>>;
}

/** One gradient for each wanted input. Only values on a path from one of those to the result get gradient nodes. */
export function addGradients(graph: Graph, request: GradientRequest): Value[] {
  const { result, seed, moreSeeds = [], wanted, shapes } = request;
  const varying = new Set(wanted);
  const sites = sitesOf(graph, shapes).filter(({ inputs, outputs }) => {
    if (!inputs.some((input) => varying.has(input))) return false;
    for (const output of outputs) if (!graph.detached.has(output)) varying.add(output);
    return true;
  });

  const gradients = new Map([[result, seed], ...moreSeeds]);
  const gradientOf = (value: Value): Value => {
    const gradient = gradients.get(value);
    if (!gradient) throw new Error(`The result does not depend on ${value}, so it has no gradient.`);
    return gradient;
  };
  for (const site of sites.reverse()) {
    if (!site.outputs.some((output) => gradients.has(output))) continue;
    const outputs = site.outputs.filter((output) => !graph.detached.has(output));
    const makers = RULES[site.operator]?.backward(site, outputs.map(gradientOf)) ?? [];
    site.inputs.forEach((input, index) => {
      if (!varying.has(input)) return;
      if (!makers[index]) throw new Error(`There is no gradient rule for input ${index} of ${site.operator}.`);
      const [earlier, gradient] = [gradients.get(input), makers[index]()];
      gradients.set(input, earlier ? graph.add(earlier, gradient) : gradient);
    });
  }
  return wanted.map(gradientOf);
}

/**
 * The terms of ⟨gradient, direction⟩ for a weight, as [rows, size of `axis`]. A matrix's gradient is leftᵀ·right, so
 * its terms are one of those times the other's product with the direction. That costs what the gradient would, keeps
 * the rows apart, and never makes anything of the weight's size. A vector's gradient is a sum over rows already.
 */
export function slopeTerms(graph: Graph, gradient: Value, direction: Value, axis: number): Value {
  const maker = graph.nodes.find(({ outputs }) => outputs.includes(gradient));
  const [left, right] = maker?.inputs ?? [];
  switch (maker?.operator) {
    case "ProductOverRows": {
      const [own, other] = axis === 0 ? [left, right] : [right, left];
      return graph.multiply(graph.toFloat(own), graph.apply("Gemm", [other, direction], { transB: 1 - axis }));
    }
    case "Reshape":
      return slopeTerms(graph, left, direction, axis);
    case "Transpose":
      return slopeTerms(graph, left, graph.reshape(graph.transpose(direction, [1, 0]), [-1]), axis);
    case "ReduceSum":
      return graph.multiply(graph.toFloat(left), direction);
    default:
      throw new Error(`A gradient that comes from ${maker?.operator} cannot be split by row.`);
  }
}

/** Each node with the shapes of its inputs. A shape that cannot be worked out is an error only if a rule reads it. */
function sitesOf(graph: Graph, inputShapes: Readonly<Record<string, Shape>>): Site[] {
  const known = new Map<string, Shape>(Object.entries(inputShapes));
  for (const [name, { shape }] of graph.constants) known.set(name, shape);
  return graph.nodes.map((node) => {
    const shapes = node.inputs.flatMap((input) => (known.has(input) ? [known.get(input) as Shape] : []));
    const complete = shapes.length === node.inputs.length;
    const site = {
      ...node,
      graph,
      get shapes(): Shape[] {
        if (complete) return shapes;
        throw new Error(`The shape of an input of ${node.operator} (${node.inputs.join(", ")}) is not known.`);
      },
    };
    const rule = RULES[node.operator];
    if ((rule || node.operator === "Sign") && complete) {
      for (const [index, shape] of (rule?.shapes?.(site) ?? [shapes[0]]).entries())
        known.set(node.outputs[index], shape);
    }
    return site;
  });
}

/** Drops all that the outputs do not need. A value that was made an input is no longer computed. */
export function pruneGraph(graph: Graph): void {
  const needed = new Set(graph.outputs);
  const kept = graph.nodes.toReversed().filter(({ inputs, outputs }) => {
    if (!outputs.some((output) => needed.has(output) && !graph.inputs.has(output))) return false;
    for (const input of inputs) needed.add(input);
    return true;
  });
  graph.nodes.length = 0;
  for (const node of kept.reverse()) graph.nodes.push(node);
  for (const sources of [graph.inputs, graph.constants]) {
    for (const name of sources.keys()) if (!needed.has(name)) sources.delete(name);
  }
}
