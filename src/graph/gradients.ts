// Reverse-mode differentiation: gradients are more nodes of the same graph.
import { cached } from "../support/lists.js";
import { RULES, type Shape, type Site } from "./gradient-rules.js";
import { Graph, type Program, type Value } from "./graph.js";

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
function derivativeTerms(graph: Graph, gradient: Value, direction: Value, axis: number): Value {
  const maker = graph.nodes.find(({ outputs }) => outputs.includes(gradient));
  const [left, right] = maker?.inputs ?? [];
  switch (maker?.operator) {
    case "ProductOverRows": {
      const [own, other] = axis === 0 ? [left, right] : [right, left];
      return graph.multiply(graph.toFloat(own), graph.apply("Gemm", [other, direction], { transB: 1 - axis }));
    }
    case "Reshape":
      return derivativeTerms(graph, left, direction, axis);
    case "Transpose":
      return derivativeTerms(graph, left, graph.reshape(graph.transpose(direction, [1, 0]), [-1]), axis);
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

// A piece of a model as a pair of programs. The forward one may hand out the results of its products; the backward one
// takes them in again, or works them out anew, and recomputes the cheap values between them in either case.

export interface Definition {
  /** Definitions with the same key must be the same. */
  key: string;
  /** Of the inputs. */
  shapes: Record<string, Shape>;
  /** The inputs whose gradients are given as `gradient of NAME`. */
  returned: readonly string[];
  /** Likewise, but added to the input `sum of NAME`. */
  summed: readonly string[];
  /**
   * Weights for which the loss's derivative along the input `direction of NAME` is wanted, and no gradient. It is given
   * split by row as `row derivatives of NAME`, and with an axis, also split along that as `axis derivatives of NAME`.
   */
  directional?: readonly [name: string, axis: number | null][];
  /** Whether the backward program takes the forward one's products. */
  savesProducts: boolean;
  /** The outputs that it declares are the forward program's. `seed` is the loss's gradient with respect to `result`. */
  build(graph: Graph): Pick<GradientRequest, "result" | "seed" | "moreSeeds">;
}

export interface Differentiable {
  forward: Program;
  backward: Program;
  /** The forward program's outputs that are inputs of the backward one. */
  saved: Value[];
}

/** Whose results are worth keeping. All others are cheap to work out again. */
export const COSTLY_OPERATORS = ["Gemm", "TreeAttention", "DeltaRule"];

const known = new Map<string, Differentiable>();

export function differentiate(definition: Definition): Differentiable {
  const { returned, summed, directional, savesProducts } = definition;
  const key = JSON.stringify([definition.key, returned, summed, directional, savesProducts]);
  return cached(known, key, () => {
    const saved = buildBackward(new Graph(), definition);
    const buildForward = (graph: Graph): void => {
      definition.build(graph);
      graph.outputs.push(...saved);
      pruneGraph(graph);
    };
    return {
      // By what it saves, so that pieces which differ only in their gradients share a session, and with it an arena.
      forward: { key: `${definition.key} saving ${saved}`, build: buildForward },
      backward: { key: `gradients of ${key}`, build: (graph: Graph): void => void buildBackward(graph, definition) },
      saved,
    };
  });
}

/** Returns the values that it takes from the forward program. */
function buildBackward(graph: Graph, definition: Definition): Value[] {
  const { shapes, returned, summed, directional = [], savesProducts } = definition;
  const wanted = [...returned, ...summed];
  const seeds = definition.build(graph);
  const offered = graph.nodes.flatMap((node) =>
    savesProducts && COSTLY_OPERATORS.includes(node.operator) ? node.outputs : [],
  );
  graph.outputs.length = 0;
  const inputs = [...wanted, ...directional.map(([name]) => name)].map((name) => graph.input(name));
  const gradients = addGradients(graph, { ...seeds, shapes, wanted: inputs });
  for (const [index, [name, axis]] of directional.entries()) {
    const terms = derivativeTerms(
      graph,
      gradients[wanted.length + index],
      graph.input(`direction of ${name}`),
      axis ?? 0,
    );
    graph.output(`row derivatives of ${name}`, graph.reduce("ReduceSum", terms, 1));
    if (axis !== null) graph.output(`axis derivatives of ${name}`, graph.reduce("ReduceSum", terms, 0));
  }
  for (const [index, name] of wanted.entries()) {
    const earlier = summed.includes(name) ? graph.input(`sum of ${name}`) : null;
    graph.output(`gradient of ${name}`, earlier ? graph.add(earlier, gradients[index]) : gradients[index]);
  }
  for (const value of offered) graph.input(value);
  pruneGraph(graph);
  return offered.filter((value) => graph.inputs.has(value));
}
