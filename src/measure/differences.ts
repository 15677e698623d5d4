// Sums over the differences of two tensors, in float32 whatever the run's precision. The next piece is read while the
// last is summed.
import { awaitedLater, type Backend, collect, type DeviceBuffer, type Dtype, spansOf } from "../backend/backend.js";
import type { Tensor } from "../checkpoint/tensor.js";
import type { Graph, Program, Value } from "../graph/graph.js";
import type { RowRun } from "../model/vocabulary.js";
import { product, sum } from "../support/lists.js";

const TOTALS = ["absolute", "squares", "baseSquares", "rounding"] as const;

/** Gives `TOTALS`. Rows are summed first, then their sums, so that float32 never adds many values in a run. */
function pieceTotals(roundsTo: Dtype | undefined): Program {
  const build = (graph: Graph): void => {
    const before = graph.toFloat(graph.input("before"));
    const change = graph.subtract(graph.input("after"), before);
    const absolute = (values: Value): Value => graph.reduce("ReduceSum", graph.apply("Abs", [values]), -1);
    const byRow = [
      absolute(change),
      graph.reduce("ReduceSumSquare", change, -1),
      graph.reduce("ReduceSumSquare", before, -1),
      ...(roundsTo ? [absolute(graph.subtract(graph.apply("RoundTo", [before], { type: roundsTo }), before))] : []),
    ];
    graph.output("totals", graph.reduce("ReduceSum", graph.concat(byRow.map((own) => graph.reshape(own, [1, -1]))), 1));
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

  add(other: Sums): this {
    for (const key of ["count", ...TOTALS] as const) this[key] += other[key];
    return this;
  }

  get meanAbs(): number {
    return this.count === 0 ? 0 : this.absolute / this.count;
  }

  get relative(): number | null {
    if (this.baseSquares > 0) return Math.sqrt(this.squares / this.baseSquares);
    return this.squares === 0 ? 0 : null;
  }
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
    results.push(collect(backend, await backend.run(pieceTotals(roundsTo), { before, after })));
    backend.free(before, after);
  }
  const sums = new Sums();
  sums.count = width * sum(runs.map(({ count }) => count));
  for (const { totals } of await Promise.all(results)) {
    for (const [index, total] of totals.entries()) sums[TOTALS[index]] += total;
  }
  return sums;
}
