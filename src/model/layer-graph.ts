// The graph of one layer over one block of rows, which attend tile by tile.
import type { Graph, Value } from "../runtime/graph.js";
import { type Precision, useHalfProducts } from "../runtime/half-precision.js";
import { range } from "../support/lists.js";
import type { Architecture } from "./architecture.js";
import { Decoder, softcapped } from "./decoder.js";
import { attentionWidths } from "./layout.js";

/** All that makes one layer's graph differ from another's. */
export interface LayerForm {
  tiles: number;
  keepsRows: boolean;
  sumsGates: boolean;
  givesFfnInput: boolean;
  attentionScale: number;
  /** ONNX's own Attention operator. Not every device has it, and one that lacks it would hand the work to the CPU. */
  fusesAttention: boolean;
  precision: Precision;
}

/** Queries [T, H·d], keys and values [S, G·d], and a mask [T, S]. */
type TileValues = [queries: Value, keys: Value, values: Value, mask: Value];

export function buildLayer(graph: Graph, architecture: Architecture, layer: number, form: LayerForm): void {
  const gather = (rows: Value, indices: string): Value => graph.apply("Gather", [rows, graph.input(indices, "int32")]);
  const attendInTile = form.fusesAttention ? fusedAttention : composedAttention;

  const attend = (queries: Value, keys: Value, values: Value): Value => {
    graph.output("keys", keys);
    graph.output("values", values);
    const results = range(form.tiles).map((tile) => {
      const visible = (past: string, rows: Value): Value =>
        graph.apply("Concat", [graph.input(past + tile), gather(rows, `keyRows${tile}`)], { axis: 0 });
      return attendInTile(graph, architecture, form.attentionScale, [
        gather(queries, `queryRows${tile}`),
        visible("pastKeys", keys),
        visible("pastValues", values),
        graph.input(`mask${tile}`, "bool"),
      ]);
    });
    return graph.apply("Concat", results, { axis: 0 });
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
  if (form.precision === "float16") useHalfProducts(graph);
}

function fusedAttention(graph: Graph, architecture: Architecture, scale: number, tile: TileValues): Value {
  const widths = attentionWidths(architecture);
  const batched = widths.map((width, index) => graph.reshape(tile[index], [1, -1, width]));
  const mixed = graph.apply("Attention", [...batched, tile[3]], {
    q_num_heads: architecture.heads,
    kv_num_heads: architecture.keyValueHeads,
    scale: { float: scale },
    softcap: { float: architecture.attentionSoftcap ?? 0 },
  });
  return graph.reshape(mixed, [-1, widths[0]]);
}

function composedAttention(graph: Graph, architecture: Architecture, scale: number, tile: TileValues): Value {
  const { heads, keyValueHeads, headSize, attentionSoftcap } = architecture;
  const [queries, keys, values, mask] = tile;
  const byHead = (rows: Value, group: number, order: number[]): Value =>
    graph.transpose(graph.reshape(rows, [-1, keyValueHeads, group, headSize]), order);
  const grouped = byHead(graph.scale(queries, scale), heads / keyValueHeads, [1, 2, 0, 3]); // [G, H/G, T, d]
  const products = graph.apply("MatMul", [grouped, byHead(keys, 1, [1, 2, 3, 0])]); // [G, H/G, T, S]
  const scores = graph.apply("Where", [mask, softcapped(graph, products, attentionSoftcap), graph.scalar(-1e30)]);
  const mixed = graph.apply("MatMul", [graph.apply("Softmax", [scores]), byHead(values, 1, [1, 2, 0, 3])]);
  return graph.reshape(graph.transpose(mixed, [2, 0, 1, 3]), [-1, heads * headSize]);
}
