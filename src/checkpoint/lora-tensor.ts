// A weight plus a low-rank update, added as it is read. Sums are taken in float64 and in one order,
// so a value does not depend on which range it was read in.
import { digestOf } from "../support/digest.js";
import type { Tensor } from "./tensor.js";

/** `[count, rank]`, or `[rank, count]` when `rankFirst`. */
export interface Factor {
  tensor: Tensor;
  rankFirst: boolean;
}

/** Adds `scale * Σ_k rows[i, k] * columns[j, k]` to element `[i, j]`. */
export interface LowRankUpdate {
  rows: Factor;
  columns: Factor;
  rank: number;
  scale: number;
}

const MERGE_VERSION = 1;
const ROWS_PER_PASS = 1024;

export function loraTensor(base: Tensor, update: LowRankUpdate): Tensor {
  const { rows, columns, rank, scale } = update;
  const width = base.shape[1];
  return {
    shape: base.shape,
    dtype: "F32",
    file: rows.tensor.file,
    async read(target: Float32Array, firstElement = 0): Promise<void> {
      await base.read(target, firstElement);
      const right = await readFactor(columns, rank, 0, width, scale);
      const endRow = Math.ceil((firstElement + target.length) / width);
      for (let row = Math.floor(firstElement / width); row < endRow; row += ROWS_PER_PASS) {
        const left = await readFactor(rows, rank, row, Math.min(ROWS_PER_PASS, endRow - row), 1);
        addProduct(target, row * width - firstElement, left, right, rank);
      }
    },
    async digest(): Promise<string> {
      const parts = await Promise.all([base, rows.tensor, columns.tensor].map((tensor) => tensor.digest()));
      return digestOf(["lora", MERGE_VERSION, parts, rows.rankFirst, columns.rankFirst, scale]);
    },
  };
}

/** Returns `[count, rank]`, whichever way the factor is stored. */
async function readFactor(
  { tensor, rankFirst }: Factor,
  rank: number,
  first: number,
  count: number,
  scale: number,
): Promise<Float64Array> {
  const stored = new Float32Array(count * rank);
  if (!rankFirst) await tensor.read(stored, first * rank);
  else if (count === tensor.shape[1]) await tensor.read(stored);
  else {
    for (let k = 0; k < rank; k++) {
      await tensor.read(stored.subarray(k * count, (k + 1) * count), k * tensor.shape[1] + first);
    }
  }
  const [indexStep, rankStep] = rankFirst ? [1, count] : [rank, 1];
  const factor = new Float64Array(count * rank);
  for (let index = 0; index < count; index++) {
    for (let k = 0; k < rank; k++) factor[index * rank + k] = scale * stored[index * indexStep + k * rankStep];
  }
  return factor;
}

/** Adds `left · rightᵀ` from `target[start]` on. Its first and last rows may hang over the ends of `target`. */
function addProduct(target: Float32Array, start: number, left: Float64Array, right: Float64Array, rank: number): void {
  const [height, width] = [left.length / rank, right.length / rank];
  for (let row = 0; row < height; ) {
    const at = start + row * width;
    const isWholeBlock = at >= 0 && row + 4 <= height && at + 4 * width <= target.length;
    const blockedColumns = isWholeBlock ? width - (width % 2) : 0;
    if (isWholeBlock) addFourRows(target, at, left.subarray(row * rank), right, rank);
    for (const end = row + (isWholeBlock ? 4 : 1); row < end; row++) {
      const rowAt = start + row * width;
      const endColumn = Math.min(width, target.length - rowAt);
      for (let column = Math.max(blockedColumns, -rowAt); column < endColumn; column++) {
        let total = 0;
        for (let k = 0; k < rank; k++) total += left[row * rank + k] * right[column * rank + k];
        target[rowAt + column] += total;
      }
    }
  }
}

/** Four rows by two columns at a time: eight sums stay in registers, for six loads. Leaves an odd last column. */
function addFourRows(target: Float32Array, at: number, left: Float64Array, right: Float64Array, rank: number): void {
  const width = (right.length / rank) | 0;
  for (let column = 0; column + 1 < width; column += 2) {
    let a0 = 0;
    let a1 = 0;
    let b0 = 0;
    let b1 = 0;
    let c0 = 0;
    let c1 = 0;
    let d0 = 0;
    let d1 = 0;
    for (let k = 0, from = column * rank; k < rank; k++, from++) {
      const first = right[from];
      const second = right[from + rank];
      const a = left[k];
      const b = left[k + rank];
      const c = left[k + 2 * rank];
      const d = left[k + 3 * rank];
      a0 += a * first;
      a1 += a * second;
      b0 += b * first;
      b1 += b * second;
      c0 += c * first;
      c1 += c * second;
      d0 += d * first;
      d1 += d * second;
    }
    const to = at + column;
    target[to] += a0;
    target[to + 1] += a1;
    target[to + width] += b0;
    target[to + width + 1] += b1;
    target[to + 2 * width] += c0;
    target[to + 2 * width + 1] += c1;
    target[to + 3 * width] += d0;
    target[to + 3 * width + 1] += d1;
  }
}
