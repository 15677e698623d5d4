// A tensor, the bytes that store it, and the tensors that lie in memory or are worked out from others as they are read.
import { createHash } from "node:crypto";
import {
  type Backend,
  BYTES_PER_ELEMENT,
  type DeviceBuffer,
  type Dtype,
  type Loadable,
  type Span,
} from "../backend/backend.js";
import { digestOf } from "../support/files.js";
import { product } from "../support/lists.js";
import { narrowInPlace, roundTo } from "./dtypes.js";

/** Says where a tensor's values lie. Holding one costs no memory, and no open file. */
export interface Tensor extends Loadable {
  /** Equal for tensors of equal type, shape and content, wherever they are stored. A LoRA has that of its parts. */
  digest(): Promise<string>;
}

/** 4 MiB of float32: enough to hide the cost of a system call, and small enough to stay in the processor's cache. */
export const CHUNK_ELEMENTS = 2 ** 20;

export function byteLengthOf({ shape, dtype }: Tensor): number {
  return product(shape) * BYTES_PER_ELEMENT[dtype];
}

/** Each chunk is valid until the next is asked for. */
export async function* chunksOfTensor(tensor: Tensor): AsyncGenerator<[values: Float32Array, first: number]> {
  const elements = product(tensor.shape);
  const buffer = new Float32Array(Math.min(elements, CHUNK_ELEMENTS));
  for (let first = 0; first < elements; first += CHUNK_ELEMENTS) {
    const values = buffer.subarray(0, Math.min(CHUNK_ELEMENTS, elements - first));
    await tensor.read(values, first);
    yield [values, first];
  }
}

export function digestPrefix({ dtype, shape }: Tensor): string {
  return JSON.stringify([dtype, shape]);
}

export async function digestOfTensor(tensor: Tensor): Promise<string> {
  const hash = createHash("sha256").update(digestPrefix(tensor));
  for await (const [values] of chunksOfTensor(tensor)) hash.update(narrowInPlace(values, tensor.dtype));
  return hash.digest("hex");
}

/** Reading past a tensor's end would silently give its neighbour's values. */
export function checkReadRange(shape: readonly number[], firstElement: number, count: number): void {
  if (Number.isInteger(firstElement) && firstElement >= 0 && firstElement + count <= product(shape)) return;
  throw new RangeError(`Cannot read ${count} values from element ${firstElement} of a tensor of shape [${shape}].`);
}

/** One that is known by its content, as a stored one is. */
export function tensorFrom({
  read,
  ...rest
}: Omit<Loadable, "read"> & { read(target: Float32Array, first: number): Promise<void> }): Tensor {
  const tensor: Tensor = {
    ...rest,
    async read(target, firstElement = 0) {
      checkReadRange(rest.shape, firstElement, target.length);
      await read(target, firstElement);
    },
    digest: () => digestOfTensor(tensor),
  };
  return tensor;
}

/** A view of `values`, which must not change once a backend has loaded them. Reads are rounded to `dtype`; `values` is left as it is. */
export function memoryTensor(values: Float32Array, shape: readonly number[], dtype: Dtype = "F32"): Tensor {
  if (values.length !== product(shape)) throw new RangeError(`${values.length} values do not fill shape [${shape}].`);
  const read = async (target: Float32Array, first: number): Promise<void> => {
    target.set(values.subarray(first, first + target.length));
    roundTo(target, dtype);
  };
  return tensorFrom({ shape, dtype, file: "memory", read });
}

/** A live view of a float32 buffer, which may go on changing. Its own backend takes it as it lies. */
export function residentTensor(backend: Backend, buffer: DeviceBuffer, shape: readonly number[]): Tensor {
  const width = product(shape.slice(1));
  const read = async (target: Float32Array, first: number): Promise<void> => {
    const rows = { start: Math.floor(first / width), end: Math.ceil((first + target.length) / width) };
    const skipped = first - rows.start * width;
    target.set((await backend.read(backend.view(buffer, rows))).subarray(skipped, skipped + target.length));
  };
  return tensorFrom({ shape, dtype: "F32", file: "memory", resident: { backend, buffer }, read });
}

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

/** `count` consecutive rows from `baseRow` on in one table, which pair with those from `row` on in another. */
export interface RowRun {
  baseRow: number;
  row: number;
  count: number;
}

/** A run that goes on where the one before ends, in both tables, becomes part of it. */
export function joinRuns(runs: readonly RowRun[]): RowRun[] {
  const joined: RowRun[] = [];
  for (const run of runs) {
    const last = joined.at(-1);
    if (last && last.row + last.count === run.row && last.baseRow + last.count === run.baseRow) last.count += run.count;
    else joined.push({ ...run });
  }
  return joined;
}

/** `table`, with the rows of each run replaced by those of `source` from `baseRow` on. Runs may lengthen it. */
export function splicedTensor(table: Tensor, source: Tensor, runs: readonly RowRun[]): Tensor {
  const width = product(table.shape.slice(1));
  const joined = joinRuns(runs);
  const rows = {
    start: joined.reduce((least, { row }) => Math.min(least, row), Infinity),
    end: joined.reduce((most, { row, count }) => Math.max(most, row + count), 0),
  };
  return {
    shape: table.shape.with(0, Math.max(rows.end, table.shape[0])),
    spliced: { table, rows },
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
  const { shape, dtype, file } = tensor;
  const read = (target: Float32Array, first: number) => tensor.read(target, start * product(shape.slice(1)) + first);
  return tensorFrom({ shape: shape.with(0, end - start), dtype, file, read });
}
