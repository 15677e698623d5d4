// A layer is two sublayers: a mixer, which lets rows see each other, and an FFN. An input of its own makes a third. A
// kind of sublayer says all that the engine knows of it: its tensors and their axes, its graph, its state and its cost.
import type { Graph, Value } from "../../graph/graph.js";
import { sum } from "../../support/lists.js";
import type { Architecture } from "../architecture.js";

export type Component = "embeddings" | "attention" | "ffn" | "norms" | "final-norm" | "head";

/** From `start` on along `axis`, a tensor holds `count` units of `size` indices each. */
export interface Units {
  kind: "head" | "key-value head" | "neuron" | "expert";
  axis: number;
  start: number;
  count: number;
  size: number;
}

export interface LocalSlot {
  /** The name inside its layer, `mlp.up_proj.weight`; outside the layers, the whole name. */
  localName: string;
  shape: number[];
  component: Component;
  /** For the weight and the bias of a layer's matrix: its short name, `up_proj`. */
  matrix: string | null;
  /** Several where roles are fused in one matrix, and none where the tensor is shared by all units. */
  units: Units[];
  /** In files and in transformers, where that is not `shape`. Here every tensor has one axis or two. */
  storedShape?: number[];
  /** It holds all experts' matrices, one after another. Only those of one expert are loaded at a time. */
  ofExperts?: true;
  /** A constant that is stored with the weights. Training leaves it alone. */
  isFixed?: true;
  /** Weight decay spares biases and norms, as in the Trainer of transformers. Set for a vector that is neither. */
  decays?: true;
  /** A vector's values in a new model, from uniform random numbers, where they are not those of a norm or a bias. */
  initial?(uniform: number): number;
}

/** Values for each row that one stage leaves for later ones, beside the residual stream. */
export interface SharedActivation {
  name: string;
  width: number;
}

/** What the engine gives a sublayer. */
export interface Wiring {
  /** Each row's cosines and sines, [1, T, pairs], and the factor of its queries, [1, T, 1]. */
  rotation(): Record<"cos" | "sin", Value> & { growth(): Value };
  layout(): Value;
  /** For each row, the places of the rows before it in what `withPast` gives, and its own: [T·taps], and 0 for none. */
  recentRows(): { places: Value; exist: Value };
  /** The earlier blocks' share of the state, if the run has any. */
  past(name: string): Value[];
  /** Hands on these rows' share of the state. */
  handOn(name: string, rows: Value): void;
  /** Does both, and gives the two together. */
  withPast(name: string, rows: Value): Value;
  /** Only the rows whose update is wanted. */
  kept(rows: Value): Value;
  readShared(localName: string): Value;
  writeShared(localName: string, rows: Value): void;
}

interface SublayerValues {
  /** [T, D], or one row for each query of the layout. Absent where it has only shared outputs. */
  update?: Value;
  /** Only in an FFN. [T, F]: the gate before and after its activation. With experts, [T, E]: 1 for a pick, and its share. */
  neurons?: { gate: Value; activation: Value };
}

export interface Sublayer {
  role: "mixer" | "ffn" | "layer input" | "prelude";
  /** The modules that normalize its input and its update, where the family has them. */
  norms(architecture: Architecture): [before: string | undefined, after: string | undefined];
  /** Without those norms. */
  slots(architecture: Architecture, layer: number): LocalSlot[];
  /** By name: the width of what each row leaves for later rows. */
  state?(architecture: Architecture, layer: number): Record<string, number>;
  /** Its state is keys and values, which only attention reads. */
  attends?: true;
  /** By the names that `build` gives them. */
  sharedInputs?(architecture: Architecture, layer: number): Record<string, SharedActivation>;
  sharedOutputs?(architecture: Architecture, layer: number): Record<string, SharedActivation>;
  /** For one row: its operations, and the values that it holds while it runs and that a backward sweep may save. */
  cost(architecture: Architecture, layer: number): { flops: number; workWidth: number; savedWidth: number };
  /** What tells its graph from those of other layers and kinds. */
  form(architecture: Architecture, layer: number): unknown;
  /** `input` is [T, D], after its norm. */
  build(modules: Modules, layer: number, input: Value, wiring: Wiring): SublayerValues;
}

// What every kind of sublayer is made of: matrices, norms and the activation function, as tensors and as graph nodes.

/** Outputs of one role, such as all the queries: so many units of `size` each. */
export type Outputs = Pick<Units, "kind" | "count" | "size">;

/** The weights and biases of matrices that lead into units: one matrix for each of `outputs`, or one for them all. */
export function slotsInto(
  architecture: Architecture,
  modules: string[],
  outputs: Outputs[],
  component: Component,
): LocalSlot[] {
  const axis = architecture.family.transposed ? 1 : 0;
  return modules.flatMap((module, index) => {
    const own = modules.length === 1 ? outputs : [outputs[index]];
    const widths = own.map(({ count, size }) => count * size);
    const units = own.map((role, at) => ({ ...role, axis, start: sum(widths.slice(0, at)) }));
    const [weight, ...bias] = matrixSlots(architecture, module, [sum(widths), architecture.hiddenSize], component);
    return [
      { ...weight, units },
      ...bias.map((slot) => ({ ...slot, units: units.map((role) => ({ ...role, axis: 0 })) })),
    ];
  });
}

/** Those of the matrix that leads from units back to the residual stream. */
export function slotsOutOf(
  architecture: Architecture,
  module: string,
  inputs: Outputs,
  component: Component,
): LocalSlot[] {
  const [weight, ...bias] = matrixSlots(
    architecture,
    module,
    [architecture.hiddenSize, inputs.count * inputs.size],
    component,
  );
  return [{ ...weight, units: [{ ...inputs, axis: architecture.family.transposed ? 0 : 1, start: 0 }] }, ...bias];
}

export function matrixSlots(
  architecture: Architecture,
  module: string,
  [outputs, inputs]: number[],
  component: Component,
): LocalSlot[] {
  const shared = { component, matrix: module.slice(module.lastIndexOf(".") + 1), units: [] };
  const shape = architecture.family.transposed ? [inputs, outputs] : [outputs, inputs];
  const bias = architecture.biased.includes(module) ? [{ localName: `${module}.bias`, shape: [outputs] }] : [];
  return [{ localName: `${module}.weight`, shape }, ...bias].map((slot) => ({ ...slot, ...shared }));
}

/** One that belongs to no matrix and no unit. */
export function plainSlot(
  localName: string,
  shape: number[],
  component: Component,
  more?: Partial<LocalSlot>,
): LocalSlot {
  return { localName, shape, component, matrix: null, units: [], ...more };
}

export function normSlots(
  architecture: Architecture,
  module: string | undefined,
  width: number,
  component: Component,
): LocalSlot[] {
  const kinds = architecture.family.norm === "layer" ? ["weight", "bias"] : ["weight"];
  return module ? kinds.map((kind) => plainSlot(`${module}.${kind}`, [width], component)) : [];
}

/** LoRA's factors of a matrix: A, [rank, in], and B, [out, rank], even where the matrix is stored [in, out]. */
export function factorNames(matrix: string): string[] {
  return ["A", "B"].map((factor) => matrix.replace(/weight$/, `lora_${factor}.weight`));
}

export function factorSlots({ family, lora }: Architecture, { localName, shape, component }: LocalSlot): LocalSlot[] {
  const [outputs, inputs] = family.transposed ? shape.toReversed() : shape;
  const rank = lora?.rank ?? 0;
  const [down, up] = factorNames(localName);
  return [plainSlot(down, [rank, inputs], component), plainSlot(up, [outputs, rank], component)];
}

const XIELU = "mlp.act_fn";

/** xIELU learns its two slopes, which are stored before a softplus. */
export function activationSlots({ activation }: Architecture): LocalSlot[] {
  if (activation !== "xielu") return [];
  const slope = (name: string, value: number): LocalSlot =>
    plainSlot(`${XIELU}.${name}`, [1], "ffn", { initial: () => Math.log(Math.expm1(value)), decays: true });
  const constant = (name: string, value: number): LocalSlot =>
    plainSlot(`${XIELU}.${name}`, [1], "ffn", { initial: () => value, isFixed: true, storedShape: [] });
  return [slope("alpha_p", 0.8), slope("alpha_n", 0.3), constant("beta", 0.5), constant("eps", -1e-6)];
}

/** A weight is the graph's input of its name inside the layer, or of its whole name for those outside the layers. */
export class Modules {
  constructor(
    readonly graph: Graph,
    readonly architecture: Architecture,
    /** The weights that have LoRA's factors. */
    private readonly adapted: readonly string[] = [],
  ) {}

  /** One result for each width, from as many matrices or from a single fused one. */
  projections(input: Value, modules: string[], widths: number[]): Value[] {
    const results = modules.map((module) => this.project(input, module));
    return results.length === widths.length ? results : this.graph.split(results[0], widths);
  }

  project(input: Value, module: string): Value {
    const bias = this.architecture.biased.includes(module) ? [this.graph.input(`${module}.bias`)] : [];
    return this.product(input, `${module}.weight`, bias);
  }

  /** Factors are applied in turn, so neither their product nor its gradient is ever made. */
  product(input: Value, weight: string, bias: Value[] = []): Value {
    const { graph } = this;
    const { family, lora } = this.architecture;
    const plain = graph.apply("Gemm", [input, graph.input(weight), ...bias], { transB: family.transposed ? 0 : 1 });
    if (!lora || !this.adapted.includes(weight)) return plain;
    const [down, up] = factorNames(weight).map((name) => graph.input(name));
    const thin = graph.scale(graph.linear(input, down), lora.alpha / lora.rank); // [T, rank]
    // Added inside the product, so that a backward sweep saves one result of this width and not two.
    return graph.apply("Gemm", [thin, up, plain], { transB: 1 });
  }

  norm(input: Value, module: string | undefined): Value {
    if (!module) return input;
    const { graph } = this;
    const { norm } = this.architecture.family;
    const gain = graph.input(`${module}.weight`);
    const bias = norm === "layer" ? [graph.input(`${module}.bias`)] : [];
    return this.normWith(input, [norm === "rms-plus-one" ? graph.add(gain, graph.scalar(1)) : gain, ...bias]);
  }

  /** The family's kind of norm, with this gain and any bias. */
  normWith(input: Value, weights: Value[], epsilon = this.architecture.normEpsilon): Value {
    const operator = this.architecture.family.norm.startsWith("layer") ? "LayerNormalization" : "RMSNormalization";
    return this.graph.apply(operator, [input, ...weights], { axis: -1, epsilon: { float: epsilon } });
  }

  /**
   * A weight of one axis, repeated for each of `rows`. What is worked out from a weight comes after this, since a
   * derivative can be split by row only where the weight's gradient is a sum over rows.
   */
  forEachRow(name: string, rows: Value): Value {
    const { graph } = this;
    return graph.add(graph.detach(graph.scale(graph.reduce("ReduceSum", rows, -1), 0)), graph.input(name));
  }

  activate(gate: Value): Value {
    const { graph } = this;
    switch (this.architecture.activation) {
      case "silu":
        return graph.apply("Silu", [gate]);
      case "relu":
        return graph.apply("Relu", [gate]);
      case "gelu":
        return graph.apply("Gelu", [gate]);
      case "gelu-tanh":
        return graph.apply("Gelu", [gate], { approximate: "tanh" });
      case "xielu":
        return this.xielu(gate);
    }
  }

  /** β·x, plus αp·x² above zero, and (β + αn)·(exp(min(x, ε)) − 1 − x) below. */
  private xielu(input: Value): Value {
    const { graph } = this;
    const [above, below, beta, limit] = ["alpha_p", "alpha_n", "beta", "eps"].map((name) =>
      this.forEachRow(`${XIELU}.${name}`, input),
    );
    const one = graph.scalar(1);
    const positive = graph.apply("Relu", [input]);
    const capped = graph.subtract(input, graph.apply("Relu", [graph.subtract(input, limit)]));
    const bend = graph.subtract(graph.subtract(graph.apply("Exp", [capped]), one), input);
    const isBelow = graph.detach(graph.subtract(one, graph.apply("Sign", [positive])));
    return [
      graph.multiply(input, beta),
      graph.multiply(graph.multiply(positive, positive), graph.apply("Softplus", [above])),
      graph.multiply(graph.multiply(bend, isBelow), graph.add(beta, graph.apply("Softplus", [below]))),
    ].reduce((total, term) => graph.add(total, term));
  }

  /** [T, D] and rows of the head [V, D] -> [T, V]. A score needs `isWide`: in bfloat16, a logit of 20 is off by 0.06. */
  logits(normed: Value, head: Value, isWide: boolean): Value {
    const { graph, architecture } = this;
    const scaled = graph.scale(normed, architecture.logitScale ?? 1);
    return graph.softcap(graph.linear(scaled, head, isWide), architecture.logitSoftcap);
  }
}
