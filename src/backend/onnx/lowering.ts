// Rewrites our own operators as ONNX's, each in the way that ONNX Runtime runs fastest.
import {
  type AttentionSettings,
  attentionSettingsOf,
  type Expansions,
  type Graph,
  type Value,
} from "../../graph/graph.js";
import { range } from "../../support/lists.js";
import { type Dtype, evenSpans, type HostArray, listOf, rowsOfWidth, type Visibility } from "../backend.js";
import { eachKeyOf, keyCount, tileOf } from "../tiles.js";

const TYPE_CODES = { F32: 1, INT64: 7, F16: 10, BF16: 16 };

/** All that makes one lowering of a program differ from another. */
export interface Form {
  /** The inputs that come as bits of half precision, since the binding cannot be given either such type. */
  halves: [name: string, type: Dtype][];
  /** Of the attention's layout; 0 without one. */
  tiles: number;
  isApart?: boolean;
  /** ONNX's own Attention operator. WebGPU lacks it, and would hand the work to the CPU. */
  fusesAttention: boolean;
  halfProducts: boolean;
  hasFewRows: boolean;
}

export function lower(graph: Graph, form: Form): void {
  const cast = (value: Value, type: keyof typeof TYPE_CODES): Value =>
    graph.apply("Cast", [value], { to: TYPE_CODES[type] });
  // Without the Reshape, which changes nothing, ONNX Runtime drops a cast that is undone again.
  const rounded = (value: Value, type: Dtype): Value =>
    graph.apply("Reshape", [cast(value, type), graph.apply("Shape", [value])]);
  const sigmoid = (value: Value): Value => graph.apply("Sigmoid", [value]);
  // The Reshape, which changes nothing, stops ONNX Runtime from folding the Transpose into a product.
  const flip = (value: Value): Value => graph.reshape(graph.transpose(value, [1, 0]), [0, -1]);

  const expansions: Expansions = {
    ...attentionInTiles(graph, form),
    Gemm({ inputs, attributes: { isWide, ...attributes } }) {
      const isHalf = form.halfProducts && !isWide;
      // ONNX Runtime copies the second operand into its own order. For few rows that costs as much as the product, so
      // the weights go first.
      if (!isHalf && form.hasFewRows && attributes.transB) {
        const [rows, weights, ...added] = inputs;
        const columns = graph.reshape(graph.apply("Gemm", [weights, rows], attributes), [0, -1]);
        return added.reduce((total, term) => graph.add(total, term), flip(columns));
      }
      if (!isHalf) return graph.apply("Gemm", inputs, attributes);
      const product = graph.apply(
        "Gemm",
        inputs.map((input) => rounded(input, "F16")),
        attributes,
      );
      return graph.toFloat(graph.apply("Reshape", [product, graph.apply("Shape", [product])]));
    },
    // Gemm's own `transA` is a fifth slower than a Transpose of the narrower operand.
    ProductOverRows({ inputs: [left, right], attributes }) {
      if (attributes.leftIsNarrower) return graph.apply("MatMul", [flip(left), right]);
      return graph.transpose(graph.reshape(graph.apply("MatMul", [flip(right), left]), [0, -1]), [1, 0]);
    },
    Silu: ({ inputs: [input] }) => graph.multiply(input, sigmoid(input)),
    SiluGradient({ inputs: [gradient, input] }) {
      const share = sigmoid(input);
      const slope = graph.add(
        share,
        graph.multiply(graph.multiply(input, share), graph.subtract(graph.scalar(1), share)),
      );
      return graph.multiply(gradient, slope);
    },
    // Any logit minus its log-softmax is the log of the total, and ReduceLogSumExp is not vectorized.
    LogSumExp({ inputs: [logits] }) {
      const [logit, logShare] = [logits, graph.apply("LogSoftmax", [logits])].map((rows) => graph.slice(rows, 1, 0, 1));
      return graph.subtract(logit, logShare);
    },
    // ScatterND is faster, but its threads race where an index repeats.
    AddRows({ inputs: [table, indices, rows] }) {
      const spread = graph.apply("Expand", [graph.reshape(indices, [-1, 1]), graph.apply("Shape", [rows])]);
      return graph.apply("ScatterElements", [table, spread, rows], { axis: 0, reduction: "add" });
    },
    // ONNX Runtime's own is not vectorized.
    ReduceSumSquare: ({ inputs: [input, axes] }) => graph.apply("ReduceSum", [graph.multiply(input, input), axes]),
    Sort: ({ inputs: [input] }) =>
      graph.applyMany("TopK", [input, graph.apply("Shape", [input], { start: -1 })], 2, { largest: 0 })[0],
    SumsBefore: ({ inputs: [input] }) => graph.apply("CumSum", [input, graph.integers([-1])], { exclusive: 1 }),
    SumsAfter: ({ inputs: [input] }) =>
      graph.apply("CumSum", [input, graph.integers([-1])], { exclusive: 1, reverse: 1 }),
    ZerosLike: ({ inputs: [input] }) => graph.apply("ConstantOfShape", [graph.apply("Shape", [input])]),
    RoundTo: ({ inputs: [input], attributes }) => graph.toFloat(rounded(input, attributes.type as Dtype)),
  };
  graph.expand(expansions);

  const rest = graph.nodes.splice(0);
  for (const [name, type] of form.halves) {
    if (!graph.inputs.delete(name as Value)) continue;
    const half = graph.apply("BitCast", [graph.input(bitsName(name), "uint16")], { to: TYPE_CODES[type] });
    graph.nodes.push({
      operator: "Cast",
      inputs: [half],
      outputs: [name as Value],
      attributes: { to: TYPE_CODES.F32 },
    });
  }
  graph.nodes.push(...rest);
  for (const [name, type] of graph.inputs) if (type === "layout") graph.inputs.delete(name);
}

export function bitsName(name: string): string {
  return `bits of ${name}`;
}

// Attention over a tree of prompts, one masked tile after another.

/** A tile of short sentences is mostly masked, so it takes about as many queries as each of them has keys. */
const FEWEST_QUERIES = 32;
export const MOST_QUERIES = 128;
const TILE_KEYS = 1024;
const [USUAL_TILES, MOST_TILES] = [8, 32];

export interface TileLayout {
  tiles: number;
  /** Each query has a list of keys to itself, and a tile is a batch of those. */
  isApart?: boolean;
  arrays: Record<string, HostArray>;
}

/** Each number of tiles is a session of its own, so it is a power of two. */
function tileCount(wanted: number, queries: number): number {
  return Math.min(MOST_TILES, 2 ** Math.max(0, Math.ceil(Math.log2(wanted))), 2 ** Math.floor(Math.log2(queries)));
}

/** For a step of generation whose texts share little, where nearly all of a common mask would be zeros. */
function apartLayoutOf(visibility: Visibility): TileLayout | undefined {
  const { queries, parents, positions, block, past, window } = visibility;
  if (past.places || past.count === 0 || queries.some((row) => parents[block.start + row] >= block.start)) return;
  const deepest = queries.reduce((most, row) => Math.max(most, positions[block.start + row]), 1);
  const width = Math.min(deepest, window ?? deepest);
  if (queries.length * width > 2 * keyCount(visibility)) return;
  const tiles = tileCount((queries.length * width) / TILE_KEYS, queries.length);
  const arrays: TileLayout["arrays"] = {};
  for (const [index, { start, end }] of evenSpans(queries.length, tiles).entries()) {
    const own = queries.subarray(start, end);
    const [places, mask] = [new Int32Array(own.length * width), new Uint8Array(own.length * (width + 1))];
    for (const [member, query] of own.entries()) {
      // The last column is the query's own key.
      let column = width;
      eachKeyOf(visibility, query, (place) => {
        if (column < width) places[member * width + column] = place;
        mask[member * (width + 1) + column--] = 1;
      });
    }
    arrays[`queries ${index}`] = listOf(own);
    arrays[`past keys ${index}`] = rowsOfWidth(places, width);
    arrays[`own keys ${index}`] = rowsOfWidth(own, 1);
    arrays[`mask ${index}`] = { values: mask, shape: [own.length, 1, 1, width + 1] };
  }
  return { tiles, isApart: true, arrays };
}

export function layoutOf(visibility: Visibility, fusesAttention: boolean): TileLayout {
  const apart = fusesAttention && apartLayoutOf(visibility);
  if (apart) return apart;
  const { queries, positions, block, past } = visibility;
  const depth = queries.reduce((total, query) => total + positions[block.start + query], 0) / queries.length;
  const tileQueries = Math.min(MOST_QUERIES, Math.max(FEWEST_QUERIES, depth));
  const wanted = Math.max(USUAL_TILES, queries.length / tileQueries, keyCount(visibility) / TILE_KEYS);
  const tiles = tileCount(wanted, queries.length);
  const arrays: TileLayout["arrays"] = {};
  for (const [index, { start, end }] of evenSpans(queries.length, tiles).entries()) {
    const tile = tileOf(visibility, queries.subarray(start, end));
    arrays[`queries ${index}`] = listOf(tile.queries);
    arrays[`keys ${index}`] = listOf(tile.keys);
    arrays[`mask ${index}`] = rowsOfWidth(tile.mask, tile.keys.length);
    if (past.places) continue;
    // For keys that are appended.
    const pastCount = tile.keys.findIndex((place) => place >= past.count);
    arrays[`past keys ${index}`] = listOf(tile.keys.subarray(0, pastCount));
    arrays[`own keys ${index}`] = listOf(tile.keys.subarray(pastCount).map((place) => place - past.count));
  }
  return { tiles, arrays };
}

/** Queries [T, H·d], keys and values [S, G·d], and a mask [T, S]. */
type TileValues = [queries: Value, keys: Value, values: Value, mask: Value];

function attentionInTiles(graph: Graph, form: Form): Expansions {
  const rowsOf = (kind: string, tile: number): Value => graph.input(`${kind} ${tile}`, "int32");
  const appended = new Map<Value, Value[]>();
  const seenIn = (rows: Value, tile: number): Value => {
    const parts = appended.get(rows);
    if (!parts) return graph.gather(rows, rowsOf("keys", tile));
    const seen = parts.map((part, at) => graph.gather(part, rowsOf(at === 0 ? "past keys" : "own keys", tile)));
    return graph.concat(seen, -2);
  };
  const valuesOf = ([queries, keys, values]: Value[], tile: number): TileValues => [
    graph.gather(queries, rowsOf("queries", tile)),
    seenIn(keys, tile),
    seenIn(values, tile),
    graph.input(`mask ${tile}`, "bool"),
  ];
  return {
    Append({ inputs, outputs: [whole] }) {
      appended.set(whole, inputs);
      return [];
    },
    TreeAttention(node) {
      const settings = attentionSettingsOf(node);
      if (form.isApart) {
        // The heads that share keys become rows, so that the keys are read once.
        const { heads, keyValueHeads, headSize } = settings;
        const group = heads / keyValueHeads;
        const turned = (rows: Value, sizes: number[], shape: number[]): Value =>
          graph.reshape(graph.transpose(graph.reshape(rows, [0, ...sizes, headSize]), [0, 2, 1, 3]), [0, ...shape]);
        const asRows = turned(node.inputs[0], [keyValueHeads, group], [group, -1]);
        const mixed = range(form.tiles).map((tile) => {
          const [queries, keys, values, mask] = valuesOf(node.inputs.with(0, asRows), tile);
          const repeated = graph.apply("Expand", [mask, graph.integers([group, 1])]);
          return attentionNode(graph, { ...settings, heads: keyValueHeads }, [queries, keys, values, repeated]);
        });
        return turned(graph.concat(mixed), [group, keyValueHeads], [-1]);
      }
      const mixed = range(form.tiles).map((tile) =>
        form.fusesAttention
          ? fusedAttention(graph, settings, valuesOf(node.inputs, tile))
          : new ComposedAttention(graph, settings, valuesOf(node.inputs, tile)).mixed(),
      );
      return graph.concat(mixed);
    },
    TreeAttentionGradient(node) {
      const [, keys, , , gradient] = node.inputs;
      const zeros = graph.apply("ConstantOfShape", [graph.apply("Shape", [keys])]);
      const ofQueries: Value[] = [];
      let sums = [zeros, zeros];
      for (const tile of range(form.tiles)) {
        const attention = new ComposedAttention(graph, attentionSettingsOf(node), valuesOf(node.inputs, tile));
        const [own, ...ofKeysAndValues] = attention.gradients(graph.gather(gradient, rowsOf("queries", tile)));
        const places = graph.apply("Cast", [graph.reshape(rowsOf("keys", tile), [-1, 1])], { to: TYPE_CODES.INT64 });
        ofQueries.push(own);
        sums = sums.map((sum, index) =>
          graph.apply("ScatterND", [sum, places, ofKeysAndValues[index]], { reduction: "add" }),
        );
      }
      return [graph.concat(ofQueries), ...sums];
    },
  };
}

function fusedAttention(graph: Graph, settings: AttentionSettings, [queries, keys, values, mask]: TileValues): Value {
  const { heads, keyValueHeads, headSize } = settings;
  const batched = (rows: Value, count: number): Value => graph.reshape(rows, [1, -1, count * headSize]);
  const inputs = [batched(queries, heads), batched(keys, keyValueHeads), batched(values, keyValueHeads), mask];
  return graph.reshape(attentionNode(graph, settings, inputs), [-1, heads * headSize]);
}

/** Its inputs have a batch as their first axis. */
function attentionNode(
  graph: Graph,
  { heads, keyValueHeads, scale, softcap }: AttentionSettings,
  inputs: Value[],
): Value {
  return graph.apply("Attention", inputs, {
    q_num_heads: heads,
    kv_num_heads: keyValueHeads,
    scale: { float: scale },
    softcap: { float: softcap },
  });
}

/** One tile, from plain operators. The R query heads that share a key-value head become rows of one matrix. */
class ComposedAttention {
  private readonly group: number;
  /** [G, R·T, d], already scaled */
  private readonly queries: Value;
  /** [G, S, d] */
  private readonly keys: Value;
  private readonly values: Value;
  /** [G, R·T, S]: the scores after their cap and before the mask, and the shares that they give. */
  private readonly scores: Value;
  private readonly shares: Value;

  constructor(
    private readonly graph: Graph,
    private readonly settings: AttentionSettings,
    [queries, keys, values, mask]: TileValues,
  ) {
    this.group = settings.heads / settings.keyValueHeads;
    this.queries = this.byHead(graph.scale(queries, settings.scale), this.group);
    [this.keys, this.values] = [this.byHead(keys, 1), this.byHead(values, 1)];
    this.scores = graph.softcap(this.times(this.queries, this.flip(this.keys)), settings.softcap);
    const penalties = graph.scale(graph.subtract(graph.toFloat(mask), graph.scalar(1)), 1e30);
    const repeated = graph.apply("Tile", [penalties, graph.integers([this.group, 1])]);
    this.shares = graph.apply("Softmax", [graph.add(this.scores, repeated)]);
  }

  mixed(): Value {
    return this.byRow(this.times(this.shares, this.values), this.group);
  }

  /** Of the queries, the keys and the values. */
  gradients(ofMixed: Value): Value[] {
    const { graph, shares, group } = this;
    const { softcap, scale } = this.settings;
    const seed = this.byHead(ofMixed, group);
    const pulls = graph.multiply(this.times(seed, this.flip(this.values)), shares);
    let ofScores = graph.subtract(pulls, graph.multiply(shares, graph.reduce("ReduceSum", pulls, -1)));
    if (softcap) {
      const squares = graph.scale(graph.multiply(this.scores, this.scores), 1 / softcap ** 2);
      ofScores = graph.multiply(ofScores, graph.subtract(graph.scalar(1), squares));
    }
    const parts = [
      graph.scale(this.times(ofScores, this.keys), scale),
      this.times(this.flip(ofScores), this.queries),
      this.times(this.flip(shares), seed),
    ];
    // Joined and cut again, so that the three meet in one node. The runtime orders nodes depth first, and would
    // otherwise finish the queries' gradient while it held every tile's scores for the other two.
    const sizes = graph.concat(parts.map((part) => graph.apply("Shape", [part], { start: 1, end: 2 })));
    const cut = graph.applyMany("Split", [graph.concat(parts, 1), sizes], parts.length, { axis: 1 });
    return cut.map((part, index) => this.byRow(part, index === 0 ? group : 1));
  }

  /** [T, G·count·d] -> [G, count·T, d] */
  private byHead(rows: Value, count: number): Value {
    const { graph } = this;
    const { keyValueHeads, headSize } = this.settings;
    const heads = graph.transpose(graph.reshape(rows, [-1, keyValueHeads, count, headSize]), [1, 2, 0, 3]);
    return graph.reshape(heads, [keyValueHeads, -1, headSize]);
  }

  private byRow(heads: Value, count: number): Value {
    const { graph } = this;
    const { keyValueHeads, headSize } = this.settings;
    const rows = graph.transpose(graph.reshape(heads, [keyValueHeads, count, -1, headSize]), [2, 0, 1, 3]);
    return graph.reshape(rows, [-1, keyValueHeads * count * headSize]);
  }

  private times(left: Value, right: Value): Value {
    return this.graph.apply("MatMul", [left, right]);
  }

  private flip(value: Value): Value {
    return this.graph.transpose(value, [0, 2, 1]);
  }
}
