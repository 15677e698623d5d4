// From tokens and positions to the residual stream.
import { type Backend, type DeviceBuffer, type Inputs, listOf, rowsOfWidth, spansOf } from "../backend/backend.js";
import type { Tensor } from "../checkpoint/tensor.js";
import type { Program } from "../graph/graph.js";
import { embeddingSlots, holdsTokens } from "../model/layout.js";
import { tensorOf, type Weights } from "../model/model.js";
import { lookedUp, SECOND_TABLE } from "../model/sublayers/layer-inputs.js";
import type { SharedActivation } from "../model/sublayers/sublayer.js";

/** Rows that lie this close are fetched in one read, of at most so many elements. */
const [GAP_ELEMENTS, READ_ELEMENTS] = [2 ** 13, 2 ** 18];
/** Several blocks at a time, since most of a block's tokens come again in the next. */
const BLOCKS_AT_ONCE = 4;

export interface Lookup {
  name: string;
  tensor: Tensor;
  /** By row of the text. */
  indices: Int32Array;
  scale: number;
  /** Otherwise it holds positions. */
  holdsTokens: boolean;
  /** Where its rows go, if not to the residual stream. */
  sharedAs?: SharedActivation;
}

export function lookupsOf(model: Weights, tokens: Int32Array, positions: Int32Array): Lookup[] {
  const { architecture } = model;
  return embeddingSlots(architecture).map(({ name }) => {
    const [isOfTokens, isSecond] = [holdsTokens(architecture, name), name === SECOND_TABLE];
    const width = (isSecond && architecture.layerInputs?.size) || architecture.hiddenSize;
    return {
      name,
      tensor: tensorOf(model, name),
      indices: isOfTokens ? tokens : positions,
      scale: isOfTokens && architecture.family.scalesEmbeddings ? Math.fround(Math.sqrt(width)) : 1,
      holdsTokens: isOfTokens,
      sharedAs: isSecond ? lookedUp(architecture) : undefined,
    };
  });
}

/** Writes the sum of the tables' rows into `output`, [T, D]. */
export async function embed(tables: readonly Lookup[], output: DeviceBuffer, backend: Backend): Promise<void> {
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
  for (const span of spansOf(tables[0].indices.length, BLOCKS_AT_ONCE * backend.budget.blockRows)) {
    const [inputs, loaded]: [Inputs, DeviceBuffer[]] = [{}, []];
    for (const [index, { tensor, indices }] of tables.entries()) {
      let rows = indices.subarray(span.start, span.end);
      if (backend.loadsWhole(tensor, rows.length)) {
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
