// Given a vector for each sentence of two languages, which sentences find their translation? The matrix of cosines
// stays on the device, and only each sentence's best partners are read.
import {
  awaitedLater,
  type Backend,
  type Buffers,
  collect,
  type DeviceBuffer,
  type Inputs,
  spansOf,
} from "../backend/backend.js";
import type { Graph, Program, Value } from "../graph/graph.js";
import { range } from "../support/lists.js";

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
    graph.output(
      "featureShare",
      graph.divide(graph.reduce("ReduceMax", variance, 1), graph.reduce("ReduceSum", variance, 1)),
    );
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
  const typical = graph.add(
    graph.scale(graph.add(rowMeans, graph.reshape(columnMeans, [1, -1])), 0.5),
    graph.scalar(1e-6),
  );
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
        const inputs: Inputs = { first, second: units[1 - side], own, others: near[1 - side] };
        await backend.run(program, inputs, { result });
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
