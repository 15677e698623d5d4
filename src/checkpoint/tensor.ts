// A tensor, and the bytes that store it: what is hashed and what is written.

import { createHash } from "node:crypto";
import { BYTES_PER_ELEMENT, type Dtype, type Loadable } from "../backend/backend.js";
import { product } from "../support/lists.js";
import { narrowInPlace } from "./dtypes.js";

export type { Dtype };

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
export async function* bytesOfTensor(tensor: Tensor): AsyncGenerator<Uint8Array> {
  const elements = product(tensor.shape);
  const buffer = new Float32Array(Math.min(elements, CHUNK_ELEMENTS));
  for (let first = 0; first < elements; first += CHUNK_ELEMENTS) {
    const values = buffer.subarray(0, Math.min(CHUNK_ELEMENTS, elements - first));
    await tensor.read(values, first);
    yield narrowInPlace(values, tensor.dtype);
  }
}

export function digestPrefix({ dtype, shape }: Tensor): string {
  return JSON.stringify([dtype, shape]);
}

export async function digestOfTensor(tensor: Tensor, chunks = bytesOfTensor(tensor)): Promise<string> {
  const hash = createHash("sha256").update(digestPrefix(tensor));
  for await (const chunk of chunks) hash.update(chunk);
  return hash.digest("hex");
}

/** Reading past a tensor's end would silently give its neighbour's values. */
export function checkReadRange(shape: readonly number[], firstElement: number, count: number): void {
  if (Number.isInteger(firstElement) && firstElement >= 0 && firstElement + count <= product(shape)) return;
  throw new RangeError(`Cannot read ${count} values from element ${firstElement} of a tensor of shape [${shape}].`);
}
