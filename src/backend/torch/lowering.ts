// A program as the worker takes it: a list of nodes whose operators are each a few lines of assets/torch/operators.py.

import {
  attentionSettingsOf,
  type Expansions,
  Graph,
  type GraphNode,
  type Program,
  plainAttributes,
  type Value,
} from "../../graph/graph.js";
import { cached, range } from "../../support/lists.js";
import { type HostArray, listOf, type Visibility } from "../backend.js";
import { eachKeyOf, keyCount, type Tile, tileOf } from "../tiles.js";

export interface Lowered {
  inputs: string[];
  /** By name: the value that it is. */
  outputs: Record<string, string>;
  constants: Record<string, number | number[]>;
  nodes: { operator: string; inputs: string[]; outputs: string[]; attributes: object }[];
}

export function lower(program: Program, layout: Omit<BatchLayout, "arrays">): Lowered {
  const graph = new Graph();
  program.build(graph);
  // Once for each value, however many products take it.
  const narrowed = new Map<Value, Value>();
  const narrow = (value: Value): Value => cached(narrowed, value, () => graph.apply("Narrow", [value]));
  const { TreeAttention, TreeAttentionGradient } = attentionInBatches(graph, layout);
  graph.expand({
    Gemm: ({ inputs, attributes }) =>
      graph.apply("Gemm", inputs.map(attributes.isWide ? (input): Value => graph.toFloat(input) : narrow), attributes),
    ProductOverRows: ({ inputs }) => graph.apply("ProductOverRows", inputs.map(narrow)),
    TreeAttention: (node) => TreeAttention({ ...node, inputs: node.inputs.slice(0, 3).map(narrow) }),
    TreeAttentionGradient: (node) =>
      TreeAttentionGradient({ ...node, inputs: node.inputs.map((input, at) => (at === 3 ? input : narrow(input))) }),
  });

  const aliases = new Map<Value, Value>();
  const original = (value: Value): Value => aliases.get(value) ?? value;
  const nodes: Lowered["nodes"] = [];
  for (const { operator, inputs, outputs, attributes } of graph.nodes) {
    // An output must not be the very memory of an input, or of another output.
    const isTaken = (value: Value): boolean =>
      graph.inputs.has(value) || graph.outputs.some((name) => aliases.get(name) === value);
    if (operator === "Identity" && isTaken(original(inputs[0])))
      nodes.push({ operator: "Clone", inputs: inputs.map(original), outputs, attributes: {} });
    else if (operator === "Identity") aliases.set(outputs[0], original(inputs[0]));
    else nodes.push({ operator, inputs: inputs.map(original), outputs, attributes: plainAttributes({ attributes }) });
  }
  const constants = [...graph.constants].map(([name, { values }]) => [
    name,
    values instanceof Float32Array ? values[0] : Array.from(values, Number),
  ]);
  return {
    inputs: [...graph.inputs].flatMap(([name, type]) => (type === "layout" ? [] : name)),
    outputs: Object.fromEntries(graph.outputs.map((name) => [name, original(name)])),
    constants: Object.fromEntries(constants),
    nodes,
  };
}

// Attention over a tree of prompts as a few batches for PyTorch's fused kernels. A long run of rows goes, with the
// short prefix before it, to the causal kernel, which needs no mask. What hangs on a long prefix goes in masked tiles.

const TILE_QUERIES = 512;
/** A tile ends before a query that would add more keys than this, and more than half as many as it has. */
const TILE_GROWTH = 256;
/** The members of a batch are padded to its longest, and have at least this share of that one's keys. */
const LEAST_FILL = 0.7;

/** `whole` is a causal batch that is the block itself, cut into equal lengths, and so needs no gathering. */
type BatchKind = "whole" | "causal" | "masked";

export interface BatchLayout {
  kinds: BatchKind[];
  /** Of the sequences in a `whole` batch. */
  length: number;
  arrays: Record<string, HostArray>;
}

/** A causal member has one query for each key, and -1 for those that are there only as keys. */
type Member = Omit<Tile, "mask"> & Partial<Tile>;

export function layoutOf(visibility: Visibility): BatchLayout {
  const { paths, rest } = splitPaths(visibility);
  const { length } = paths[0]?.keys ?? [];
  const isWhole = (path: Member, index: number): boolean =>
    path.keys.length === length && path.queries[0] === index * length && path.keys[0] === index * length;
  if (rest.length === 0 && paths.length * length === keyCount(visibility) && paths.every(isWhole)) {
    return { kinds: ["whole"], length, arrays: {} };
  }
  const layout: BatchLayout = { kinds: [], length: 0, arrays: {} };
  // By row of the block: where its result lies among all the batches'.
  const places = new Int32Array(visibility.block.end - visibility.block.start);
  let done = 0;
  for (const [index, batch] of [...batchesOf(paths), ...batchesOf(tilesOf(visibility, rest))].entries()) {
    const [height, width] = (["queries", "keys"] as const).map((side) =>
      batch.reduce((most, member) => Math.max(most, member[side].length), 0),
    );
    const [queries, keys] = [new Int32Array(batch.length * height).fill(-1), new Int32Array(batch.length * width)];
    const mask = batch[0].mask && new Uint8Array(batch.length * height * width);
    for (const [place, member] of batch.entries()) {
      queries.set(member.queries, place * height);
      keys.set(member.keys, place * width);
      for (const row of mask ? range(height) : []) {
        const own = member.mask?.subarray(row * member.keys.length, (row + 1) * member.keys.length);
        // A padding row must see something, or its softmax is NaN.
        mask?.set(own?.length ? own : [1], (place * height + row) * width);
      }
    }
    for (const [place, row] of queries.entries()) if (row >= 0) places[row] = done + place;
    done += queries.length;
    layout.kinds.push(mask ? "masked" : "causal");
    Object.assign(layout.arrays, {
      [`queries ${index}`]: { values: queries.map((row) => Math.max(0, row)), shape: [batch.length, height] },
      [`counts ${index}`]: {
        values: Uint8Array.from(queries, (row) => Number(row >= 0)),
        shape: [batch.length, height, 1],
      },
      [`keys ${index}`]: { values: keys, shape: [batch.length, width] },
      ...(mask && { [`mask ${index}`]: { values: mask, shape: [batch.length, height, width] } }),
    });
  }
  layout.arrays.order = listOf(visibility.queries.map((row) => places[row]));
  return layout;
}

function splitPaths(visibility: Visibility): { paths: Member[]; rest: number[] } {
  const { queries, parents, positions, block, window } = visibility;
  const [paths, rest]: [Member[], number[]] = [[], []];
  for (let first = 0, end = 1; first < queries.length; first = end++) {
    while (end < queries.length && parents[block.start + queries[end]] === block.start + queries[end - 1]) end++;
    const run = queries.subarray(first, end);
    const before = positions[block.start + run[0]];
    const length = before + run.length;
    if (before > run.length || length > (window ?? length)) {
      for (const row of run) rest.push(row);
      continue;
    }
    const path = { queries: new Int32Array(length).fill(-1), keys: new Int32Array(length) };
    path.queries.set(run, before);
    let position = length;
    eachKeyOf(visibility, run[run.length - 1], (place) => {
      path.keys[--position] = place;
      return true;
    });
    paths.push(path);
  }
  return { paths, rest };
}

function tilesOf(visibility: Visibility, queries: number[]): Tile[] {
  const groups: number[][] = [];
  let seen = new Set<number>();
  for (const query of queries) {
    const before = seen.size;
    eachKeyOf(visibility, query, (place) => seen.size < seen.add(place).size);
    const group = groups.at(-1);
    if (group && group.length < TILE_QUERIES && seen.size - before <= Math.max(TILE_GROWTH, before / 2)) {
      group.push(query);
      continue;
    }
    groups.push([query]);
    seen = new Set();
    eachKeyOf(visibility, query, (place) => !!seen.add(place));
  }
  return groups.map((group) => tileOf(visibility, Int32Array.from(group)));
}

function batchesOf(members: Member[]): Member[][] {
  const batches: Member[][] = [];
  for (const member of members.toSorted((a, b) => b.keys.length - a.keys.length)) {
    const batch = batches.at(-1);
    if (batch && member.keys.length >= LEAST_FILL * batch[0].keys.length) batch.push(member);
    else batches.push([member]);
  }
  return batches;
}

function attentionInBatches(graph: Graph, { kinds, length }: Omit<BatchLayout, "arrays">): Expansions {
  const index = (side: "queries" | "keys", batch: number): Value => graph.input(`${side} ${batch}`, "int32");
  const widthsOf = (node: GraphNode): number[] => {
    const { heads, keyValueHeads, headSize } = attentionSettingsOf(node);
    return [heads, keyValueHeads, keyValueHeads].map((count) => count * headSize);
  };
  /** [T, width] -> [members, rows, width] */
  const batched = (rows: Value, width: number, side: "queries" | "keys", batch: number): Value =>
    kinds[batch] === "whole" ? graph.reshape(rows, [-1, length, width]) : graph.gather(rows, index(side, batch));
  const operandsOf = (node: GraphNode, batch: number): Value[] => [
    ...widthsOf(node).map((width, at) => batched(node.inputs[at], width, at === 0 ? "queries" : "keys", batch)),
    ...(kinds[batch] === "masked" ? [graph.input(`mask ${batch}`, "bool")] : []),
  ];
  const byQuery = (batches: Value[], width: number): Value => {
    const rows = graph.concat(batches.map((batch) => graph.reshape(batch, [-1, width])));
    return kinds[0] === "whole" ? rows : graph.gather(rows, graph.input("order", "int32"));
  };
  return {
    TreeAttention: (node) =>
      byQuery(
        range(kinds.length).map((batch) => graph.apply("Attention", operandsOf(node, batch), node.attributes)),
        widthsOf(node)[0],
      ),
    TreeAttentionGradient(node) {
      const widths = widthsOf(node);
      const batches = kinds.map((kind, batch) => {
        const seed = batched(node.inputs[4], widths[0], "queries", batch);
        const counted = kind === "whole" ? seed : graph.multiply(seed, graph.input(`counts ${batch}`, "bool"));
        return graph.applyMany("AttentionGradient", [counted, ...operandsOf(node, batch)], 3, node.attributes);
      });
      const ofKeysOrValues = (at: number): Value =>
        kinds[0] === "whole"
          ? graph.reshape(batches[0][at], [-1, widths[at]])
          : batches.reduce(
              (sum, gradients, batch) => graph.apply("AddRows", [sum, index("keys", batch), gradients[at]]),
              graph.apply("ZerosLike", [node.inputs[at]]),
            );
      return [
        byQuery(
          batches.map(([ofQueries]) => ofQueries),
          widths[0],
        ),
        ofKeysOrValues(1),
        ofKeysOrValues(2),
      ];
    },
  };
}
