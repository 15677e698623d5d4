// What stages leave for later ones, beside the residual stream: a buffer for each loan, with a row for each row of text.
// One serves all variants, since a sweep goes depth first, and a branch only writes what its own stages lend.
import type { Backend, Buffers, DeviceBuffer, Span } from "../backend/backend.js";
import type { Loan } from "../model/sublayers/sublayer.js";

export class Loans {
  private readonly buffers = new Map<string, DeviceBuffer>();

  /** `rows` are those of the text that are being run. */
  constructor(
    private readonly rows: Span,
    private readonly backend: Backend,
  ) {}

  /** Zeros at first. */
  rowsOf({ name, width }: Loan, { start, end }: Span = this.rows): DeviceBuffer {
    const { rows, backend } = this;
    const buffer = this.buffers.get(name) ?? backend.zeros([rows.end - rows.start, width]);
    this.buffers.set(name, buffer);
    return backend.view(buffer, { start: start - rows.start, end: end - rows.start });
  }

  /** Under the keys of `loans`, each after `prefix`. */
  named(loans: Record<string, Loan>, block: Span, prefix = ""): Buffers {
    return Object.fromEntries(Object.entries(loans).map(([key, loan]) => [prefix + key, this.rowsOf(loan, block)]));
  }

  free(): void {
    this.backend.free(...this.buffers.values());
  }
}
