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
import { cached, mapValues, range } from "../../support/lists.js";
import { type HostArray, listOf, rowsOfWidth, type Visibility } from "../backend.js";
import { eachKeyOf, keyCount, keyPlace } from "../tiles.js";

export interface Lowered {
  inputs: string[];
  /** By name: the value that it is. */
  outputs: Record<string, string>;
  constants: Record<string, number | number[]>;
  nodes: { operator: string; inputs: string[]; outputs: string[]; attributes: object }[];
}

export function lower(program: Program, layout: BatchKinds): Lowered {
  const graph = new Graph();
  program.build(graph);
  // Once for each value, however many products take it.
  const narrowed = new Map<Value, Value>();
  const narrow = (value: Value): Value => cached(narrowed, value, () => graph.apply("Narrow", [value]));
  const { TreeAttention, TreeAttentionGradient } = attentionInBatches(graph, layout);
  // The worker's Append has written these where they belong.
  const appended = graph.nodes.flatMap(({ operator, inputs }) => (operator === "Append" ? inputs[1] : []));
  const isWritten = (name: Value): boolean =>
    name.startsWith("state ") &&
    graph.nodes.some(({ inputs, outputs }) => outputs[0] === name && appended.includes(inputs[0]));
  const outputNames = graph.outputs.filter((name) => !isWritten(name));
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
    if (graph.outputs.includes(outputs[0]) && !outputNames.includes(outputs[0])) continue;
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
    outputs: Object.fromEntries(outputNames.map((name) => [name, original(name)])),
    constants: Object.fromEntries(constants),
    nodes,
  };
}

// Attention over a tree of prompts as a few batches for PyTorch's fused kernels. A long run of rows goes, with the
// short prefix before it, to the causal kernel, which needs no mask. What hangs on a long prefix goes in masked tiles.

const TILE_QUERIES = 512;
/** A tile ends before its mask would have this many times the pairs that are needed. */
const MOST_WASTE = 4;
/** The members of a batch are padded to its largest, and fill at least this share of it. Each batch costs the host time. */
const LEAST_FILL = { causal: 0.7, masked: 0.5 };
/** PyTorch copies a mask whose width is no multiple of this. */
const MASK_ALIGNMENT = 16;

/** `whole` is a causal batch that is the block itself, cut into equal lengths, and so needs no gathering. */
type BatchKind = "whole" | "causal" | "masked";

export interface BatchKinds {
  kinds: BatchKind[];
  /** Of the sequences in a `whole` batch. */
  length: number;
}

interface BatchLayout extends BatchKinds {
  arrays: Record<string, HostArray>;
  /** By the name of a further array: the inputs from which `MASK` makes it. */
  masks: Record<string, Record<string, HostArray>>;
}

/** A causal member has one query for each key, and -1 for those that are there only as keys. */
interface Member {
  queries: Int32Array;
  keys: Int32Array;
  /** In a tile, by key: the queries that see it are those from `firsts` up to, not including, `ends`. */
  firsts?: Int32Array;
  ends?: Int32Array;
}

/** `firsts` and `ends` [N, 1, S], and `counting` [T, 1] -> [N, T, S]. So nothing of a mask's size is made on the host. */
export const MASK: Program = {
  key: "mask",
  build: (graph) =>
    graph.output(
      "mask",
      graph.apply(
        "Within",
        ["counting", "firsts", "ends"].map((name) => graph.input(name, "int32")),
      ),
    ),
};

export function layoutOf(visibility: Visibility): BatchLayout {
  const { paths, rest } = splitPaths(visibility);
  const { length } = paths[0]?.keys ?? [];
  const isWhole = (path: Member, index: number): boolean =>
    path.keys.length === length && path.queries[0] === index * length && path.keys[0] === index * length;
  if (rest.length === 0 && paths.length * length === keyCount(visibility) && paths.every(isWhole)) {
    return { kinds: ["whole"], length, arrays: {}, masks: {} };
  }
  const layout: BatchLayout = { kinds: [], length: 0, arrays: {}, masks: {} };
  // By row of the block: where its result lies among all the batches'.
  const places = new Int32Array(visibility.block.end - visibility.block.start);
  let done = 0;
  const batches = [...batchesOf(paths, LEAST_FILL.causal), ...batchesOf(tilesOf(visibility, rest), LEAST_FILL.masked)];
  for (const [index, batch] of batches.entries()) {
    const [height, longest] = (["queries", "keys"] as const).map((side) =>
      batch.reduce((most, member) => Math.max(most, member[side].length), 0),
    );
    const isMasked = !!batch[0].firsts;
    const width = isMasked ? MASK_ALIGNMENT * Math.ceil(longest / MASK_ALIGNMENT) : longest;
    const padded = (part: keyof Member, size: number, filler = 0): Int32Array => {
      const values = new Int32Array(batch.length * size).fill(filler);
      for (const [place, member] of batch.entries()) values.set(member[part] ?? [], place * size);
      return values;
    };
    const queries = padded("queries", height, -1);
    for (const [place, row] of queries.entries()) if (row >= 0) places[row] = done + place;
    done += queries.length;
    layout.kinds.push(isMasked ? "masked" : "causal");
    if (isMasked) {
      const [firsts, ends] = (["firsts", "ends"] as const).map((part) => ({
        values: padded(part, width),
        shape: [batch.length, 1, width],
      }));
      layout.masks[`mask ${index}`] = { firsts, ends, counting: rowsOfWidth(Int32Array.from(range(height)), 1) };
    }
    Object.assign(layout.arrays, {
      [`queries ${index}`]: { values: queries.map((row) => Math.max(0, row)), shape: [batch.length, height] },
      [`counts ${index}`]: {
        values: Uint8Array.from(queries, (row) => Number(row >= 0)),
        shape: [batch.length, height, 1],
      },
      [`keys ${index}`]: rowsOfWidth(padded("keys", width), width),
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
    });
    paths.push(path);
  }
  return { paths, rest };
}

/**
 * Goes through the queries with the path of keys that the last one saw. A key gets a column as it joins that path, and
 * the column ends as it leaves. So the work is that of the columns, and not of the pairs.
 */
function tilesOf(visibility: Visibility, queries: number[]): Member[] {
  const { parents, positions, block, window } = visibility;
  const depth = 1 + queries.reduce((most, query) => Math.max(most, positions[block.start + query]), 0);
  // By position, from `low` up to `high`: the path's rows, and their columns.
  const [path, columns] = [new Int32Array(depth), new Int32Array(depth)];
  const tiles: Member[] = [];
  for (let first = 0, next = 0; first < queries.length; first = next) {
    const [keys, firsts, ends]: number[][] = [[], [], []];
    let [low, high, needed] = [0, 0, 0];
    const join = (row: number, position: number): void => {
      path[position] = row;
      columns[position] = keys.push(keyPlace(visibility, row)) - 1;
      firsts.push(next - first);
      // What the last query sees, padding rows see too. One that saw nothing would give NaN.
      ends.push(TILE_QUERIES);
    };
    for (; next < queries.length && next - first < TILE_QUERIES; next++) {
      const query = block.start + queries[next];
      const top = positions[query] + 1;
      const bottom = Math.max(0, top - (window ?? top));
      // It shares the path from `lowest` up to `fork`.
      let fork = top;
      for (
        let row = query;
        fork > bottom && !(fork > low && fork <= high && path[fork - 1] === row);
        row = parents[row]
      )
        fork--;
      const lowest = Math.min(fork, Math.max(low, bottom));
      needed += top - bottom;
      if ((next - first + 1) * (keys.length + top - bottom - (fork - lowest)) > MOST_WASTE * needed) break;
      for (let at = low; at < Math.min(high, lowest); at++) ends[columns[at]] = next - first;
      for (let at = Math.max(low, fork); at < high; at++) ends[columns[at]] = next - first;
      for (let at = top - 1, row = query; at >= fork; at--, row = parents[row]) join(row, at);
      for (let at = lowest - 1; at >= bottom; at--) join(parents[path[at + 1]], at);
      [low, high] = [bottom, top];
    }
    tiles.push(mapValues({ queries: queries.slice(first, next), keys, firsts, ends }, (own) => new Int32Array(own)));
  }
  return tiles;
}

function batchesOf(members: Member[], leastFill: number): Member[][] {
  const batches: Member[][] = [];
  let [height, filled] = [0, 0];
  for (const member of members.toSorted((a, b) => b.keys.length - a.keys.length)) {
    const [batch, rows] = [batches.at(-1), member.queries.length];
    const pairs = rows * member.keys.length;
    [height, filled] = [Math.max(height, rows), filled + pairs];
    if (batch && filled >= leastFill * (batch.length + 1) * height * batch[0].keys.length) batch.push(member);
    else {
      batches.push([member]);
      [height, filled] = [rows, pairs];
    }
  }
  return batches;
}

function attentionInBatches(graph: Graph, { kinds, length }: BatchKinds): Expansions {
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
