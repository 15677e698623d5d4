// Linear attention over a block of a tree of prompts: the order of its rows, and then its arithmetic.

import {
  type Backend,
  type Buffers,
  COPY,
  type Composites,
  type DeviceBuffer,
  GATHER,
  type HostArray,
  listOf,
  type Span,
  type Visibility,
} from "../backend/backend.js";
import { eachKeyOf } from "../backend/tiles.js";
import type { Graph, Program, Value } from "../graph/graph.js";
import type { DeltaSettings } from "../model/architecture.js";
import { cached, groupBy, mapValues, range } from "../support/lists.js";

// How linear attention gets through a block of a tree of prompts. A chain is a run of rows that each follow the one
// before. Its rows are solved together, once those of all its ancestors are, and chains of like size go in one batch.

/** Solving a chain costs the cube of its rows, and each chain reads all that its ancestors left. */
const MOST_CHAIN_ROWS = 64;

/** N chains, each filled up to R rows and to S ancestors. */
interface ChainBatch {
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
      eachKeyOf(visibility, row, (place) => places.push(place));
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
  return cached(masksByRows, rows, () => ({
    upTo: mask((row, column) => column <= row),
    before: mask((row, column) => column < row),
    ...Object.fromEntries(
      range(levels).map((level) => [
        `level ${level}`,
        mask((row, column) => column < row && (row ^ column) >> level === 1),
      ]),
    ),
  }));
}

// The gated delta rule and its gradient. Row t's memory is the sum, over it and its ancestors s, of fade(t, s)·kₛ·uₛᵀ,
// where fade is the exponential of the log-decays after s, up to t. The correction uₜ is βₜ·(vₜ − what the ancestors hold
// under kₜ), and the result is what the memory holds under qₜ. No memory is ever formed: a row reads its ancestors' keys
// and corrections, as in attention, and so a prompt may branch after any row.
//
// Values are [N, K, G, rows, width]: N chains, K key heads, and G value heads for each, or 1 for queries and keys.

/** Fades stop here, far below rounding, since products of still smaller numbers are slow on a CPU. */
const LEAST_LOG_FADE = -30;

/** What a chain's rows see of its own rows, or of its ancestors. Fades and weights are [N, K, G, R, rows seen]. */
interface Seen {
  keys: Value;
  queryFades: Value;
  keyFades: Value;
  queryWeights: Value;
  keyWeights: Value;
}

class ChainGraph {
  readonly queries: Value;
  readonly strengths: Value;
  readonly own: Seen;
  readonly earlier: Seen;

  constructor(
    readonly graph: Graph,
    private readonly settings: DeltaSettings,
    private readonly levels: number,
  ) {
    this.queries = this.read("queries", "rows", settings.keySize, true);
    this.strengths = this.read("strengths", "rows", 1);
    const keys = this.read("keys", "places", settings.keySize, true);
    const [upTo, before, exist] = ["upTo", "before", "earlierExist"].map((name) => graph.input(name));
    const seen = (seenKeys: Value, logFades: Value, byQuery: Value, byKey: Value): Seen => {
      const fades = graph.apply("Exp", [graph.apply("Max", [logFades, graph.scalar(LEAST_LOG_FADE)])]);
      const queryFades = graph.multiply(fades, byQuery);
      const keyFades = byKey === byQuery ? queryFades : graph.multiply(fades, byKey);
      const columns = this.flip(seenKeys);
      const queryWeights = graph.multiply(this.times(this.queries, columns), queryFades);
      return {
        keys: seenKeys,
        queryFades,
        keyFades,
        queryWeights,
        keyWeights: graph.multiply(this.times(keys, columns), keyFades),
      };
    };
    // Each log-fade is summed over its own span. As a difference of running sums it would lose its digits.
    const decays = graph.multiply(this.flip(this.read("decays", "places", 1)), upTo);
    const sinceEarlier = graph.apply("SumsBefore", [this.flip(this.read("decays", "earlierPlaces", 1))]);
    this.own = seen(keys, this.times(decays, before), upTo, before);
    this.earlier = seen(
      this.read("keys", "earlierPlaces", settings.keySize, true),
      graph.add(graph.reduce("ReduceSum", decays, -1), sinceEarlier),
      exist,
      exist,
    );
  }

  /** Rows of an input that has `width` values for each head. */
  read(name: string, indices: string, width: number, isOfKeys = false): Value {
    const { graph, settings } = this;
    const rows = graph.gather(graph.input(name), graph.input(indices, "int32"));
    const shape = [0, 0, settings.keyHeads, isOfKeys ? 1 : settings.valueHeads / settings.keyHeads, width];
    return graph.transpose(graph.reshape(rows, shape), [0, 2, 3, 1, 4]);
  }

  /** Back to [N·rows, all heads' values]. */
  flat(value: Value, width: number): Value {
    return this.graph.reshape(this.graph.transpose(value, [0, 3, 1, 2, 4]), [-1, width]);
  }

  flip(value: Value): Value {
    return this.graph.transpose(value, [0, 1, 2, 4, 3]);
  }

  times(left: Value, right: Value): Value {
    return this.graph.apply("MatMul", [left, right]);
  }

  /**
   * (1 + β·keyWeights)⁻¹ or its transpose, times `right`. The inverse is exact on runs of rows that double in length. A
   * series in powers of the matrix would take fewer steps, but cancels badly where keys repeat.
   */
  solve(right: Value, isTransposed = false): Value {
    const { graph } = this;
    if (this.levels === 0) return right;
    const lower = graph.multiply(this.own.keyWeights, this.strengths);
    const [first, ...joins] = range(this.levels).map((level) => graph.multiply(lower, graph.input(`level ${level}`)));
    const inverse = joins.reduce(
      (parts, join) => graph.subtract(parts, this.times(this.times(parts, join), parts)),
      graph.subtract(graph.subtract(graph.input("upTo"), graph.input("before")), first),
    );
    return this.times(isTransposed ? this.flip(inverse) : inverse, right);
  }
}

function buildResults(chain: ChainGraph, { valueHeads, valueSize }: DeltaSettings): void {
  const { graph, own, earlier } = chain;
  const earlierCorrections = chain.read("solved", "earlierSlots", valueSize);
  const lacking = graph.subtract(
    chain.read("values", "rows", valueSize),
    chain.times(earlier.keyWeights, earlierCorrections),
  );
  const corrections = chain.solve(graph.multiply(lacking, chain.strengths));
  const results = graph.add(
    chain.times(earlier.queryWeights, earlierCorrections),
    chain.times(own.queryWeights, corrections),
  );
  graph.output("results", chain.flat(results, valueHeads * valueSize));
  graph.output("corrections", chain.flat(corrections, valueHeads * valueSize));
}

/** Later chains have added their share to `sum of corrections` by now. */
function buildGradients(chain: ChainGraph, { keyHeads, keySize, valueHeads, valueSize }: DeltaSettings): void {
  const { graph, own, earlier } = chain;
  const total = (...terms: Value[]): Value => terms.reduce((left, right) => graph.add(left, right));
  const ofRows = (name: string): Value => graph.multiply(chain.read(name, "rows", valueSize), graph.input("exist"));
  const seed = ofRows("seed");
  const pulls = chain.solve(total(ofRows("sum of corrections"), chain.times(chain.flip(own.queryWeights), seed)), true);
  const ofValues = graph.multiply(pulls, chain.strengths);
  const ofHeld = graph.apply("Neg", [ofValues]);
  const [near, far] = [own, earlier].map((seen) => {
    const corrections = chain.read("corrections", seen === own ? "rows" : "earlierPlaces", valueSize);
    const columns = chain.flip(corrections);
    const [byQuery, byKey] = [chain.times(seed, columns), chain.times(ofHeld, columns)];
    const ofQueryProducts = graph.reduce("ReduceSum", graph.multiply(byQuery, seen.queryFades), 2);
    const ofKeyProducts = graph.reduce("ReduceSum", graph.multiply(byKey, seen.keyFades), 2);
    return {
      held: chain.times(seen.keyWeights, corrections),
      ofQueries: chain.times(ofQueryProducts, seen.keys),
      ofOwnKeys: chain.times(ofKeyProducts, seen.keys),
      ofSeenKeys: total(
        chain.times(chain.flip(ofQueryProducts), chain.queries),
        chain.times(chain.flip(ofKeyProducts), own.keys),
      ),
      ofLogFades: total(graph.multiply(byQuery, seen.queryWeights), graph.multiply(byKey, seen.keyWeights)),
    };
  });
  const lacking = graph.subtract(chain.read("values", "rows", valueSize), total(near.held, far.held));
  const spanning = total(graph.apply("SumsBefore", [near.ofLogFades]), graph.reduce("ReduceSum", far.ofLogFades, -1));
  const [keyWidth, valueWidth] = [keyHeads * keySize, valueHeads * valueSize];
  graph.output("gradient of queries", chain.flat(total(near.ofQueries, far.ofQueries), keyWidth));
  graph.output("gradient of values", chain.flat(ofValues, valueWidth));
  graph.output(
    "gradient of strengths",
    chain.flat(graph.reduce("ReduceSum", graph.multiply(pulls, lacking), -1), valueHeads),
  );

  const addToSum = (name: string, width: number, ofEarlier: Value, ofOwn?: Value): void => {
    const places = ["earlierPlaces", ...(ofOwn ? ["places"] : [])].map((own) => graph.input(own, "int32"));
    const rows = chain.flat(ofOwn ? graph.concat([ofEarlier, ofOwn], 3) : ofEarlier, width);
    graph.output(
      `gradient of ${name}`,
      graph.apply("AddRows", [graph.input(`sum of ${name}`), graph.concat(places, 1), rows]),
    );
  };
  addToSum("keys", keyWidth, far.ofSeenKeys, total(near.ofSeenKeys, near.ofOwnKeys, far.ofOwnKeys));
  addToSum(
    "decays",
    valueHeads,
    chain.flip(graph.apply("SumsAfter", [graph.reduce("ReduceSum", far.ofLogFades, 3)])),
    chain.flip(graph.reduce("ReduceSum", graph.multiply(spanning, graph.input("upTo")), 3)),
  );
  addToSum(
    "corrections",
    valueWidth,
    total(chain.times(chain.flip(earlier.queryWeights), seed), chain.times(chain.flip(earlier.keyWeights), ofHeld)),
  );
}

/** The gradient takes blocks that have no past. */
export function deltaRule(settings: DeltaSettings, chains: Chains, backend: Backend): Composites {
  const { batches, slots, slotCount, pastCount } = chains;
  const [keyWidth, valueWidth] = [settings.keyHeads * settings.keySize, settings.valueHeads * settings.valueSize];
  const programOf = (build: typeof buildResults, levels: number): Program => ({
    key: `delta rule ${build.name} ${levels} ${Object.values(settings)}`,
    build: (graph) => build(new ChainGraph(graph, settings, levels), settings),
  });
  const inOrderOfRows = async (values: DeviceBuffer): Promise<DeviceBuffer> => {
    const { picked } = await backend.run(GATHER, { values, rows: listOf(slots) });
    backend.free(values);
    return picked;
  };
  return {
    async DeltaRule([queries, keys, values, strengths, decays, past]) {
      const [results, corrections] = range(2).map(() => backend.zeros([slotCount, valueWidth]));
      if (pastCount > 0)
        await backend.run(
          COPY,
          { values: past },
          { copy: backend.view(corrections, { start: 1, end: 1 + pastCount }) },
        );
      for (const batch of batches) {
        const solved = backend.view(corrections, { start: 0, end: batch.slots.start });
        await backend.run(
          programOf(buildResults, batch.levels),
          { queries, keys, values, strengths, decays, solved, ...batch.inputs },
          { results: backend.view(results, batch.slots), corrections: backend.view(corrections, batch.slots) },
        );
      }
      return [await inOrderOfRows(results), await inOrderOfRows(corrections)];
    },

    async DeltaRuleGradient([queries, keys, values, strengths, decays, corrections, seed]) {
      const tables = (rows: number, widths: Record<string, number>): Buffers =>
        mapValues(widths, (width) => backend.zeros([rows, width]));
      const bySlot = tables(slotCount, { queries: keyWidth, values: valueWidth, strengths: settings.valueHeads });
      const sums = tables(slots.length, { keys: keyWidth, decays: settings.valueHeads, corrections: valueWidth });
      for (const batch of batches.toReversed()) {
        const inputs = { queries, keys, values, strengths, decays, corrections, seed } as Buffers;
        const into: Buffers = {};
        for (const [name, table] of Object.entries(bySlot))
          into[`gradient of ${name}`] = backend.view(table, batch.slots);
        for (const [name, sum] of Object.entries(sums)) inputs[`sum of ${name}`] = into[`gradient of ${name}`] = sum;
        await backend.run(programOf(buildGradients, batch.levels), { ...inputs, ...batch.inputs }, into);
      }
      backend.free(sums.corrections);
      const [ofQueries, ofValues] = [await inOrderOfRows(bySlot.queries), await inOrderOfRows(bySlot.values)];
      return [ofQueries, sums.keys, ofValues, await inOrderOfRows(bySlot.strengths), sums.decays];
    },
  };
}
