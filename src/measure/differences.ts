// Sums over the differences of two tensors, which stream through small buffers. The next piece is read while the last
// is summed.
import { BYTES_PER_ELEMENT, roundTo } from "../checkpoint/dtypes.js";
import type { Dtype, Tensor } from "../checkpoint/tensor.js";
import type { Graph } from "../runtime/graph.js";
import type { Feed, Program, Runtime } from "../runtime/runtime.js";
import { range } from "../support/lists.js";

const PIECE_ELEMENTS = 2 ** 19;

/** Only so many values are summed in float32; their totals are added in float64. */
const ROW_ELEMENTS = 1024;

const SIDES = ["before", "after"];

/** The graph widens half-precision values several times as fast as a loop here would. */
function rowSums(types: [before: Dtype, after: Dtype]): Program {
  return {
    key: `differences ${types}`,
    build(graph: Graph): void {
      const [before, after] = types.map((type, side) =>
        type === "F32" ? graph.input(SIDES[side]) : graph.widen(graph.input(SIDES[side], "uint16"), type),
      );
      const change = graph.apply("Sub", [after, before]);
      const lastAxis = graph.integers([1]);
      graph.output("absolute", graph.apply("ReduceSum", [graph.apply("Abs", [change]), lastAxis]));
      graph.output("squares", graph.apply("ReduceSum", [graph.multiply(change, change), lastAxis]));
      graph.output("baseSquares", graph.apply("ReduceSum", [graph.multiply(before, before), lastAxis]));
    },
  };
}

export class Sums {
  count = 0;
  absolute = 0;
  squares = 0;
  baseSquares = 0;

  get meanAbs(): number {
    return this.count === 0 ? 0 : this.absolute / this.count;
  }

  get relative(): number | null {
    if (this.baseSquares > 0) return Math.sqrt(this.squares / this.baseSquares);
    return this.squares === 0 ? 0 : null;
  }
}

/** `count` elements of one tensor from `baseFirst` on, paired with as many of the other from `first` on. */
export interface Stretch {
  baseFirst: number;
  first: number;
  count: number;
}

/** Values of one type, at the start of a buffer that has room for a whole piece. */
interface Piece {
  type: Dtype;
  buffer: Float32Array;
}

async function readPiece(
  tensor: Tensor,
  buffer: Float32Array,
  first: number,
  count: number,
  asFloats: boolean,
): Promise<Piece> {
  if (asFloats || !tensor.readStored) {
    await tensor.read(buffer.subarray(0, count), first);
    return { type: "F32", buffer };
  }
  await tensor.readStored(new Uint8Array(buffer.buffer, 0, count * BYTES_PER_ELEMENT[tensor.dtype]), first);
  return { type: tensor.dtype, buffer };
}

export class Comparer {
  /** Two pairs: one is read into while the other is summed. */
  private readonly buffers = range(2).map(() => SIDES.map(() => new Float32Array(PIECE_ELEMENTS)));

  constructor(private readonly runtime: Runtime) {}

  /** With `rounding`, also adds to its sums what storing `original` in its type would change. */
  async compare(
    original: Tensor,
    changed: Tensor,
    stretches: readonly Stretch[],
    rounding?: { dtype: Dtype; sums: Sums },
  ): Promise<Sums> {
    const pieces = stretches.flatMap(({ baseFirst, first, count }) =>
      range(Math.ceil(count / PIECE_ELEMENTS)).map((index): Stretch => {
        const done = index * PIECE_ELEMENTS;
        return { baseFirst: baseFirst + done, first: first + done, count: Math.min(PIECE_ELEMENTS, count - done) };
      }),
    );
    const read = async (index: number): Promise<Piece[]> => {
      if (index >= pieces.length) return [];
      const { baseFirst, first, count } = pieces[index];
      const [before, after] = this.buffers[index % 2];
      return Promise.all([
        readPiece(original, before, baseFirst, count, !!rounding),
        readPiece(changed, after, first, count, !!rounding),
      ]);
    };
    const sums = new Sums();
    const addPiece = async ([before, after]: Piece[], count: number): Promise<void> => {
      await this.add(sums, before, after, count);
      if (!rounding) return;
      after.buffer.set(before.buffer.subarray(0, count));
      roundTo(after.buffer.subarray(0, count), rounding.dtype);
      await this.add(rounding.sums, before, after, count);
    };
    let pair = await read(0);
    for (const [index, { count }] of pieces.entries())
      [pair] = await Promise.all([read(index + 1), addPiece(pair, count)]);
    return sums;
  }

  private async add(sums: Sums, before: Piece, after: Piece, count: number): Promise<void> {
    const rows = Math.ceil(count / ROW_ELEMENTS);
    const feedOf = ({ type, buffer }: Piece): Feed => {
      const values = type === "F32" ? buffer : new Uint16Array(buffer.buffer);
      return { values: values.subarray(0, rows * ROW_ELEMENTS).fill(0, count), shape: [rows, ROW_ELEMENTS] };
    };
    const feeds = { before: feedOf(before), after: feedOf(after) };
    const totals = await this.runtime.run(rowSums([before.type, after.type]), feeds);
    sums.count += count;
    for (const name of ["absolute", "squares", "baseSquares"] as const) {
      sums[name] += totals[name].reduce((total, value) => total + value, 0);
    }
  }
}
