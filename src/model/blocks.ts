// Cuts packed text into blocks, which a layer runs in one go, and blocks into tiles, which attend together.
// A tile sees only its rows' ancestors, so attention skips other prompts and most of the causal mask.
//
// In depth-first order, every ancestor that a row has in an earlier block is also an ancestor of its own block's first
// row. So the keys and values that blocks hand on are one stack, indexed by position.
import { range } from "../support/lists.js";
import type { PackedText } from "./packed-text.js";

/** Matrix products reach full speed at about this many rows; more would only spill out of the cache. */
export const BLOCK_ROWS = 1024;
const MAX_TILES = 8;

export interface Block {
  start: number;
  end: number;
}

export interface Tile {
  /** Rows are counted from the block's start. */
  queryRows: Int32Array;
  /** The keys: first these positions from earlier blocks, then `keyRows`. */
  pastStart: number;
  pastEnd: number;
  keyRows: Int32Array;
  /** [queries, keys]: 1 where the query may look. */
  mask: Uint8Array;
}

function evenParts(total: number, count: number): Block[] {
  const edge = (index: number): number => Math.floor((index * total) / count);
  return range(count).map((index) => ({ start: edge(index), end: edge(index + 1) }));
}

export function blocksOf(text: PackedText): Block[] {
  return evenParts(text.tokens.length, Math.ceil(text.tokens.length / BLOCK_ROWS));
}

/** Each number of tiles is a graph of its own, so there are only four: 1, 2, 4 and 8. */
export function tilesOf(text: PackedText, block: Block, queryRows: Int32Array, window: number | null): Tile[] {
  const count = Math.min(MAX_TILES, 2 ** Math.floor(Math.log2(queryRows.length)));
  return evenParts(queryRows.length, count).map(({ start, end }) =>
    tileOf(text, block, queryRows.subarray(start, end), window ?? Infinity),
  );
}

function tileOf({ parents, positions }: PackedText, block: Block, queryRows: Int32Array, window: number): Tile {
  const seen = new Set<number>();
  const views = Array.from(queryRows, (query) => {
    const from = Math.max(0, positions[block.start + query] - window + 1);
    const rows: number[] = [];
    let row = block.start + query;
    for (; row >= block.start && positions[row] >= from; row = parents[row]) rows.push(row - block.start);
    for (const ancestor of rows) seen.add(ancestor);
    return { rows, from, to: row < 0 ? 0 : positions[row] + 1 };
  });
  const lookingBack = views.filter(({ from, to }) => to > from);
  const pastEnd = Math.max(0, ...lookingBack.map(({ to }) => to));
  const pastStart = Math.min(pastEnd, ...lookingBack.map(({ from }) => from));

  const keyRows = Int32Array.from(seen).sort();
  const columnOf = new Int32Array(block.end - block.start);
  for (const [index, row] of keyRows.entries()) columnOf[row] = pastEnd - pastStart + index;
  const width = pastEnd - pastStart + keyRows.length;
  const mask = new Uint8Array(queryRows.length * width);
  for (const [query, { rows, from, to }] of views.entries()) {
    if (to > from) mask.fill(1, query * width + from - pastStart, query * width + to - pastStart);
    for (const row of rows) mask[query * width + columnOf[row]] = 1;
  }
  return { queryRows, pastStart, pastEnd, keyRows, mask };
}
