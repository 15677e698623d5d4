// Sums over the differences of two tensors, in float32 whatever the run's precision. The next piece is read while the
// last is summed.
import { awaitedLater, type Backend, collect, type DeviceBuffer, type Dtype, spansOf } from "../backend/backend.js";
import type { Tensor } from "../checkpoint/tensor.js";
import type { Graph, Program } from "../graph/graph.js";
import { product, sum } from "../support/lists.js";

/** Only a row is summed in float32; the rows' totals are added in float64. */
function rowSums(roundsTo: Dtype | undefined): Program {
  const build = (graph: Graph): void => {
    const before = graph.toFloat(graph.input("before"));
    const change = graph.subtract(graph.input("after"), before);
    graph.output("absolute", graph.reduce("ReduceSum", graph.apply("Abs", [change]), -1));
    graph.output("squares", graph.reduce("ReduceSumSquare", change, -1));
    graph.output("baseSquares", graph.reduce("ReduceSumSquare", before, -1));
    if (!roundsTo) return;
    const error = graph.subtract(graph.apply("RoundTo", [before], { type: roundsTo }), before);
    graph.output("rounding", graph.reduce("ReduceSum", graph.apply("Abs", [error]), -1));
  };
  return { key: `differences ${roundsTo}`, build };
}

export class Sums {
  count = 0;
  absolute = 0;
  squares = 0;
  baseSquares = 0;
  /** Of the absolute changes that rounding the base alone would make. */
  rounding = 0;

  get meanAbs(): number {
    return this.count === 0 ? 0 : this.absolute / this.count;
  }

  get relative(): number | null {
    if (this.baseSquares > 0) return Math.sqrt(this.squares / this.baseSquares);
    return this.squares === 0 ? 0 : null;
  }
}

/** Consecutive rows of the base that pair with consecutive rows of the model. */
export interface RowRun {
  baseRow: number;
  row: number;
  count: number;
}

export async function compareTensors(
  original: Tensor,
  changed: Tensor,
  runs: readonly RowRun[],
  { backend, roundsTo }: { backend: Backend; roundsTo?: Dtype },
): Promise<Sums> {
  const width = product(original.shape.slice(1));
  const pieces = runs.flatMap(({ baseRow, row, count }) =>
    spansOf(count, Math.ceil((2 * backend.budget.pieceElements) / width)).map(({ start, end }) =>
      [baseRow, row].map((first) => ({ start: first + start, end: first + end })),
    ),
  );
  const load = (index: number): Promise<DeviceBuffer[]> =>
    awaitedLater(
      Promise.all((pieces[index] ?? []).map((rows, side) => backend.load([original, changed][side], { rows }))),
    );
  const results: Promise<Record<string, Float32Array>>[] = [];
  for (let index = 0, next = load(0); index < pieces.length; index++) {
    const [before, after] = await next;
    next = load(index + 1);
    results.push(collect(backend, await backend.run(rowSums(roundsTo), { before, after })));
    backend.free(before, after);
  }
  const sums = new Sums();
  sums.count = width * sum(runs.map(({ count }) => count));
  for (const totals of await Promise.all(results)) {
    for (const name of ["absolute", "squares", "baseSquares", "rounding"] as const)
      sums[name] += sum(totals[name] ?? []);
  }
  return sums;
}
