// Sums over the differences of two tensors, which stream through small buffers. The next piece is read while the last
// is summed.
import { roundTo } from "../checkpoint/dtypes.js";
import type { Dtype, Tensor } from "../checkpoint/tensor.js";
import { rowsFeed } from "../model/layer-runner.js";
import type { Graph } from "../runtime/graph.js";
import type { Runtime } from "../runtime/runtime.js";
import { range } from "../support/lists.js";

const PIECE_ELEMENTS = 2 ** 19;

/** Only so many values are summed in float32; their totals are added in float64. */
const ROW_ELEMENTS = 1024;

const ROW_SUMS = {
  key: "differences",
  build(graph: Graph): void {
    const before = graph.input("before");
    const change = graph.apply("Sub", [graph.input("after"), before]);
    const lastAxis = graph.integers([1]);
    graph.output("absolute", graph.apply("ReduceSum", [graph.apply("Abs", [change]), lastAxis]));
    graph.output("squares", graph.apply("ReduceSum", [graph.multiply(change, change), lastAxis]));
    graph.output("baseSquares", graph.apply("ReduceSum", [graph.multiply(before, before), lastAxis]));
  },
};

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

type Pair = [before: Float32Array, after: Float32Array];

export class Comparer {
  private readonly buffers = range(2).map(
    (): Pair => [new Float32Array(PIECE_ELEMENTS), new Float32Array(PIECE_ELEMENTS)],
  );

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
    const read = async (index: number): Promise<void> => {
      if (index >= pieces.length) return;
      const { baseFirst, first, count } = pieces[index];
      const [before, after] = this.buffers[index % 2].map((buffer) => buffer.subarray(0, count));
      await Promise.all([original.read(before, baseFirst), changed.read(after, first)]);
    };
    const sums = new Sums();
    const addPiece = async (index: number): Promise<void> => {
      const [before, after] = this.buffers[index % 2];
      const { count } = pieces[index];
      await this.add(sums, before, after, count);
      if (!rounding) return;
      after.set(before.subarray(0, count));
      roundTo(after.subarray(0, count), rounding.dtype);
      await this.add(rounding.sums, before, after, count);
    };
    await read(0);
    for (const index of pieces.keys()) await Promise.all([read(index + 1), addPiece(index)]);
    return sums;
  }

  private async add(sums: Sums, before: Float32Array, after: Float32Array, count: number): Promise<void> {
    const padded = Math.ceil(count / ROW_ELEMENTS) * ROW_ELEMENTS;
    const [was, is] = [before, after].map((values) =>
      rowsFeed(values.fill(0, count, padded).subarray(0, padded), ROW_ELEMENTS),
    );
    const totals = await this.runtime.run(ROW_SUMS, { before: was, after: is });
    sums.count += count;
    for (const name of ["absolute", "squares", "baseSquares"] as const) {
      sums[name] += totals[name].reduce((total, value) => total + value, 0);
    }
  }
}
