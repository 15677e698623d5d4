// What a backward sweep does with the weights' gradients is up to a sink. Training adds them up.
// Attribution and repair want only their product with a change in the weights (derivatives.ts).
import { type Backend, type Buffers, type DeviceBuffer, listOf, type Span } from "../backend/backend.js";
import type { Definition } from "../graph/gradients.js";
import type { Program } from "../graph/graph.js";
import { groupBy, range } from "../support/lists.js";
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
  formOf(weights: readonly WantedWeight[]): Pick<Definition, "summed" | "directional">;
  open(weights: readonly WantedWeight[]): Promise<OpenWeights>;
  /** `gradient` is that of the rows that were looked up. */
  takeLookup(table: Lookup, gradient: DeviceBuffer): Promise<void>;
}

// Gradients as training wants them: added to the observer's own running sums, or put in buffers that it is shown.

/** Some rows of a tensor's gradient. The head, the embeddings and the experts come in many pieces, and those add up. */
export interface GradientPiece {
  name: string;
  rows: Span;
  buffer: DeviceBuffer;
}

interface GradientObserver {
  /** The tensors whose gradients are wanted. A tied head goes by the embeddings' name. */
  names: ReadonlySet<string>;
  /** Buffers of those tensors' shapes, to which their gradients are added in place. */
  sums?: ReadonlyMap<string, DeviceBuffer>;
  /** A token whose embedding gets no gradient from the lookup. */
  frozenToken?: number;
  /** From the head down, once for each stage, each slice of a table and each run of an expert. The buffers are valid only during the call. */
  onGradients?(pieces: GradientPiece[]): Promise<void>;
}

export class GradientSums implements GradientSink {
  readonly names: ReadonlySet<string>;

  constructor(
    private readonly observer: GradientObserver,
    private readonly backend: Backend,
  ) {
    this.names = observer.names;
  }

  formOf(weights: readonly WantedWeight[]): { summed: string[] } {
    return { summed: weights.map(({ localName }) => localName) };
  }

  async open(weights: readonly WantedWeight[]): Promise<OpenWeights> {
    const pieces = weights.map(({ name, shape, rows }) => this.pieceOf(name, shape, rows));
    const under = (role: string): OpenWeights["inputs"] =>
      Object.fromEntries(weights.map(({ localName }, index) => [`${role} of ${localName}`, pieces[index].buffer]));
    return { inputs: under("sum"), into: under("gradient"), take: () => {}, close: () => this.close(pieces) };
  }

  async takeLookup({ name, tensor, indices, scale, holdsTokens }: Lookup, gradient: DeviceBuffer): Promise<void> {
    const { vocabularyRows } = this.backend.budget;
    const program: Program = {
      key: `gradient of embeddings ${scale}`,
      build(graph) {
        const rows = graph.scale(graph.gather(graph.input("gradient"), graph.input("rows", "int32")), scale);
        graph.output("new sum", graph.apply("AddRows", [graph.input("sum"), graph.input("places", "int32"), rows]));
      },
    };
    const counted = range(indices.length).filter((row) => !holdsTokens || indices[row] !== this.observer.frozenToken);
    for (const [slice, rows] of groupBy(counted, (row) => Math.floor(indices[row] / vocabularyRows))) {
      const start = slice * vocabularyRows;
      const piece = this.pieceOf(name, tensor.shape, { start, end: Math.min(tensor.shape[0], start + vocabularyRows) });
      const places = Int32Array.from(rows, (row) => indices[row] - start);
      const inputs = { gradient, sum: piece.buffer, rows: listOf(Int32Array.from(rows)), places: listOf(places) };
      await this.backend.run(program, inputs, { "new sum": piece.buffer });
      await this.close([piece]);
    }
  }

  /** A buffer to add to. */
  private pieceOf(name: string, shape: readonly number[], rows: Span = { start: 0, end: shape[0] }): GradientPiece {
    const sum = this.observer.sums?.get(name);
    const buffer = sum ? this.backend.view(sum, rows) : this.backend.zeros(shape.with(0, rows.end - rows.start));
    return { name, rows, buffer };
  }

  private async close(pieces: GradientPiece[]): Promise<void> {
    if (pieces.length > 0) await this.observer.onGradients?.(pieces);
    this.backend.free(...pieces.map(({ buffer }) => buffer));
  }
}
