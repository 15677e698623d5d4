// How linear attention gets through a block of a tree of prompts. A chain is a run of rows that each follow the one
// before. Its rows are solved together, once those of all its ancestors are, and chains of like size go in one batch.
import type { HostArray, Span, Visibility } from "../backend/backend.js";
import { eachKeyOf } from "../backend/tiles.js";
import { groupBy, range } from "../support/lists.js";

/** Solving a chain costs the cube of its rows, and each chain reads all that its ancestors left. */
const MOST_CHAIN_ROWS = 64;

/** N chains, each filled up to R rows and to S ancestors. */
export interface ChainBatch {
  /** Where its N·R results go in a table of slots. */
  slots: Span;
  /** R is at most 2 to this power. */
  levels: number;
  inputs: Record<string, HostArray>;
}

export interface Chains {
  /** In an order in which they can run. */
  batches: ChainBatch[];
  /** Slot 0 holds zeros. Then come the rows before the block, and then the batches. */
  slotCount: number;
  pastCount: number;
  /** By row of the block. */
  slots: Int32Array;
}

interface Chain extends Span {
  /** Places among the keys, latest first. */
  ancestors: number[];
  /** How many chains of the block lie above it. */
  depth: number;
}

/** A batch has up to `mostPlaces` rows and ancestors, unless it is one chain. */
export function chainsOf(visibility: Visibility, mostPlaces: number): Chains {
  const { block, parents, past } = visibility;
  const chainOfRow: Chain[] = [];
  for (let row = 0; row < block.end - block.start; row++) {
    const parent = parents[block.start + row] - block.start;
    let chain = chainOfRow[row - 1];
    if (!chain || parent !== row - 1 || row - chain.start === MOST_CHAIN_ROWS) {
      const places: number[] = [];
      eachKeyOf(visibility, row, (place) => places.push(place) > 0);
      chain = { start: row, end: row, ancestors: places.slice(1), depth: (chainOfRow[parent]?.depth ?? -1) + 1 };
    }
    chain.end++;
    chainOfRow.push(chain);
  }

  const chains: Chains = {
    batches: [],
    slotCount: 1 + past.count,
    pastCount: past.count,
    slots: new Int32Array(chainOfRow.length),
  };
  const sizeClass = (count: number): number => Math.ceil(2 * Math.log2(Math.max(8, count)));
  const ordered = [...new Set(chainOfRow)].sort((a, b) => a.depth - b.depth);
  const kinds = groupBy(
    ordered,
    (own) => `${own.depth} ${sizeClass(own.end - own.start)} ${sizeClass(own.ancestors.length)}`,
  );
  for (const alike of kinds.values()) {
    const rows = alike.reduce((most, { start, end }) => Math.max(most, end - start), 1);
    const reach = alike.reduce((most, { ancestors }) => Math.max(most, ancestors.length), 1);
    const count = Math.ceil(mostPlaces / (rows + reach));
    for (let first = 0; first < alike.length; first += count)
      addBatch(chains, alike.slice(first, first + count), rows, reach);
  }
  return chains;
}

/** What fills a chain up comes after its own rows, and so bears on none of them. */
function addBatch(chains: Chains, members: Chain[], rows: number, reach: number): void {
  const { pastCount, slots, slotCount: start } = chains;
  for (const [index, chain] of members.entries()) {
    for (let row = chain.start; row < chain.end; row++) slots[row] = start + index * rows + row - chain.start;
  }
  chains.slotCount += members.length * rows;
  const each = (width: number, valueAt: (chain: Chain, at: number) => number): number[] =>
    members.flatMap((chain) => range(width).map((at) => valueAt(chain, at)));
  const indices = (values: number[]): HostArray => ({
    values: Int32Array.from(values),
    shape: [members.length, values.length / members.length],
  });
  const flags = (values: number[], shape: number[]): HostArray => ({
    values: Float32Array.from(values),
    shape: [members.length, 1, 1, ...shape],
  });
  const own = each(rows, (chain, at) => Math.min(chain.start + at, chain.end - 1));
  const earlier = each(reach, ({ ancestors }, at) => ancestors[at] ?? -1);
  const levels = Math.ceil(Math.log2(rows));
  chains.batches.push({
    slots: { start, end: chains.slotCount },
    levels,
    inputs: {
      rows: indices(own),
      places: indices(own.map((row) => pastCount + row)),
      exist: flags(
        each(rows, (chain, at) => Number(chain.start + at < chain.end)),
        [rows, 1],
      ),
      earlierPlaces: indices(earlier.map((place) => Math.max(0, place))),
      earlierSlots: indices(earlier.map((place) => (place < pastCount ? 1 + place : slots[place - pastCount]))),
      earlierExist: flags(
        earlier.map((place) => Number(place >= 0)),
        [1, reach],
      ),
      ...masksOf(rows, levels),
    },
  });
}

const masksByRows = new Map<number, Record<string, HostArray>>();

/** All [R, R]. `level N` joins two neighbouring runs of 2^N rows: it marks what the later one takes from the earlier. */
function masksOf(rows: number, levels: number): Record<string, HostArray> {
  const mask = (marks: (row: number, column: number) => boolean): HostArray => ({
    values: Float32Array.from(range(rows * rows), (at) => Number(marks(Math.floor(at / rows), at % rows))),
    shape: [rows, rows],
  });
  const masks = masksByRows.get(rows) ?? {
    upTo: mask((row, column) => column <= row),
    before: mask((row, column) => column < row),
    ...Object.fromEntries(
      range(levels).map((level) => [
        `level ${level}`,
        mask((row, column) => column < row && (row ^ column) >> level === 1),
      ]),
    ),
  };
  masksByRows.set(rows, masks);
  return masks;
}
