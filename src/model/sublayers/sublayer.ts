// A layer is two sublayers: a mixer, which lets rows see each other, and an FFN. An input of its own makes a third. A
// kind of sublayer says all that the engine knows of it: its tensors and their axes, its graph, its state and its cost.
import type { Value } from "../../graph/graph.js";
import type { Architecture } from "../architecture.js";
import type { Modules } from "./modules.js";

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
  /** A vector's values in a new model, from uniform draws, where they are not those of a norm or a bias. */
  initial?(draw: number): number;
}

/** Values for each row that one stage leaves for later ones, beside the residual stream. */
export interface Loan {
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
  borrow(localName: string): Value;
  lend(localName: string, rows: Value): void;
}

export interface SublayerValues {
  /** [T, D], or one row for each query of the layout. Absent where it only lends. */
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
  /** By the names that `build` gives them. */
  borrows?(architecture: Architecture, layer: number): Record<string, Loan>;
  lends?(architecture: Architecture, layer: number): Record<string, Loan>;
  /** For one row: its operations, and the values that it holds while it runs and that a backward sweep may save. */
  cost(architecture: Architecture, layer: number): { flops: number; workWidth: number; savedWidth: number };
  /** What tells its graph from those of other layers and kinds. */
  form(architecture: Architecture, layer: number): unknown;
  /** `input` is [T, D], after its norm. */
  build(modules: Modules, layer: number, input: Value, wiring: Wiring): SublayerValues;
}
