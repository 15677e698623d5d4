// A chunk of text in blocks, which a stage runs one at a time, and what a mixer needs to know of each: its rows'
// rotations and who sees whom. Those are put on the device once, for all layers and variants.
import { type Backend, type Buffers, type Inputs, listOf, rowsOfWidth, type Span } from "../backend/backend.js";
import type { Program } from "../graph/graph.js";
import type { LayerSettings } from "../model/architecture.js";
import { type Rope, rotationTables } from "../model/rope.js";
import { range } from "../support/lists.js";
import type { Rows } from "./packed-text.js";

const ROTATION: Program = {
  key: "rotation",
  build(graph) {
    for (const name of ["cos", "sin"])
      graph.output(name, graph.gather(graph.input(`all ${name}`), graph.input("positions", "int32")));
  },
};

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
    if (!this.keys.has(rope)) this.keys.set(rope, JSON.stringify(rope));
    return this.keys.get(rope) as string;
  }

  /** `cos` and `sin`, both [1, T, pairs]. */
  at(rope: Rope, positions: Int32Array): Promise<Buffers> {
    let tables = this.tables.get(this.keyOf(rope));
    if (!tables) {
      const uploaded = Object.entries(rotationTables(rope, this.longest)).map(([name, values]) => [
        `all ${name}`,
        this.backend.upload(rowsOfWidth(values, rope.frequencies.length)),
      ]);
      tables = Object.fromEntries(uploaded) as Buffers;
      this.tables.set(this.keyOf(rope), tables);
    }
    return this.backend.run(ROTATION, { ...tables, positions: rowsOfWidth(positions, positions.length) });
  }

  free(): void {
    for (const tables of this.tables.values()) this.backend.free(...Object.values(tables));
  }
}

export class Blocks {
  private readonly uploaded = new Map<string, Buffers>();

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
    private readonly backend: Backend,
  ) {}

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
  async mixerInputs(block: Span, { rope, window }: LayerSettings, keptRows?: Int32Array): Promise<Inputs> {
    const { backend, rotations } = this;
    const { parents, positions } = this.text;
    const layout = await this.once(`${block.start} ${window} ${!!keptRows}`, async () => {
      const queries = keptRows ?? Int32Array.from(range(block.end - block.start));
      const places = this.keepsAllState ? Int32Array.from(range(block.start)) : positions;
      const past = { count: this.pastCount(block), places };
      return {
        layout: backend.layOut({ parents, positions, block, queries, past, window }),
        ...(keptRows && { keptRows: backend.upload(listOf(keptRows)) }),
      };
    });
    if (!rope) return layout;
    const own = positions.subarray(block.start, block.end);
    return {
      ...layout,
      ...(await this.once(`${block.start} ${rotations.keyOf(rope)}`, () => rotations.at(rope, own))),
    };
  }

  free(): void {
    for (const buffers of this.uploaded.values()) this.backend.free(...Object.values(buffers));
  }

  private async once(key: string, upload: () => Promise<Buffers>): Promise<Buffers> {
    const buffers = this.uploaded.get(key) ?? (await upload());
    this.uploaded.set(key, buffers);
    return buffers;
  }
}
