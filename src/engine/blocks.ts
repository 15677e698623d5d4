// A chunk of text in blocks, which a stage runs one at a time, and what a mixer needs to know of each: its rows'
// rotations and who sees whom. Those are put on the device once, for all layers and models.

import {
  type Backend,
  type Buffers,
  type DeviceBuffer,
  GATHER,
  type Inputs,
  listOf,
  rowsOfWidth,
  type Span,
  type Visibility,
} from "../backend/backend.js";
import { eachKeyOf } from "../backend/tiles.js";
import type { Architecture, DeltaSettings } from "../model/architecture.js";
import { type Rope, rotationTables } from "../model/rope.js";
import type { SharedActivation } from "../model/sublayers/sublayer.js";
import { cached, mapValues, range } from "../support/lists.js";
import { type Chains, chainsOf } from "./delta-rule.js";
import type { Rows } from "./prompt-tree.js";

/** Rotary tables on the device, for all the chunks of a sweep. */
export class Rotations {
  private readonly tables = new Map<string, Buffers>();
  private readonly keys = new WeakMap<Rope, string>();

  /** `longest` is the most positions that a sequence will have. */
  constructor(
    private readonly backend: Backend,
    private readonly longest: number,
  ) {}

  /** Equal for layers that rotate alike. */
  keyOf(rope: Rope): string {
    return cached(this.keys, rope, () => JSON.stringify(rope));
  }

  /** `cos` and `sin`, both [1, T, pairs], and any `growth`, [1, T, 1]. */
  async at(rope: Rope, positions: Int32Array): Promise<Buffers> {
    const { backend, longest } = this;
    const tables = cached(this.tables, this.keyOf(rope), () =>
      mapValues(rotationTables(rope, longest), (values) =>
        backend.upload(rowsOfWidth(values, values.length / longest)),
      ),
    );
    const rows = rowsOfWidth(positions, positions.length);
    const rotations: Buffers = {};
    for (const [name, values] of Object.entries(tables))
      rotations[name] = (await backend.run(GATHER, { values, rows })).picked;
    return rotations;
  }

  free(): void {
    for (const tables of this.tables.values()) this.backend.free(...Object.values(tables));
  }
}

export class Blocks {
  /** From the first block's start to the last one's end. */
  readonly whole: Span;
  readonly shared: SharedActivations;
  private readonly uploaded = new Map<string, Buffers>();
  private readonly chainsByStart = new Map<number, Chains>();

  /**
   * In depth-first order, every ancestor that a row has in an earlier block is also an ancestor of its own block's
   * first row. So the state that blocks hand on is one stack, indexed by position. With `keepsAllState` it is instead
   * that of every earlier row, indexed by row.
   */
  constructor(
    readonly text: Rows,
    readonly spans: Span[],
    readonly keepsAllState: boolean,
    private readonly rotations: Rotations,
    readonly backend: Backend,
  ) {
    this.whole = { start: spans[0].start, end: spans[spans.length - 1].end };
    this.shared = new SharedActivations(this.whole, backend);
  }

  /** How many rows of state lie before the block. */
  pastCount({ start }: Span): number {
    return this.keepsAllState ? start : this.text.positions[start];
  }

  /** The block's own rows, counted from its start, that the next block needs on the stack. */
  handedOn({ start, end }: Span): Int32Array {
    const { parents } = this.text;
    const rows: number[] = [];
    for (let row = parents[end] ?? -1; row >= start; row = parents[row]) rows.push(row - start);
    return Int32Array.from(rows.reverse());
  }

  /** `keptRows` are the only queries, and must be the same whenever they are given. */
  async mixerInputs(
    block: Span,
    { layers, delta }: Architecture,
    layer: number,
    keptRows?: Int32Array,
  ): Promise<Inputs> {
    const { backend, rotations } = this;
    const { positions } = this.text;
    const { rope, window, mixer } = layers[layer];
    const layout = await this.once(`${block.start} ${mixer} ${window} ${!!keptRows}`, async () => ({
      ...(mixer && delta
        ? this.recentRows(block, delta.taps)
        : { layout: backend.layOut(this.visibility(block, window, keptRows)) }),
      ...(keptRows && { keptRows: backend.upload(listOf(keptRows)) }),
    }));
    if (!rope) return layout;
    const own = positions.subarray(block.start, block.end);
    return {
      ...layout,
      ...(await this.once(`${block.start} ${rotations.keyOf(rope)}`, () => rotations.at(rope, own))),
    };
  }

  chains(block: Span, { valueHeads, valueSize }: DeltaSettings): Chains {
    const mostPlaces = (4 * this.backend.budget.pieceElements) / (valueHeads * valueSize);
    return cached(this.chainsByStart, block.start, () => chainsOf(this.visibility(block, null), mostPlaces));
  }

  free(): void {
    for (const buffers of this.uploaded.values()) this.backend.free(...Object.values(buffers));
    this.shared.free();
  }

  private visibility(block: Span, window: number | null, keptRows?: Int32Array): Visibility {
    const { parents, positions } = this.text;
    const queries = keptRows ?? Int32Array.from(range(block.end - block.start));
    const places = this.keepsAllState ? undefined : positions;
    return { parents, positions, block, queries, past: { count: this.pastCount(block), places }, window };
  }

  /** For each row, the places of the `count` rows that end with it. */
  private recentRows(block: Span, count: number): Buffers {
    const visibility = this.visibility(block, count);
    const places = new Int32Array(visibility.queries.length * count);
    const exist = new Float32Array(places.length);
    for (const row of visibility.queries) {
      let at = (row + 1) * count;
      eachKeyOf(visibility, row, (place) => {
        places[--at] = place;
        exist[at] = 1;
      });
    }
    return { recentRows: this.backend.upload(listOf(places)), recentExist: this.backend.upload(rowsOfWidth(exist, 1)) };
  }

  private async once(key: string, upload: () => Promise<Buffers>): Promise<Buffers> {
    const buffers = this.uploaded.get(key) ?? (await upload());
    this.uploaded.set(key, buffers);
    return buffers;
  }
}

// What stages leave for later ones, beside the residual stream: a buffer each, with a row for each row of text.
// One serves all models, since a sweep goes depth first, and a branch only writes what its own stages share.

export class SharedActivations {
  private readonly buffers = new Map<string, DeviceBuffer>();

  /** `rows` are those of the text that are being run. */
  constructor(
    private readonly rows: Span,
    private readonly backend: Backend,
  ) {}

  /** Zeros at first. */
  rowsOf({ name, width }: SharedActivation, { start, end }: Span = this.rows): DeviceBuffer {
    const { rows, backend } = this;
    const buffer = cached(this.buffers, name, () => backend.zeros([rows.end - rows.start, width]));
    return backend.view(buffer, { start: start - rows.start, end: end - rows.start });
  }

  /** Under the keys of `shared`, each after `prefix`. */
  named(shared: Record<string, SharedActivation>, block: Span, prefix = ""): Buffers {
    return Object.fromEntries(Object.entries(shared).map(([key, own]) => [prefix + key, this.rowsOf(own, block)]));
  }

  free(): void {
    this.backend.free(...this.buffers.values());
  }
}
