// A piece of a model as a pair of programs. The forward one may hand out the results of its products; the backward one
// takes them in again, or works them out anew, and recomputes the cheap values between them in either case.
import type { Shape } from "./gradient-rules.js";
import { addGradients, type GradientRequest, pruneGraph, slopeTerms } from "./gradients.js";
import { Graph, type Program, type Value } from "./graph.js";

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
   * Weights for which the loss's slope along the input `direction of NAME` is wanted, and no gradient. It is given
   * split by row as `row slopes of NAME`, and with an axis, also split along that as `axis slopes of NAME`.
   */
  sloped?: readonly [name: string, axis: number | null][];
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
  const { returned, summed, sloped, savesProducts } = definition;
  const key = JSON.stringify([definition.key, returned, summed, sloped, savesProducts]);
  const earlier = known.get(key);
  if (earlier) return earlier;
  const saved = buildBackward(new Graph(), definition);
  const buildForward = (graph: Graph): void => {
    definition.build(graph);
    graph.outputs.push(...saved);
    pruneGraph(graph);
  };
  const programs = {
    // By what it saves, so that pieces which differ only in their gradients share a session, and with it an arena.
    forward: { key: `${definition.key} saving ${saved}`, build: buildForward },
    backward: { key: `gradients of ${key}`, build: (graph: Graph): void => void buildBackward(graph, definition) },
    saved,
  };
  known.set(key, programs);
  return programs;
}

/** Returns the values that it takes from the forward program. */
function buildBackward(graph: Graph, definition: Definition): Value[] {
  const { shapes, returned, summed, sloped = [], savesProducts } = definition;
  const wanted = [...returned, ...summed];
  const seeds = definition.build(graph);
  const offered = graph.nodes.flatMap((node) =>
    savesProducts && COSTLY_OPERATORS.includes(node.operator) ? node.outputs : [],
  );
  graph.outputs.length = 0;
  const inputs = [...wanted, ...sloped.map(([name]) => name)].map((name) => graph.input(name));
  const gradients = addGradients(graph, { ...seeds, shapes, wanted: inputs });
  for (const [index, [name, axis]] of sloped.entries()) {
    const terms = slopeTerms(graph, gradients[wanted.length + index], graph.input(`direction of ${name}`), axis ?? 0);
    graph.output(`row slopes of ${name}`, graph.reduce("ReduceSum", terms, 1));
    if (axis !== null) graph.output(`axis slopes of ${name}`, graph.reduce("ReduceSum", terms, 0));
  }
  for (const [index, name] of wanted.entries()) {
    const earlier = summed.includes(name) ? graph.input(`sum of ${name}`) : null;
    graph.output(`gradient of ${name}`, earlier ? graph.add(earlier, gradients[index]) : gradients[index]);
  }
  for (const value of offered) graph.input(value);
  pruneGraph(graph);
  return offered.filter((value) => graph.inputs.has(value));
}
