// A differentiable piece of the model as two programs. The forward one hands out the results of its matrix products;
// the backward one takes them in again and recomputes the cheap values between them.
import type { Shape } from "../../runtime/gradient-rules.js";
import { addGradients, pruneGraph } from "../../runtime/gradients.js";
import { Graph, type Value } from "../../runtime/graph.js";
import type { Feed, Feeds, Program, Runtime } from "../../runtime/runtime.js";
import { digestOf } from "../../support/digest.js";

export interface StageGraph {
  result: Value;
  /** The gradient of the loss with respect to `result`. */
  seed: Value;
  /** Values of shape [T, width] that are dear to recompute, besides those of Gemm nodes. */
  costly?: Value[];
}

export interface StageDefinition {
  /** Of the inputs. The one named `input` has a row for each token. */
  shapes: Record<string, Shape>;
  /** Whether the gradient of `input` is returned. */
  passesGradient: boolean;
  /** The inputs whose gradients are added to running sums. */
  summed: readonly string[];
  /** The outputs that it declares are those of the forward program. */
  build(graph: Graph): StageGraph;
}

export class Stage {
  private readonly forwardProgram: Program;
  private readonly backwardProgram: Program;
  private readonly saved: Value[];

  constructor(
    private readonly runtime: Runtime,
    private readonly definition: StageDefinition,
  ) {
    const backward = new Graph();
    this.saved = this.buildBackward(backward);
    this.backwardProgram = { key: keyOf(backward), build: (graph) => void this.buildBackward(graph) };
    const forward = new Graph();
    this.buildForward(forward);
    this.forwardProgram = { key: keyOf(forward), build: (graph) => this.buildForward(graph) };
  }

  /** `saved` is what `backward` needs besides the same feeds and those of the seed. */
  async forward(feeds: Feeds): Promise<{ outputs: Record<string, Float32Array>; saved: Feeds }> {
    const outputs = await this.runtime.run(this.forwardProgram, feeds);
    const [rows] = feeds.input.shape;
    return { outputs, saved: Object.fromEntries(this.saved.map((name) => [name, feedOfRows(outputs[name], rows)])) };
  }

  /** Adds to each of `sums` in place. Returns the gradient of `input`, which is empty unless the stage passes it on. */
  async backward(feeds: Feeds, sums: Record<string, Float32Array>): Promise<Float32Array> {
    const { summed } = this.definition;
    const sumsAs = (role: string): Feeds =>
      Object.fromEntries(
        summed.map((name) => [`${role} of ${name}`, { values: sums[name], shape: feeds[name].shape }]),
      );
    const outputs = await this.runtime.run(this.backwardProgram, { ...feeds, ...sumsAs("sum") }, sumsAs("gradient"));
    return this.definition.passesGradient ? outputs["gradient of input"] : new Float32Array();
  }

  private buildForward(graph: Graph): void {
    this.definition.build(graph);
    graph.outputs.push(...this.saved);
    pruneGraph(graph);
  }

  /** Returns the values that it takes from the forward program. */
  private buildBackward(graph: Graph): Value[] {
    const { shapes, summed, passesGradient } = this.definition;
    const wanted = [...(passesGradient ? ["input"] : []), ...summed];
    const { result, seed, costly = [] } = this.definition.build(graph);
    const offered = [...graph.nodes.flatMap((node) => (node.operator === "Gemm" ? node.outputs : [])), ...costly];
    graph.outputs.length = 0;
    const gradients = addGradients(graph, { result, seed, shapes, wanted: wanted.map((name) => graph.input(name)) });
    for (const [index, name] of wanted.entries()) {
      const earlier = summed.includes(name) ? graph.input(`sum of ${name}`) : null;
      graph.output(`gradient of ${name}`, earlier ? graph.add(earlier, gradients[index]) : gradients[index]);
    }
    for (const value of offered) graph.input(value);
    pruneGraph(graph);
    return offered.filter((value) => graph.inputs.has(value));
  }
}

/** By content, so that like layers share one session, and with it one arena. */
function keyOf({ nodes, outputs, constants }: Graph): string {
  return `training ${digestOf([nodes, outputs, [...constants].map(([name, { values }]) => `${name} ${values}`)])}`;
}

export function feedOfRows(values: Feed["values"], rows: number): Feed {
  return { values, shape: [rows, values.length / rows] };
}
