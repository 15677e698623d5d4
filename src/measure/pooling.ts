// A sentence's vector is a weighted mean of its tokens' vectors. Real models park a huge vector, an attention sink, on
// the first token and sometimes on a delimiter. It is nearly the same in every sentence, and drowns a plain mean.
import type { Backend, Buffers, DeviceBuffer, Span } from "../backend/backend.js";
import { type PackedText, rowsOf } from "../engine/packed-text.js";
import type { Graph, Program } from "../graph/graph.js";

export const POOLINGS = ["without-sinks", "mean", "last-token", "position-weighted"] as const;

export type Pooling = (typeof POOLINGS)[number];

/** A token is a sink where its norm is over this many times its sentence's median, the lower one for an even count. */
const SINK_RATIO = 5;

/** Before sinks are left out. */
const WEIGHTS: Record<Pooling, (position: number, length: number) => number> = {
  "without-sinks": () => 1,
  mean: () => 1,
  "last-token": (position, length) => Number(position === length - 1),
  "position-weighted": (position) => position + 1,
};

/** Pools the sequences of one chunk, in batches of about one length. */
export class Pooler {
  /** The sequences' indices, in the order of their vectors. */
  readonly order: number[];
  private readonly batches: { places: Span; inputs: Buffers }[] = [];

  constructor(
    text: PackedText,
    private readonly backend: Backend,
    batchRows: number,
  ) {
    const sequences = text.sequences
      .map(({ index, lastRow }) => ({ index, rows: rowsOf(text, lastRow) }))
      .sort((a, b) => b.rows.length - a.rows.length);
    this.order = sequences.map(({ index }) => index);
    for (let start = 0; start < sequences.length; ) {
      const longest = sequences[start].rows.length;
      const end = Math.min(sequences.length, start + Math.ceil(batchRows / longest));
      const batch = sequences.slice(start, end).map(({ rows }) => rows);
      this.batches.push({ places: { start, end }, inputs: this.upload(batch, longest) });
      start = end;
    }
  }

  /**
   * From `hidden`, [T, D], into a buffer [sequences, D] for each pooling. Adds to `sinkShares`, [1], each sequence's
   * share of its tokens' weighted norms that sinks hold under the first pooling.
   */
  async pool(hidden: DeviceBuffer, vectors: Map<Pooling, DeviceBuffer>, sinkShares: DeviceBuffer): Promise<void> {
    const poolings = [...vectors.keys()];
    const program: Program = { key: `pool ${poolings}`, build: (graph) => buildPooling(graph, poolings) };
    for (const { places, inputs } of this.batches) {
      const into = [...vectors].map(([pooling, all]) => [`pooled ${pooling}`, this.backend.view(all, places)]);
      await this.backend.run(
        program,
        { ...inputs, hidden, sinkShares },
        { ...Object.fromEntries(into), "new sinkShares": sinkShares },
      );
    }
  }

  free(): void {
    for (const { inputs } of this.batches) this.backend.free(...Object.values(inputs));
  }

  /** Padding repeats a sequence's first row, with no weight. */
  private upload(batch: Int32Array[], longest: number): Buffers {
    const table = <Values extends Float32Array | Int32Array>(
      values: Values,
      at: (rows: Int32Array, position: number) => number,
    ): Values => {
      for (let index = 0; index < values.length; index++)
        values[index] = at(batch[Math.floor(index / longest)], index % longest);
      return values;
    };
    const size = batch.length * longest;
    const weights = POOLINGS.map((pooling) => {
      const values = table(new Float32Array(size), ({ length }, position) =>
        position < length ? WEIGHTS[pooling](position, length) : 0,
      );
      return [`weights ${pooling}`, this.backend.upload({ values, shape: [batch.length, 1, longest] })];
    });
    const rows = table(new Int32Array(size), (own, position) => own[position] ?? own[0]);
    const middles = Int32Array.from(batch, ({ length }) => (length - 1) >> 1);
    return {
      ...Object.fromEntries(weights),
      rows: this.backend.upload({ values: rows, shape: [batch.length, longest] }),
      middles: this.backend.upload({ values: middles, shape: [batch.length, 1, 1] }),
    };
  }
}

/** N sequences of L rows. Values by token are [N, 1, L]. */
function buildPooling(graph: Graph, poolings: Pooling[]): void {
  const one = graph.scalar(1);
  const states = graph.gather(graph.input("hidden"), graph.input("rows", "int32")); // [N, L, D]
  const norms = graph.reshape(graph.apply("Sqrt", [graph.reduce("ReduceSumSquare", states, 2)]), [0, 1, -1]);
  const paddingLast = graph.add(norms, graph.scale(graph.subtract(one, graph.input("weights mean")), 1e30));
  const medians = graph.apply("GatherElements", [graph.apply("Sort", [paddingLast]), graph.input("middles", "int32")], {
    axis: 2,
  });
  const isSink = graph.exceeds(norms, graph.scale(medians, SINK_RATIO));
  const shares = poolings.map((pooling) => {
    const given = graph.input(`weights ${pooling}`);
    const weights = pooling === "without-sinks" ? graph.multiply(given, graph.subtract(one, isSink)) : given;
    return graph.divide(weights, graph.reduce("ReduceSum", weights, 2));
  });
  const pooled = graph.apply("MatMul", [graph.concat(shares, 1), states]); // [N, poolings, D]
  for (const [index, pooling] of poolings.entries()) {
    graph.output(`pooled ${pooling}`, graph.reshape(graph.slice(pooled, 1, index, index + 1), [0, -1]));
  }
  // A value that is not finite makes this NaN too, which is how the caller learns of it.
  const masses = graph.multiply(shares[0], norms);
  const total = graph.add(graph.reduce("ReduceSum", masses, 2), graph.scalar(1e-30));
  const own = graph.divide(graph.reduce("ReduceSum", graph.multiply(masses, isSink), 2), total);
  graph.output(
    "new sinkShares",
    graph.add(graph.input("sinkShares"), graph.reduce("ReduceSum", graph.reshape(own, [-1]), 0)),
  );
}
