// PyTorch saves a transposed or sliced tensor as a view of its storage. This reads such a view in row-major order.
import { product, sum } from "../support/lists.js";
import { CHUNK_ELEMENTS } from "./tensor.js";

interface View {
  shape: readonly number[];
  strides: readonly number[];
}

function rowMajorStrides(shape: readonly number[]): number[] {
  return shape.map((_, axis) => product(shape.slice(axis + 1)));
}

export function isRowMajor(shape: readonly number[], strides: readonly number[]): boolean {
  return rowMajorStrides(shape).every((stride, axis) => shape[axis] === 1 || stride === strides[axis]);
}

/** The number of storage elements from a view's first value to its last. */
export function spanOf({ shape, strides }: View): number {
  return product(shape) === 0 ? 0 : 1 + sum(shape.map((size, axis) => (size - 1) * strides[axis]));
}

/** Halves the wanted rows along their widest axis until a piece's storage fits one buffer, then copies from that. */
export async function gatherStrided(
  { shape, strides }: View,
  target: Float32Array,
  firstElement: number,
  readStorage: (run: Float32Array, firstInStorage: number) => Promise<void>,
): Promise<void> {
  if (target.length === 0) return;
  const targetStrides = rowMajorStrides(shape);
  const firstRow = Math.floor(firstElement / targetStrides[0]);
  const rows = shape.with(0, Math.ceil((firstElement + target.length) / targetStrides[0]) - firstRow);
  const buffer = new Float32Array(Math.min(CHUNK_ELEMENTS, spanOf({ shape: rows, strides })));
  // Copied as integers, which keeps the bits of a NaN.
  const bufferBits = new Int32Array(buffer.buffer);
  const targetBits = new Int32Array(target.buffer, target.byteOffset, target.length);

  function copy(piece: readonly number[], axis: number, from: number, to: number): void {
    const [fromStep, toStep, isLast] = [strides[axis], targetStrides[axis], axis === piece.length - 1];
    for (let index = 0; index < piece[axis]; index++, from += fromStep, to += toStep) {
      if (!isLast) copy(piece, axis + 1, from, to);
      else if (to >= 0 && to < targetBits.length) targetBits[to] = bufferBits[from];
    }
  }

  async function gather(piece: readonly number[], from: number, to: number): Promise<void> {
    const span = spanOf({ shape: piece, strides });
    if (span <= buffer.length) {
      await readStorage(buffer.subarray(0, span), from);
      return copy(piece, 0, 0, to);
    }
    const widths = piece.map((size, axis) => (size - 1) * strides[axis]);
    const axis = widths.indexOf(Math.max(...widths));
    const half = Math.floor(piece[axis] / 2);
    await gather(piece.with(axis, half), from, to);
    await gather(piece.with(axis, piece[axis] - half), from + half * strides[axis], to + half * targetStrides[axis]);
  }

  await gather(rows, firstRow * strides[0], firstRow * targetStrides[0] - firstElement);
}
