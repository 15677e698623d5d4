// What a backward sweep does with the weights' gradients is up to a sink. Training adds them up (gradient-sums.ts).
// Attribution and repair want only their product with a change in the weights (slopes.ts).
import type { Buffers, DeviceBuffer, Span } from "../backend/backend.js";
import type { Definition } from "../graph/differentiable.js";
import type { Lookup } from "./embed.js";

/** A tensor that one program takes as its input `localName`. */
export interface WantedWeight {
  name: string;
  localName: string;
  shape: readonly number[];
  /** The one along which it holds its heads, neurons or tokens, if any. */
  axis: number | null;
  /** Set for a slice of the head, and for an expert. */
  rows?: Span;
}

/** What the backward runs of some weights need, until `close`. */
export interface OpenWeights {
  inputs: Buffers;
  into: Buffers;
  /** Gets the other outputs of the run over these rows of the text, and frees them. */
  take(block: Span | Int32Array, outputs: Buffers): void;
  close(): Promise<void>;
}

export interface GradientSink {
  /** The tensors that it wants. A tied head goes by the embeddings' name. */
  readonly names: ReadonlySet<string>;
  formOf(weights: readonly WantedWeight[]): Pick<Definition, "summed" | "sloped">;
  open(weights: readonly WantedWeight[]): Promise<OpenWeights>;
  /** `gradient` is that of the rows that were looked up. */
  takeLookup(table: Lookup, gradient: DeviceBuffer): Promise<void>;
}
