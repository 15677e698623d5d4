import type { Tensor } from "../checkpoint/tensor.js";
import { groupBy, range } from "../support/lists.js";
import type { Architecture } from "./architecture.js";
import { embeddingsName } from "./layout.js";
import { type Model, tensorOf } from "./model.js";

/** Rows that lie this close are fetched in one read. */
const READ_ELEMENTS = 2 ** 18;

/** Writes each token's embedding into `output`, [T, D]. Only the parts of the table that are needed are read. */
export async function embed(
  model: Model,
  tokens: Int32Array,
  positions: Int32Array,
  output: Float32Array,
): Promise<void> {
  const { family } = model.architecture;
  output.fill(0);
  const scale = embeddingScale(model.architecture);
  await addRows(tensorOf(model, embeddingsName(model.architecture)), tokens, scale, output);
  if (family.positions) await addRows(tensorOf(model, `${family.positions}.weight`), positions, 1, output);
}

export function embeddingScale({ family, hiddenSize }: Architecture): number {
  return family.scalesEmbeddings ? Math.fround(Math.sqrt(hiddenSize)) : 1;
}

async function addRows(table: Tensor, indices: Int32Array, scale: number, output: Float32Array): Promise<void> {
  const width = table.shape[1];
  const rowsPerRead = Math.ceil(READ_ELEMENTS / width);
  const buffer = new Float32Array(rowsPerRead * width);
  for (const rows of groupBy(range(indices.length), (row) => Math.floor(indices[row] / rowsPerRead)).values()) {
    const first = rows.reduce((least, row) => Math.min(least, indices[row]), Infinity);
    const last = rows.reduce((most, row) => Math.max(most, indices[row]), 0);
    await table.read(buffer.subarray(0, (last - first + 1) * width), first * width);
    for (const row of rows) {
      const [from, to] = [(indices[row] - first) * width, row * width];
      for (let column = 0; column < width; column++) output[to + column] += scale * buffer[from + column];
    }
  }
}
