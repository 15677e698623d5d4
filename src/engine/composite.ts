// Some operators cannot be one node of a graph: their work depends on the text, or on values that the run itself makes.
// A program is cut at those. Its segments go to the backend, and between them the engine does each such operator in
// runs of its own. Only products cross a cut: what is cheap is worked out again.

import type { Backend, Buffers, Composites, Inputs, Span } from "../backend/backend.js";
import { COSTLY_OPERATORS, pruneGraph } from "../graph/gradients.js";
import { Graph, type GraphNode, type Program, type Value } from "../graph/graph.js";
import type { Weights } from "../model/model.js";
import { cached } from "../support/lists.js";
import type { Blocks } from "./blocks.js";
import { deltaRule } from "./delta-rule.js";
import { expertRuns } from "./expert-runs.js";
import type { GradientSink } from "./gradient-sinks.js";
import type { Stage } from "./stages.js";

interface Subprogram {
  program: Program | null;
  /** The composite node that follows it, with the names that its operands go by. */
  next?: GraphNode;
}

const plans = new Map<string, { segments: Subprogram[]; outputs: string[] }>();

interface StageRun {
  model: Weights;
  stage: Stage;
  blocks: Blocks;
  block: Span;
  inputs: Inputs;
  into: Buffers;
  /** In a backward run. */
  sink?: GradientSink;
}

/** As `backend.run`, for a stage's program over one block, forward or backward. */
export function runStage(program: Program, run: StageRun): Promise<Buffers> {
  const { model, stage, blocks, block } = run;
  const { backend } = blocks;
  const { layers, delta } = model.architecture;
  const layer = stage.layer ?? 0;
  const composites = {
    ...(stage.mixes && layers[layer].mixer && delta && deltaRule(delta, blocks.chains(block, delta), backend)),
    ...(stage.hasFfn && layers[layer].ffn && expertRuns(model, layer, block, backend, run.sink)),
  };
  const isPlain = Object.keys(composites).length === 0;
  return isPlain ? backend.run(program, run.inputs, run.into) : runComposite(backend, program, run, composites);
}

async function runComposite(
  backend: Backend,
  program: Program,
  { inputs, into }: { inputs: Inputs; into: Buffers },
  composites: Composites,
): Promise<Buffers> {
  const plan = cached(plans, program.key, () => cut(program, Object.keys(composites)));
  const made: Buffers = {};
  const drop = (names: string[]): void => {
    backend.free(...names.map((name) => made[name]));
    for (const name of names) delete made[name];
  };
  for (const { program: segment, next } of plan.segments) {
    if (segment) Object.assign(made, await backend.run(segment, { ...inputs, ...made }, into));
    if (!next) break;
    const results = await composites[next.operator](next.inputs.map((name) => made[name] ?? inputs[name]));
    for (const [index, name] of next.outputs.entries()) made[name] = results[index];
    drop(next.inputs.filter((name) => name.startsWith("operand ")));
  }
  drop(Object.keys(made).filter((name) => !plan.outputs.includes(name)));
  return made;
}

function cut(program: Program, operators: string[]): { segments: Subprogram[]; outputs: string[] } {
  const whole = new Graph();
  program.build(whole);
  const cuts = whole.nodes.filter(({ operator }) => operators.includes(operator));
  // The first segment in which each value can be had.
  const firsts = new Map<Value, number>();
  for (const node of whole.nodes) {
    const first = Math.max(cuts.indexOf(node) + 1, ...node.inputs.map((input) => firsts.get(input) ?? 0));
    for (const output of node.outputs) firsts.set(output, first);
  }

  const crossing: Value[] = [];
  const drafts = [...cuts, undefined].map((node, index) => {
    const given = [...crossing];
    const isGiven = (value: Value): boolean => whole.inputs.has(value) || given.includes(value);
    // Under new names, since a later segment may have to make the same values again.
    const names = node?.inputs.map((value, at) => (isGiven(value) ? value : (`operand ${at}` as Value))) ?? [];
    const outputs = whole.outputs.filter((value) => firsts.get(value) === index && !isGiven(value));
    const build = (graph: Graph, handedOn: Value[] = []): Graph => {
      program.build(graph);
      graph.outputs.splice(0, Infinity, ...new Set([...outputs, ...handedOn]));
      for (const [at, value] of node?.inputs.entries() ?? []) if (!isGiven(value)) graph.output(names[at], value);
      for (const value of given) graph.input(value);
      pruneGraph(graph);
      return graph;
    };
    const graph = build(new Graph());
    const products = graph.nodes.flatMap((own) => (COSTLY_OPERATORS.includes(own.operator) ? own.outputs : []));
    crossing.push(...products, ...(node?.outputs ?? []));
    return { build, graph, products, next: node && { ...node, inputs: names } };
  });

  const taken = new Set(drafts.flatMap(({ graph, next }) => [...graph.inputs.keys(), ...(next?.inputs ?? [])]));
  const segments = drafts.map(({ build, graph, products, next }, index) => {
    const handedOn = products.filter((value) => taken.has(value));
    const own: Program = { key: `segment ${index} of ${program.key}`, build: (empty) => void build(empty, handedOn) };
    return { program: graph.outputs.length > 0 ? own : null, next };
  });
  return { segments, outputs: whole.outputs };
}
