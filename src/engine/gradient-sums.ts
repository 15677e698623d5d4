// Where a backward sweep puts its gradients: into the observer's own running sums, or into buffers that it is shown.
import type { Backend, DeviceBuffer, Span } from "../backend/backend.js";

/** Some rows of a tensor's gradient. The head and the embeddings come in many pieces, and those add up. */
export interface GradientPiece {
  name: string;
  rows: Span;
  buffer: DeviceBuffer;
}

export interface GradientObserver {
  /** The tensors whose gradients are wanted. A tied head goes by the embeddings' name. */
  names: ReadonlySet<string>;
  /** Buffers of those tensors' shapes, to which their gradients are added in place. */
  sums?: ReadonlyMap<string, DeviceBuffer>;
  /** From the head down, once for each stage and each slice of a table. The buffers are valid only during the call. */
  onGradients?(pieces: GradientPiece[]): Promise<void>;
}

export class GradientSums {
  constructor(
    private readonly observer: GradientObserver,
    private readonly backend: Backend,
  ) {}

  wants(name: string): boolean {
    return this.observer.names.has(name);
  }

  /** A buffer to add to. */
  open(name: string, shape: readonly number[], rows: Span = { start: 0, end: shape[0] }): GradientPiece {
    const sum = this.observer.sums?.get(name);
    const buffer = sum ? this.backend.view(sum, rows) : this.backend.zeros(shape.with(0, rows.end - rows.start));
    return { name, rows, buffer };
  }

  async close(pieces: GradientPiece[]): Promise<void> {
    if (pieces.length > 0) await this.observer.onGradients?.(pieces);
    this.backend.free(...pieces.map(({ buffer }) => buffer));
  }
}
