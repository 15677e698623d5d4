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
    const weightAt = (position: number): number => {
      if (position >= rows.length) return 0;
      return (pooling === "position-weighted" ? (2 * (position + 1)) / (rows.length + 1) : 1) / rows.length;
    };
    // Two rows at a time, which halves the loads and stores of the total.
    for (let position = 0; position < rows.length; position += 2) {
      const [first, second] = [rows[position] * width, (rows[position + 1] ?? rows[position]) * width];
      const [firstWeight, secondWeight] = [weightAt(position), weightAt(position + 1)];
      for (let column = 0; column < width; column++) {
        total[column] += firstWeight * hidden[first + column] + secondWeight * hidden[second + column];
      }
    }
    pooled.set(total, sequence * width);
  }
  return pooled;
}
