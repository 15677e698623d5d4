// A layer is two sublayers: a mixer, which lets rows see each other, and an FFN. A kind of sublayer says all that the
// engine knows of it: its tensors and their axes, its graph, its state and its cost.
import type { Value } from "../../graph/graph.js";
import type { Architecture } from "../architecture.js";
import type { Modules } from "./modules.js";

export type Component = "embeddings" | "attention" | "ffn" | "norms" | "final-norm" | "head";

/** From `start` on along `axis`, a tensor holds `count` units of `size` indices each. */
export interface Units {
  kind: "head" | "key-value head" | "neuron";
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
}

/** What the engine gives a mixer. */
export interface Wiring {
  /** Each row's cosines and sines, [1, T, pairs]. */
  rotation(): [cos: Value, sin: Value];
  layout(): Value;
  /** Hands on these rows' share of the state, and gives it back after that of the earlier blocks. */
  withPast(name: string, rows: Value): Value;
}

export interface SublayerValues {
  /** [T, D], or one row for each query of the layout. */
  update: Value;
  /** Only in an FFN. [T, F]: the gate before and after its activation function. */
  neurons?: { gate: Value; activation: Value };
}

export interface Sublayer {
  role: "mixer" | "ffn";
  /** The modules that normalize its input and its update, where the family has them. */
  norms(architecture: Architecture): [before: string | undefined, after: string | undefined];
  /** Without those norms. */
  slots(architecture: Architecture): LocalSlot[];
  /** By name: the width of what each row leaves for later rows. */
  state(architecture: Architecture): Record<string, number>;
  /** For one row: its operations, and the values that it holds while it runs and that a backward sweep may save. */
  cost(architecture: Architecture): { flops: number; workWidth: number; savedWidth: number };
  /** What makes its graph differ from one layer to another. */
  form(architecture: Architecture, layer: number): unknown;
  /** `input` is [T, D], after its norm. */
  build(modules: Modules, layer: number, input: Value, wiring: Wiring): SublayerValues;
}
