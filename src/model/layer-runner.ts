// Runs one layer of any model over one block of rows. It holds the weights of one layer, in buffers that it reuses.
import type { Tensor } from "../checkpoint/tensor.js";
import type { Graph } from "../runtime/graph.js";
import type { Feed, Feeds, Runtime } from "../runtime/runtime.js";
import { digestOf } from "../support/digest.js";
import { product } from "../support/lists.js";
import type { Architecture } from "./architecture.js";
import { BLOCK_ROWS, type Tile } from "./blocks.js";
import { Decoder } from "./decoder.js";
import { DeviceSpan } from "./device-span.js";
import { buildLayer, type LayerForm } from "./layer-graph.js";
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
  private readonly span: DeviceSpan | null;

  /** `longest` is the most positions that a sequence will have. */
  constructor(
    readonly architecture: Architecture,
    readonly runtime: Runtime,
    private readonly longest: number,
  ) {
    const rotated = architecture.layers[0].rope?.frequencies.length;
    this.graphKey = digestOf({ ...architecture, layers: rotated, vocabularySize: 0, maxPositions: 0 });
    this.span = runtime.device === "cpu" ? null : new DeviceSpan(runtime);
  }

  /** Gives a function that runs this layer, until the next is loaded. */
  async load(model: Model, layer: number): Promise<(block: BlockInput) => Promise<BlockOutput>> {
    const { architecture, runtime, span } = this;
    const slots = layerSlots(architecture, layer);
    const rotation = this.rotationOf(layer);
    const readWeights = (): Promise<Feeds> => this.read(model, slots);
    const weights = span ? {} : await readWeights();
    const tensors = slots.map((slot) => tensorOf(model, slot.name));
    return async (block) => {
      const form: LayerForm = {
        tiles: block.tiles.length,
        keepsRows: !!block.keptRows,
        sumsGates: !!block.rowWeights,
        givesFfnInput: !!block.wantsFfnInput,
        attentionScale: architecture.layers[layer].attentionScale,
        fusesAttention: runtime.device === "cpu",
        precision: runtime.precision,
      };
      const program = {
        key: `layer ${this.graphKey} ${JSON.stringify(form)}`,
        build: (graph: Graph): void => buildLayer(graph, architecture, layer, form),
      };
      const feeds = { ...weights, ...rotation, ...this.feedsOf(block) };
      const outputs = span
        ? await (await span.programFor(program, tensors, readWeights)).run(feeds)
        : await runtime.run(program, feeds);
      return outputs as Record<keyof BlockOutput, Float32Array>;
    };
  }

  /** Frees what stayed on the device. */
  async close(): Promise<void> {
    await this.span?.release();
  }

  /** Applies the final norm to [T, D]. `output` may be `input`. */
  async normalize(model: Model, input: Float32Array, output: Float32Array): Promise<void> {
    const { architecture } = this;
    const weights = await this.read(model, finalNormSlots(architecture));
    const build = (graph: Graph): void => {
      const decoder = new Decoder(graph, architecture);
      graph.output("normed", decoder.finalNorm(graph.input("input"), graph.input.bind(graph)));
    };
    const step = BLOCK_ROWS * architecture.hiddenSize;
    for (let start = 0; start < input.length; start += step) {
      const feeds = { ...weights, input: rowsFeed(input.subarray(start, start + step), architecture.hiddenSize) };
      output.set((await this.runtime.run({ key: `final norm ${this.graphKey}`, build }, feeds)).normed, start);
    }
  }

  private rotationOf(layer: number): Feeds {
    const { rope } = this.architecture.layers[layer];
    const key = JSON.stringify(rope);
    if (rope && !this.rotations.has(key)) {
      const { cos, sin } = rotationTables(rope, this.longest);
      const pairs = rope.frequencies.length;
      this.rotations.set(key, { cos: rowsFeed(cos, pairs), sin: rowsFeed(sin, pairs) });
    }
    return this.rotations.get(key) ?? {};
  }

  private feedsOf({ hidden, positions, tiles, keptRows, rowWeights }: BlockInput): Feeds {
    const [, width] = attentionWidths(this.architecture);
    const feeds: Feeds = {
      input: rowsFeed(hidden, this.architecture.hiddenSize),
      positions: { values: positions, shape: [1, positions.length] },
      ...(keptRows && { keptRows: listFeed(keptRows) }),
      ...(rowWeights && { rowWeights }),
    };
    for (const [index, { tile, past }] of tiles.entries()) {
      const earlier = (rows: Float32Array): Feed =>
        rowsFeed(rows.subarray(tile.pastStart * width, tile.pastEnd * width), width);
      const queries = tile.queryRows.length;
      feeds[`queryRows${index}`] = listFeed(tile.queryRows);
      feeds[`keyRows${index}`] = listFeed(tile.keyRows);
      feeds[`pastKeys${index}`] = earlier(past.keys);
      feeds[`pastValues${index}`] = earlier(past.values);
      feeds[`mask${index}`] = { values: tile.mask, shape: [queries, tile.mask.length / queries] };
    }
    return feeds;
  }

  private async read(model: Model, slots: Slot[]): Promise<Feeds> {
    await Promise.all(
      slots.map(async ({ name, localName, shape }) => {
        const tensor = tensorOf(model, name);
        if (this.held.get(localName) === tensor) return;
        this.weights[localName] ??= { values: new Float32Array(product(shape)), shape };
        await tensor.read(this.weights[localName].values as Float32Array);
        this.held.set(localName, tensor);
      }),
    );
    return this.weights;
  }
}
