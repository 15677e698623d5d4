// Given a vector for each sentence of two languages, which sentences find their translation?
import { rowsFeed } from "../model/layer-runner.js";
import type { Graph } from "../runtime/graph.js";
import type { Runtime } from "../runtime/runtime.js";
import { range } from "../support/lists.js";

export const SCORES = ["margin", "cosine", "mexa"] as const;
export const DIRECTIONS = ["forward", "backward", "both"] as const;

const NEIGHBOURS = 4;

/** A margin's denominator is a mean of cosines. Below this, the ratio's size and sign mean nothing. */
const UNSTABLE_BELOW = 0.01;

/** The cosine matrix is made in strips of about this many entries, so that its size does not bound the sentences. */
const STRIP_ENTRIES = 2 ** 21;

/** By sentence: 1 where its translation was the best match. */
export interface Matches {
  margin: { forward: number[]; backward: number[] };
  cosine: { forward: number[]; backward: number[] };
  /** The pair strictly wins its row and its column. */
  mexa: number[];
  unstable: boolean;
}

/** [sentences, D] -> the same with length 1, after taking away the language's mean if `centred`. */
export function unitVectors(vectors: Float32Array, width: number, centred: boolean): Float32Array {
  const count = vectors.length / width;
  const centre = new Float64Array(width);
  if (centred) for (let index = 0; index < vectors.length; index++) centre[index % width] += vectors[index] / count;
  const units = new Float32Array(vectors.length);
  for (let start = 0; start < vectors.length; start += width) {
    let squares = 0;
    for (let column = 0; column < width; column++) squares += (vectors[start + column] - centre[column]) ** 2;
    const scale = 1 / Math.max(Math.sqrt(squares), 1e-12);
    for (let column = 0; column < width; column++) {
      units[start + column] = (vectors[start + column] - centre[column]) * scale;
    }
  }
  return units;
}

/** The highest few values that each row, or each column, has been offered, in descending order. */
class Neighbours {
  private readonly highest: Float32Array;
  private readonly size: number;

  constructor(count: number) {
    this.size = Math.min(NEIGHBOURS, count);
    this.highest = new Float32Array(count * this.size).fill(-Infinity);
  }

  offer(line: number, value: number): void {
    const first = line * this.size;
    let place = first + this.size - 1;
    if (value <= this.highest[place]) return;
    for (; place > first && this.highest[place - 1] < value; place--) this.highest[place] = this.highest[place - 1];
    this.highest[place] = value;
  }

  means(): Float64Array {
    const means = new Float64Array(this.highest.length / this.size);
    for (const [index, value] of this.highest.entries()) means[Math.floor(index / this.size)] += value / this.size;
    return means;
  }

  /** Whether the line's best value is its alone. */
  hasSoleBest(line: number): boolean {
    return this.size === 1 || this.highest[line * this.size] > this.highest[line * this.size + 1];
  }
}

/** The best partner of each row and of each column; ties go to the first. */
class Winners {
  private readonly ofRow: Int32Array;
  private readonly ofColumn: Int32Array;
  private readonly columnBest: Float64Array;

  constructor(count: number) {
    this.ofRow = new Int32Array(count);
    this.ofColumn = new Int32Array(count);
    this.columnBest = new Float64Array(count).fill(-Infinity);
  }

  offerRow(row: number, scores: Float32Array): void {
    let best = -Infinity;
    for (let column = 0; column < scores.length; column++) {
      const score = scores[column];
      if (score > best) {
        best = score;
        this.ofRow[row] = column;
      }
      if (score > this.columnBest[column]) {
        this.columnBest[column] = score;
        this.ofColumn[column] = row;
      }
    }
  }

  hits(): { forward: number[]; backward: number[] } {
    const found = (partners: Int32Array): number[] => Array.from(partners, (partner, own) => Number(partner === own));
    return { forward: found(this.ofRow), backward: found(this.ofColumn) };
  }
}

const COSINES = {
  key: "cosines",
  build: (graph: Graph): void => graph.output("cosines", graph.linear(graph.input("first"), graph.input("second"))),
};

/** Both are unit vectors, [sentences, D], and row n of one translates row n of the other. */
export async function matchSentences(
  first: Float32Array,
  second: Float32Array,
  width: number,
  runtime: Runtime,
): Promise<Matches> {
  const count = first.length / width;
  const stripRows = Math.ceil(STRIP_ENTRIES / count);
  let strip: { start: number; cosines: Float32Array } | undefined;
  const eachRow = async (visit: (row: number, cosines: Float32Array) => void): Promise<void> => {
    for (let row = 0; row < count; row++) {
      const start = row - (row % stripRows);
      if (strip?.start !== start) {
        const rows = rowsFeed(first.subarray(start * width, (start + stripRows) * width), width);
        const { cosines } = await runtime.run(COSINES, { first: rows, second: rowsFeed(second, width) });
        strip = { start, cosines };
      }
      visit(row, strip.cosines.subarray((row - start) * count, (row - start + 1) * count));
    }
  };

  const [rows, columns] = [new Neighbours(count), new Neighbours(count)];
  const [byCosine, byMargin] = [new Winners(count), new Winners(count)];
  await eachRow((row, cosines) => {
    for (let column = 0; column < count; column++) {
      rows.offer(row, cosines[column]);
      columns.offer(column, cosines[column]);
    }
    byCosine.offerRow(row, cosines);
  });

  const [rowMeans, columnMeans] = [rows.means(), columns.means()];
  const margins = new Float32Array(count);
  await eachRow((row, cosines) => {
    for (let column = 0; column < count; column++) {
      margins[column] = cosines[column] / ((rowMeans[row] + columnMeans[column]) / 2 + 1e-6);
    }
    byMargin.offerRow(row, margins);
  });

  const cosine = byCosine.hits();
  const lowest = (means: Float64Array): number => means.reduce((least, value) => Math.min(least, value));
  return {
    margin: byMargin.hits(),
    cosine,
    mexa: range(count).map(
      (own) => cosine.forward[own] * cosine.backward[own] * Number(rows.hasSoleBest(own) && columns.hasSoleBest(own)),
    ),
    unstable: (lowest(rowMeans) + lowest(columnMeans)) / 2 < UNSTABLE_BELOW,
  };
}
