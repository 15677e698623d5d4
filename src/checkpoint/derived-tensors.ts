// Tensors whose values are worked out from others as they are read: blends, tables with rows from two sources, and
// other cuts of the same values.
import type { Loadable, Span } from "../backend/backend.js";
import { digestOf } from "../support/files.js";
import { product } from "../support/lists.js";
import { roundTo } from "./dtypes.js";
import { type Dtype, digestOfTensor, type Tensor } from "./tensor.js";

/** Their common type, or float32, which holds them all. */
export function typeHolding(...tensors: Tensor[]): Dtype {
  return tensors.every(({ dtype }) => dtype === tensors[0].dtype) ? tensors[0].dtype : "F32";
}

/** `start` + `factor` · (`to` − `from`), rounded to `dtype`. Without `start`, only the difference. */
export function shiftedTensor(
  shift: Loadable["shift"] & { start: Tensor | null; to: Tensor; from: Tensor },
  dtype: Dtype,
): Tensor {
  const { start, to, from } = shift;
  const factor = Math.fround(shift.factor);
  return {
    shape: from.shape,
    dtype,
    file: from.file,
    shift,
    // Rounds after each operation, as the backends do.
    async read(target, firstElement = 0) {
      const other = new Float32Array(target.length);
      await Promise.all([to.read(target, firstElement), from.read(other, firstElement)]);
      for (let at = 0; at < target.length; at++) target[at] = factor * Math.fround(target[at] - other[at]);
      if (start && start !== from) await start.read(other, firstElement);
      if (start) for (let at = 0; at < target.length; at++) target[at] += other[at];
      roundTo(target, dtype);
    },
    digest: async () =>
      digestOf(["shifted", dtype, factor, await start?.digest(), await to.digest(), await from.digest()]),
  };
}

/** `table`, with each run of `count` rows from `row` on replaced by those of `source` from `baseRow` on. Runs may lengthen it. */
export function splicedTensor(
  table: Tensor,
  source: Tensor,
  runs: readonly { baseRow: number; row: number; count: number }[],
): Tensor {
  const width = product(table.shape.slice(1));
  const joined: (typeof runs)[number][] = [];
  for (const run of runs) {
    const last = joined.at(-1);
    if (last && last.row + last.count === run.row && last.baseRow + last.count === run.baseRow) last.count += run.count;
    else joined.push({ ...run });
  }
  return {
    shape: table.shape.with(
      0,
      runs.reduce((most, { row, count }) => Math.max(most, row + count), table.shape[0]),
    ),
    dtype: typeHolding(table, source),
    file: source.file,
    async read(target, firstElement = 0) {
      const left = product(table.shape) - firstElement;
      if (left > 0) await table.read(target.subarray(0, left), firstElement);
      for (const { baseRow, row, count } of joined) {
        const start = Math.max(firstElement, row * width);
        const end = Math.min(firstElement + target.length, (row + count) * width);
        if (start >= end) continue;
        await source.read(target.subarray(start - firstElement, end - firstElement), start + (baseRow - row) * width);
      }
    },
    digest: async () => digestOf(["spliced", await table.digest(), await source.digest(), runs]),
  };
}

/** The same values in the same order. */
export function reshapedTensor(tensor: Tensor, shape: readonly number[]): Tensor {
  const { dtype, file, read, stored, digest } = tensor;
  return { shape, dtype, file, read, stored, digest };
}

/** Matrices of one shape, one below the other. */
export function stackedTensor(parts: readonly Tensor[]): Tensor {
  const size = product(parts[0].shape);
  return {
    shape: parts[0].shape.with(0, parts.length * parts[0].shape[0]),
    dtype: typeHolding(...parts),
    file: parts[0].file,
    parts,
    async read(target, firstElement = 0) {
      for (let done = 0; done < target.length; ) {
        const offset = (firstElement + done) % size;
        const piece = target.subarray(done, done + size - offset);
        await parts[Math.floor((firstElement + done) / size)].read(piece, offset);
        done += piece.length;
      }
    },
    async digest() {
      const digests: string[] = [];
      for (const part of parts) digests.push(await part.digest());
      return digestOf(["stacked", ...digests]);
    },
  };
}

export function rowsOfTensor(tensor: Tensor, { start, end }: Span): Tensor {
  const rows: Tensor = {
    shape: tensor.shape.with(0, end - start),
    dtype: tensor.dtype,
    file: tensor.file,
    read: (target, firstElement = 0) => tensor.read(target, start * product(tensor.shape.slice(1)) + firstElement),
    digest: () => digestOfTensor(rows),
  };
  return rows;
}
