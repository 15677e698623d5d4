// The arithmetic of retrieval, on the device: pooling each sentence's tokens, and matching the sentences.
import type { Backend, Buffers, DeviceBuffer, Span } from "../backend/backend.js";
import { awaitedLater, collect, spansOf } from "../backend/backend.js";
import { type PackedText, sequenceRows } from "../engine/prompt-tree.js";
import type { Graph, Program, Value } from "../graph/graph.js";
import { range } from "../support/lists.js";

// A sentence's vector is a weighted mean of its tokens' vectors. Real models park a huge vector, an attention sink, on
// the first token and sometimes on a delimiter. It is nearly the same in every sentence, and drowns a plain mean.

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
      .map(({ index, lastRow }) => ({ index, rows: sequenceRows(text, lastRow) }))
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
      const sums = { ...Object.fromEntries(into), "new sinkShares": sinkShares };
      await this.backend.run(program, { ...inputs, hidden, sinkShares }, sums);
    }
  }

  free(): void {
    for (const { inputs } of this.batches) this.backend.free(...Object.values(inputs));
  }

  /** Padding repeats a sequence's first row, with no weight. */
  private upload(batch: Int32Array[], longest: number): Buffers {
    const cells = range(batch.length * longest).map((at) => [batch[Math.floor(at / longest)], at % longest] as const);
    const weights = POOLINGS.map((pooling) => {
      const values = Float32Array.from(cells, ([{ length }, at]) => (at < length ? WEIGHTS[pooling](at, length) : 0));
      return [`weights ${pooling}`, this.backend.upload({ values, shape: [batch.length, 1, longest] })];
    });
    const rows = Int32Array.from(cells, ([own, at]) => own[at] ?? own[0]);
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
  const added = graph.reduce("ReduceSum", graph.reshape(own, [-1]), 0);
  graph.output("new sinkShares", graph.add(graph.input("sinkShares"), added));
}

// Given a vector for each sentence of two languages, which sentences find their translation? The matrix of cosines
// stays on the device, and only each sentence's best partners are read.

export const SCORES = ["margin", "cosine", "mexa"] as const;
export const DIRECTIONS = ["forward", "backward", "both"] as const;

const NEIGHBOURS = 4;

/** A margin's denominator is a mean of cosines. Below this, the ratio's size and sign mean nothing. */
const UNSTABLE_BELOW = 0.01;

/** A larger matrix of cosines is made in strips of about this many entries, so that it does not bound the sentences. */
const STRIP_ENTRIES = 2 ** 22;

/** Each sentence's best partner by cosine and by margin, whether the first is alone, and its neighbours' mean cosine. */
const COLUMNS = 4;

/** By sentence: 1 where its translation was the best match. */
export interface Matches {
  margin: { forward: number[]; backward: number[] };
  cosine: { forward: number[]; backward: number[] };
  /** The pair strictly wins its row and its column. */
  mexa: number[];
  unstable: boolean;
  /** Of the variance between a language's sentences: the most that one feature holds. */
  largestFeatureShare: number;
}

export interface Sentences {
  /** [rows, D] */
  vectors: DeviceBuffer;
  /** Both [pairs]: the rows of each language's sentences, in the order of the pairs. */
  firstRows: DeviceBuffer;
  secondRows: DeviceBuffer;
  pairs: number;
}

const SIDES = ["first", "second"];

/** Gives each language's vectors with length 1, after taking away its mean if `centred`. */
function unitsProgram(centred: boolean): Program {
  const build = (graph: Graph): void => {
    const variances = SIDES.map((side) => {
      const own = graph.gather(graph.input("vectors"), graph.input(`${side}Rows`, "int32"));
      const apart = graph.subtract(own, graph.reduce("ReduceMean", own, 0));
      const rows = centred ? apart : own;
      const lengths = graph.apply("Sqrt", [graph.add(graph.reduce("ReduceSumSquare", rows, 1), graph.scalar(1e-24))]);
      graph.output(side, graph.divide(rows, lengths));
      return graph.reduce("ReduceSumSquare", apart, 0);
    });
    const variance = graph.add(variances[0], variances[1]);
    const largest = graph.reduce("ReduceMax", variance, 1);
    graph.output("featureShare", graph.divide(largest, graph.reduce("ReduceSum", variance, 1)));
  };
  return { key: `unit vectors ${centred}`, build };
}

function cosinesIn(graph: Graph): Value {
  return graph.apply("MatMul", [graph.input("first"), graph.transpose(graph.input("second"), [1, 0])]);
}

/** [rows, count], highest first. */
function nearest(graph: Graph, cosines: Value, count: number): Value {
  return graph.applyMany("TopK", [cosines, graph.integers([count])], 2)[0];
}

/** [rows, COLUMNS]. `own` and `others` are the rows' and the columns' nearest. Ties go to the first. */
function winners(graph: Graph, cosines: Value, own: Value, others: Value, count: number): Value {
  const [rowMeans, columnMeans] = [own, others].map((values) => graph.reduce("ReduceMean", values, 1));
  const means = graph.scale(graph.add(rowMeans, graph.reshape(columnMeans, [1, -1])), 0.5);
  const typical = graph.add(means, graph.scalar(1e-6));
  const bests = [cosines, graph.divide(cosines, typical)].map((scores) =>
    graph.toFloat(graph.apply("ArgMax", [scores], { axis: 1 })),
  );
  const best = graph.slice(own, 1, 0, 1);
  const isAlone = graph.exceeds(best, count > 1 ? graph.slice(own, 1, 1, 2) : graph.scalar(-2));
  return graph.concat([...bests, isAlone, rowMeans], 1);
}

function wholeProgram(count: number): Program {
  const build = (graph: Graph): void => {
    const cosines = cosinesIn(graph);
    const both = [cosines, graph.transpose(cosines, [1, 0])];
    const near = both.map((own) => nearest(graph, own, count));
    for (const [at, side] of SIDES.entries())
      graph.output(side.toUpperCase(), winners(graph, both[at], near[at], near[1 - at], count));
  };
  return { key: `matches ${count}`, build };
}

const NEAREST_IN_STRIP: Program = {
  key: "nearest in a strip",
  build: (graph) => graph.output("result", nearest(graph, cosinesIn(graph), NEIGHBOURS)),
};

const WINNERS_IN_STRIP: Program = {
  key: "winners in a strip",
  build: (graph) =>
    graph.output("result", winners(graph, cosinesIn(graph), graph.input("own"), graph.input("others"), NEIGHBOURS)),
};

/** As `wholeProgram`, at four times its products. */
async function matchInStrips(units: DeviceBuffer[], pairs: number, backend: Backend): Promise<Buffers> {
  const near = SIDES.map(() => backend.zeros([pairs, NEIGHBOURS]));
  const found = SIDES.map(() => backend.zeros([pairs, COLUMNS]));
  for (const [program, results] of [
    [NEAREST_IN_STRIP, near],
    [WINNERS_IN_STRIP, found],
  ] as const) {
    for (const side of [0, 1]) {
      for (const strip of spansOf(pairs, Math.ceil(STRIP_ENTRIES / pairs))) {
        const [first, own, result] = [units, near, results].map((both) => backend.view(both[side], strip));
        await backend.run(program, { first, second: units[1 - side], own, others: near[1 - side] }, { result });
      }
    }
  }
  backend.free(...near);
  return { FIRST: found[0], SECOND: found[1] };
}

/** Sets the work going. The matches arrive later. */
export async function matchSentences(
  { pairs, ...sentences }: Sentences,
  centred: boolean,
  backend: Backend,
): Promise<{ matches: Promise<Matches> }> {
  const { first, second, featureShare } = await backend.run(unitsProgram(centred), sentences);
  const found =
    pairs ** 2 <= STRIP_ENTRIES
      ? await backend.run(wholeProgram(Math.min(NEIGHBOURS, pairs)), { first, second })
      : await matchInStrips([first, second], pairs, backend);
  backend.free(first, second);
  const matches = collect(backend, { ...found, featureShare }).then((tables): Matches => {
    const column = (table: Float32Array, at: number): number[] => range(pairs).map((row) => table[row * COLUMNS + at]);
    const [forward, backward] = [tables.FIRST, tables.SECOND].map((table) => {
      const [cosine, margin] = [0, 1].map((at) => column(table, at).map((partner, own) => Number(partner === own)));
      const mexa = column(table, 2).map((isAlone, own) => isAlone * cosine[own]);
      return { cosine, margin, mexa, lowestMean: column(table, 3).reduce((least, value) => Math.min(least, value)) };
    });
    return {
      margin: { forward: forward.margin, backward: backward.margin },
      cosine: { forward: forward.cosine, backward: backward.cosine },
      mexa: forward.mexa.map((hit, own) => hit * backward.mexa[own]),
      unstable: (forward.lowestMean + backward.lowestMean) / 2 < UNSTABLE_BELOW,
      largestFeatureShare: tables.featureShare[0] || 0,
    };
  });
  return { matches: awaitedLater(matches) };
}
