// Runs one layer of any model over one block of rows. It holds the weights of one layer, in buffers that it reuses.
import type { Tensor } from "../checkpoint/tensor.js";
import type { Graph, Value } from "../runtime/graph.js";
import type { Feed, Feeds, Runtime } from "../runtime/runtime.js";
import { digestOf } from "../support/digest.js";
import { product, range } from "../support/lists.js";
import type { Architecture } from "./architecture.js";
import { BLOCK_ROWS, type Tile } from "./blocks.js";
import { Decoder } from "./decoder.js";
import { attentionWidths, finalNormSlots, layerSlots, type Slot } from "./layout.js";
import { type Model, tensorOf } from "./model.js";
import { rotationTables } from "./rope.js";

/** Keys and values by position, each [positions, G·d]. */
export interface Past {
  keys: Float32Array;
  values: Float32Array;
}

export interface BlockInput {
  /** [T, D] */
  hidden: Float32Array;
  positions: Int32Array;
  tiles: { tile: Tile; past: Past }[];
  /** If the tiles ask only for some rows: those rows, and the output has no others. */
  keptRows?: Int32Array;
  /** [groups, T]: asks for `positiveCounts` and `activationSums`, with each row counted so often in each group. */
  rowWeights?: Feed;
  wantsFfnInput?: boolean;
}

export interface BlockOutput extends Past {
  hidden: Float32Array;
  /** [groups, F] */
  positiveCounts: Float32Array;
  activationSums: Float32Array;
  /** [T, D] */
  ffnInput: Float32Array;
}

interface Form {
  tiles: number;
  keepsRows: boolean;
  sumsGates: boolean;
  givesFfnInput: boolean;
}

export function listFeed(values: Int32Array): Feed {
  return { values, shape: [values.length] };
}

export function rowsFeed(values: Float32Array, width: number): Feed {
  return { values, shape: [values.length / width, width] };
}

export class LayerRunner {
  /** Equal for architectures whose graphs are equal. */
  readonly graphKey: string;
  private readonly weights: Feeds = {};
  private readonly held = new Map<string, Tensor>();
  private readonly rotations = new Map<string, Feeds>();
  private rotation: Feeds = {};
  private layer = 0;

  /** `longest` is the most positions that a sequence will have. */
  constructor(
    readonly architecture: Architecture,
    readonly runtime: Runtime,
    private readonly longest: number,
  ) {
    const rotated = architecture.layers[0].rope?.frequencies.length;
    this.graphKey = digestOf({ ...architecture, layers: rotated, vocabularySize: 0, maxPositions: 0 });
  }

  async load(model: Model, layer: number): Promise<void> {
    await this.read(model, layerSlots(this.architecture, layer));
    this.layer = layer;
    const { rope } = this.architecture.layers[layer];
    if (!rope) return;
    const key = JSON.stringify(rope);
    if (!this.rotations.has(key)) {
      const { cos, sin } = rotationTables(rope, this.longest);
      const pairs = rope.frequencies.length;
      this.rotations.set(key, { cos: rowsFeed(cos, pairs), sin: rowsFeed(sin, pairs) });
    }
    this.rotation = this.rotations.get(key) ?? {};
  }

  /** Runs the layer that was loaded last. */
  async run({ hidden, positions, tiles, keptRows, rowWeights, wantsFfnInput }: BlockInput): Promise<BlockOutput> {
    const { architecture, layer } = this;
    const [, width] = attentionWidths(architecture);
    const feeds: Feeds = {
      ...this.weights,
      ...this.rotation,
      input: rowsFeed(hidden, architecture.hiddenSize),
      positions: { values: positions, shape: [1, positions.length] },
      ...(keptRows && { keptRows: listFeed(keptRows) }),
      ...(rowWeights && { rowWeights }),
    };
    for (const [index, { tile, past }] of tiles.entries()) {
      const earlier = (rows: Float32Array): Feed =>
        rowsFeed(rows.subarray(tile.pastStart * width, tile.pastEnd * width), width);
      feeds[`queryRows${index}`] = listFeed(tile.queryRows);
      feeds[`keyRows${index}`] = listFeed(tile.keyRows);
      feeds[`pastKeys${index}`] = earlier(past.keys);
      feeds[`pastValues${index}`] = earlier(past.values);
      feeds[`mask${index}`] = {
        values: tile.mask,
        shape: [tile.queryRows.length, tile.mask.length / tile.queryRows.length],
      };
    }
    const form = {
      tiles: tiles.length,
      keepsRows: !!keptRows,
      sumsGates: !!rowWeights,
      givesFfnInput: !!wantsFfnInput,
    };
    const key = `layer ${this.graphKey} ${architecture.layers[layer].attentionScale} ${JSON.stringify(form)}`;
    const build = (graph: Graph): void => buildLayer(graph, architecture, layer, form);
    return (await this.runtime.run({ key, build }, feeds)) as Record<keyof BlockOutput, Float32Array>;
  }

  /** Applies the final norm to [T, D]. `output` may be `input`. */
  async normalize(model: Model, input: Float32Array, output: Float32Array): Promise<void> {
    const { architecture } = this;
    await this.read(model, finalNormSlots(architecture));
    const build = (graph: Graph): void => {
      const decoder = new Decoder(graph, architecture);
      graph.output("normed", decoder.finalNorm(graph.input("input"), graph.input.bind(graph)));
    };
    const step = BLOCK_ROWS * architecture.hiddenSize;
    for (let start = 0; start < input.length; start += step) {
      const feeds = { ...this.weights, input: rowsFeed(input.subarray(start, start + step), architecture.hiddenSize) };
      output.set((await this.runtime.run({ key: `final norm ${this.graphKey}`, build }, feeds)).normed, start);
    }
  }

  private async read(model: Model, slots: Slot[]): Promise<void> {
    await Promise.all(
      slots.map(async ({ name, localName, shape }) => {
        const tensor = tensorOf(model, name);
        if (this.held.get(localName) === tensor) return;
        this.weights[localName] ??= { values: new Float32Array(product(shape)), shape };
        await tensor.read(this.weights[localName].values as Float32Array);
        this.held.set(localName, tensor);
      }),
    );
  }
}

function buildLayer(graph: Graph, architecture: Architecture, layer: number, form: Form): void {
  const [queryWidth, keyWidth] = attentionWidths(architecture);
  const gather = (rows: Value, indices: string): Value => graph.apply("Gather", [rows, graph.input(indices, "int32")]);

  const attend = (queries: Value, keys: Value, values: Value): Value => {
    graph.output("keys", keys);
    graph.output("values", values);
    const results = range(form.tiles).map((tile) => {
      const visible = (past: string, rows: Value): Value => {
        const joined = graph.apply("Concat", [graph.input(past + tile), gather(rows, `keyRows${tile}`)], { axis: 0 });
        return graph.reshape(joined, [1, -1, keyWidth]);
      };
      const tileQueries = graph.reshape(gather(queries, `queryRows${tile}`), [1, -1, queryWidth]);
      return graph.apply(
        "Attention",
        [tileQueries, visible("pastKeys", keys), visible("pastValues", values), graph.input(`mask${tile}`, "bool")],
        {
          q_num_heads: architecture.heads,
          kv_num_heads: architecture.keyValueHeads,
          scale: { float: architecture.layers[layer].attentionScale },
          softcap: { float: architecture.attentionSoftcap ?? 0 },
        },
      );
    });
    return graph.reshape(graph.apply("Concat", results, { axis: 1 }), [-1, queryWidth]);
  };

  const { output, ffnInput, gate, activation } = new Decoder(graph, architecture).layer(layer, graph.input("input"), {
    weight: (name) => graph.input(name),
    rotation: () => [gather(graph.input("cos"), "positions"), gather(graph.input("sin"), "positions")],
    attend,
    keptRows: form.keepsRows ? graph.input("keptRows", "int32") : undefined,
  });
  graph.output("hidden", output);
  if (form.givesFfnInput) graph.output("ffnInput", ffnInput);
  if (form.sumsGates) {
    const positive = graph.toFloat(graph.apply("Greater", [gate, graph.scalar(0)]));
    graph.output("positiveCounts", graph.apply("MatMul", [graph.input("rowWeights"), positive]));
    graph.output("activationSums", graph.apply("MatMul", [graph.input("rowWeights"), activation]));
  }
}
