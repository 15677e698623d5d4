// Causal attention over whole windows, from operators that have gradient rules. Queries go in tiles, each against only
// the keys that it can see, which skips the masked half and keeps the scores small.
import type { Architecture } from "../../model/architecture.js";
import { softcapped } from "../../model/decoder.js";
import type { Graph, Value } from "../../runtime/graph.js";
import type { Feed } from "../../runtime/runtime.js";
import { range } from "../../support/lists.js";

export interface Tiling {
  /** S, the rows of one window. */
  length: number;
  /** Query positions in a tile. */
  tile: number;
  /** A row sees this many positions, its own included. */
  reach: number;
}

/**
 * [tile·R, S + tile], for R query heads to a key-value head. Column S stands for a tile's first position, so every
 * tile's mask is a slice of this one.
 */
export function attentionMask({ heads, keyValueHeads }: Architecture, { length, tile, reach }: Tiling): Feed {
  const group = heads / keyValueHeads;
  const width = length + tile;
  const values = new Float32Array(tile * group * width).fill(-Infinity);
  for (let row = 0; row < tile * group; row++) {
    const end = row * width + length + Math.floor(row / group) + 1;
    values.fill(0, end - reach, end);
  }
  return { values, shape: [tile * group, width] };
}

/** Queries [B·S, H·d], already scaled, and keys and values [B·S, G·d] -> [B·S, H·d] */
export function attendInTiles(
  graph: Graph,
  architecture: Architecture,
  { length, tile, reach }: Tiling,
  inputs: { queries: Value; keys: Value; values: Value; mask: Value },
): Value {
  const { heads, keyValueHeads, headSize, attentionSoftcap: cap } = architecture;
  const group = heads / keyValueHeads;
  const swapAxes = (value: Value, from: number[], to: number[]): Value =>
    graph.reshape(graph.transpose(graph.reshape(value, [-1, ...from]), [0, 2, 1, 3]), [-1, ...to]);
  // -> [B·G, S·count, d]: the queries that share a key-value head become rows of one matrix.
  const byHead = (value: Value, count: number): Value =>
    swapAxes(value, [length, keyValueHeads, count * headSize], [length * count, headSize]);

  const starts = range(Math.ceil(length / tile)).map((index) => index * tile);
  const rowCounts = starts.map((start) => Math.min(tile, length - start) * group);
  const queryTiles = graph.split(byHead(inputs.queries, group), rowCounts, 1);
  const [allKeys, allValues] = [byHead(inputs.keys, 1), byHead(inputs.values, 1)];

  const mixed = starts.map((start, index) => {
    const [first, end] = [Math.max(0, start + 1 - reach), Math.min(length, start + tile)];
    const seen = [allKeys, allValues].map((value) => graph.slice(value, 1, first, end));
    // Joined and cut again, so that the three gradients meet in one node. The runtime orders nodes depth first, and
    // would otherwise finish the queries' gradient while it held every tile's scores for the other two.
    const joined = graph.apply("Concat", [queryTiles[index], ...seen], { axis: 1 });
    const [queries, keys, values] = graph.split(joined, [rowCounts[index], end - first, end - first], 1);
    const products = graph.apply("MatMul", [queries, graph.transpose(keys, [0, 2, 1])]);
    const scores = softcapped(graph, products, cap);
    const columns = graph.slice(inputs.mask, 1, length + first - start, length + end - start);
    const mask = end - start === tile ? columns : graph.slice(columns, 0, 0, rowCounts[index]);
    return graph.apply("MatMul", [graph.apply("Softmax", [graph.add(scores, mask)]), values]);
  });
  return swapAxes(
    graph.apply("Concat", mixed, { axis: 1 }),
    [keyValueHeads, length, group * headSize],
    [heads * headSize],
  );
}
