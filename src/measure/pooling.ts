import { type PackedText, rowsOf } from "../model/packed-text.js";

export const POOLINGS = ["mean", "last-token", "position-weighted"] as const;

export type Pooling = (typeof POOLINGS)[number];

/** One vector for each sequence of the chunk: [T, D] -> [sequences, D]. */
export function pool(text: PackedText, hidden: Float32Array, pooling: Pooling): Float32Array {
  const width = hidden.length / text.tokens.length;
  const pooled = new Float32Array(text.sequences.length * width);
  const total = new Float64Array(width);
  for (const [sequence, { lastRow }] of text.sequences.entries()) {
    const rows = rowsOf(text, lastRow, pooling === "last-token" ? 1 : undefined);
    total.fill(0);
    for (const [position, row] of rows.entries()) {
      const weight = pooling === "position-weighted" ? (2 * (position + 1)) / (rows.length + 1) : 1;
      addScaled(total, hidden.subarray(row * width, (row + 1) * width), weight / rows.length);
    }
    pooled.set(total, sequence * width);
  }
  return pooled;
}

function addScaled(total: Float64Array, values: Float32Array, weight: number): void {
  for (let index = 0; index < total.length; index++) total[index] += weight * values[index];
}
