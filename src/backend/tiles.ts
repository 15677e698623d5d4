// A tile is some queries of a block with only the keys that they can see, so that attention over a tree of prompts
// skips other prompts and most of the causal mask. Both backends cut their attention into tiles, each in its own way.
import type { Visibility } from "./backend.js";

export interface Tile {
  /** Rows of the block. */
  queries: Int32Array;
  /** Places among the keys, ascending. */
  keys: Int32Array;
  /** [queries, keys]: 1 where the query may look. */
  mask: Uint8Array;
}

/** Where the keys of a row of the text lie. */
export function keyPlace({ block, past }: Visibility, row: number): number {
  return row < block.start ? (past.places?.[row] ?? row) : past.count + row - block.start;
}

/** Calls `visit` with the place of each key that the query sees, latest first, until it returns false. */
export function eachKeyOf(visibility: Visibility, query: number, visit: (place: number) => unknown): void {
  const { parents, positions, block, window } = visibility;
  const earliest = positions[block.start + query] - (window ?? Infinity) + 1;
  let row = block.start + query;
  while (row >= 0 && positions[row] >= earliest && visit(keyPlace(visibility, row)) !== false) row = parents[row];
}

export function keyCount({ block, past }: Visibility): number {
  return past.count + block.end - block.start;
}

export function tileOf(visibility: Visibility, queries: Int32Array): Tile {
  const seen = new Set<number>();
  for (const query of queries) {
    // Without a window, the ancestors of a key that was seen were seen too.
    eachKeyOf(visibility, query, (place) => seen.size < seen.add(place).size || visibility.window !== null);
  }
  const keys = Int32Array.from(seen).sort();
  const columns = new Int32Array(keys[keys.length - 1] - keys[0] + 1);
  for (const [column, place] of keys.entries()) columns[place - keys[0]] = column;
  const mask = new Uint8Array(queries.length * keys.length);
  for (const [index, query] of queries.entries()) {
    eachKeyOf(visibility, query, (place) => {
      mask[index * keys.length + columns[place - keys[0]]] = 1;
    });
  }
  return { queries, keys, mask };
}
