// A sentence's vector is a weighted mean of its tokens' vectors. Real models park a huge vector, an attention sink, on
// the first token and sometimes on a delimiter. It is nearly the same in every sentence, and drowns a plain mean.
import { type PackedText, rowsOf } from "../model/packed-text.js";
import { sum } from "../support/lists.js";

export const POOLINGS = ["without-sinks", "mean", "last-token", "position-weighted"] as const;

export type Pooling = (typeof POOLINGS)[number];

/** A token is a sink where its norm is over this many times its sentence's median. */
const SINK_RATIO = 5;

export interface Pooled {
  /** [sequences, D] */
  vectors: Float32Array;
  /** Summed over the sequences: the share of the tokens' weighted norms that sinks hold. */
  sinkShares: number;
}

function weightOf(pooling: Pooling, position: number, isSink: boolean[]): number {
  if (pooling === "without-sinks") return Number(!isSink[position]);
  if (pooling === "last-token") return Number(position === isSink.length - 1);
  return pooling === "position-weighted" ? position + 1 : 1;
}

/** `hidden` is [T, D]. Gives one result for each of `poolings`. */
export function pool(text: PackedText, hidden: Float32Array, poolings: readonly Pooling[]): Pooled[] {
  const width = hidden.length / text.tokens.length;
  const norms = Float64Array.from(text.tokens, (_, row) => {
    let squares = 0;
    for (let at = row * width; at < (row + 1) * width; at++) squares += hidden[at] * hidden[at];
    return Math.sqrt(squares);
  });
  const results = poolings.map(() => ({ vectors: new Float32Array(text.sequences.length * width), sinkShares: 0 }));
  const total = new Float64Array(width);
  for (const [sequence, { lastRow }] of text.sequences.entries()) {
    const rows = rowsOf(text, lastRow);
    const own = Array.from(rows, (row) => norms[row]);
    const median = Float64Array.from(own).sort()[(rows.length - 1) >> 1];
    const isSink = own.map((norm) => norm > SINK_RATIO * median);
    for (const [index, pooling] of poolings.entries()) {
      const weights = own.map((_, position) => weightOf(pooling, position, isSink));
      const scale = 1 / sum(weights);
      total.fill(0);
      for (const [position, weight] of weights.entries()) {
        if (weight === 0) continue;
        const start = rows[position] * width;
        for (let column = 0; column < width; column++) total[column] += scale * weight * hidden[start + column];
      }
      const masses = weights.map((weight, position) => weight * own[position]);
      results[index].vectors.set(total, sequence * width);
      results[index].sinkShares += sum(masses.filter((_, position) => isSink[position])) / sum(masses) || 0;
    }
  }
  return results;
}
