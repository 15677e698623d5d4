// From tokens and positions to the residual stream, and from its gradient back to the tables.
import { type Backend, type DeviceBuffer, type Inputs, listOf, rowsOfWidth, spansOf } from "../backend/backend.js";
import type { Tensor } from "../checkpoint/tensor.js";
import type { Program } from "../graph/graph.js";
import { embeddingSlots } from "../model/layout.js";
import { tensorOf, type Weights } from "../model/model.js";
import { groupBy, range } from "../support/lists.js";
import type { GradientSums } from "./gradient-sums.js";

/** Rows that lie this close are fetched in one read, of at most so many elements. */
const [GAP_ELEMENTS, READ_ELEMENTS] = [2 ** 13, 2 ** 18];
/** Several blocks at a time, since most of a block's tokens come again in the next. */
const BLOCKS_AT_ONCE = 4;

interface Table {
  name: string;
  tensor: Tensor;
  /** By row of the text. */
  indices: Int32Array;
  scale: number;
}

function tablesOf(model: Weights, tokens: Int32Array, positions: Int32Array): Table[] {
  const { family, hiddenSize } = model.architecture;
  return embeddingSlots(model.architecture).map(({ name }, index) => ({
    name,
    tensor: tensorOf(model, name),
    indices: index === 0 ? tokens : positions,
    scale: index === 0 && family.scalesEmbeddings ? Math.fround(Math.sqrt(hiddenSize)) : 1,
  }));
}

/** Writes each token's embedding into `output`, [T, D]. */
export async function embed(
  model: Weights,
  tokens: Int32Array,
  positions: Int32Array,
  output: DeviceBuffer,
  backend: Backend,
): Promise<void> {
  const tables = tablesOf(model, tokens, positions);
  const program: Program = {
    key: `embed ${tables.map(({ scale }) => scale)}`,
    build(graph) {
      const terms = tables.map(({ scale }, index) =>
        graph.scale(
          graph.toFloat(graph.gather(graph.input(`table ${index}`), graph.input(`rows ${index}`, "int32"))),
          scale,
        ),
      );
      graph.output("hidden", terms.reduce(graph.add.bind(graph)));
    },
  };
  for (const span of spansOf(tokens.length, BLOCKS_AT_ONCE * backend.budget.blockRows)) {
    const [inputs, loaded]: [Inputs, DeviceBuffer[]] = [{}, []];
    for (const [index, { tensor, indices }] of tables.entries()) {
      let rows = indices.subarray(span.start, span.end);
      if (backend.retains(tensor)) {
        loaded.push(await backend.load(tensor));
        inputs[`table ${index}`] = loaded[loaded.length - 1];
      } else {
        const distinct = Int32Array.from(new Set(rows)).sort();
        const places = new Map(Array.from(distinct, (row, place) => [row, place]));
        inputs[`table ${index}`] = rowsOfWidth(await readRows(tensor, distinct), tensor.shape[1]);
        rows = rows.map((row) => places.get(row) as number);
      }
      inputs[`rows ${index}`] = listOf(rows);
    }
    await backend.run(program, inputs, { hidden: backend.view(output, span) });
    backend.free(...loaded);
  }
}

/** `rows` are ascending. */
async function readRows(table: Tensor, rows: Int32Array): Promise<Float32Array> {
  const width = table.shape[1];
  const values = new Float32Array(rows.length * width);
  const buffer = new Float32Array(Math.max(width, READ_ELEMENTS));
  const joins = (first: number, next: number): boolean =>
    (rows[next] - rows[next - 1]) * width <= GAP_ELEMENTS && (rows[next] + 1 - rows[first]) * width <= buffer.length;
  for (let first = 0, end = 1; first < rows.length; first = end++) {
    while (end < rows.length && joins(first, end)) end++;
    await table.read(buffer.subarray(0, (rows[end - 1] + 1 - rows[first]) * width), rows[first] * width);
    for (let place = first; place < end; place++) {
      const from = (rows[place] - rows[first]) * width;
      values.set(buffer.subarray(from, from + width), place * width);
    }
  }
  return values;
}

/** `gradient` is that of the residual stream, [T, D]. The lookup gives none to the token `frozenToken`. */
export async function addEmbeddingGradients(
  model: Weights,
  { tokens, positions, frozenToken }: { tokens: Int32Array; positions: Int32Array; frozenToken?: unknown },
  gradient: DeviceBuffer,
  sums: GradientSums,
  backend: Backend,
): Promise<void> {
  const { vocabularyRows } = backend.budget;
  for (const [table, { name, tensor, indices, scale }] of tablesOf(model, tokens, positions).entries()) {
    if (!sums.wants(name)) continue;
    const program: Program = {
      key: `gradient of embeddings ${scale}`,
      build(graph) {
        const rows = graph.scale(graph.gather(graph.input("gradient"), graph.input("rows", "int32")), scale);
        graph.output("new sum", graph.apply("AddRows", [graph.input("sum"), graph.input("places", "int32"), rows]));
      },
    };
    const counted = range(indices.length).filter((row) => table > 0 || indices[row] !== frozenToken);
    for (const [slice, rows] of groupBy(counted, (row) => Math.floor(indices[row] / vocabularyRows))) {
      const start = slice * vocabularyRows;
      const piece = sums.open(name, tensor.shape, { start, end: Math.min(tensor.shape[0], start + vocabularyRows) });
      const places = Int32Array.from(rows, (row) => indices[row] - start);
      const inputs = { gradient, sum: piece.buffer, rows: listOf(Int32Array.from(rows)), places: listOf(places) };
      await backend.run(program, inputs, { "new sum": piece.buffer });
      await sums.close([piece]);
    }
  }
}
