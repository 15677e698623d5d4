import { BYTES_PER_ELEMENT } from "../backend/backend.js";
import { InputError } from "../support/errors.js";
import { isCount } from "../support/files.js";
import { cachedDigest } from "./digest-cache.js";
import { landingBytes, widenInPlace } from "./dtypes.js";
import { hashInBackground } from "./hashing.js";
import { type ReadBytes, type StoredFile, withFile } from "./stored-file.js";
import { gatherStrided, isRowMajor } from "./strides.js";
import {
  byteLengthOf,
  CHUNK_ELEMENTS,
  checkReadRange,
  type Dtype,
  digestOfTensor,
  digestPrefix,
  type Tensor,
} from "./tensor.js";

export const MAX_DIMENSIONS = 8;
/** A smaller tensor is hashed sooner than a thread is asked. */
const BACKGROUND_BYTES = 2 ** 17;

interface Placement {
  dtype: Dtype;
  shape: readonly number[];
  /** Of the first element, in bytes from the start of the file. */
  position: number;
  /** In elements. Row-major when left out. */
  strides?: readonly number[];
}

/** A tensor of a type that we do not read. Harmless as a mask buffer, fatal as a weight. */
interface ForeignTensor {
  foreignType: string;
  file: string;
}

/** What a weight file holds, under the names it stores. */
export type StoredEntries = Map<string, Tensor | ForeignTensor>;

export function requireFloats(name: string, entry: Tensor | ForeignTensor): Tensor {
  if (!("foreignType" in entry)) return entry;
  const remedy =
    entry.foreignType === "F64"
      ? "Save the model in one of those."
      : "Quantised weights cannot be studied: use the checkpoint from before quantisation.";
  throw new InputError(`${entry.file} stores ${name} as ${entry.foreignType}, not F32, F16 or BF16. ${remedy}`);
}

export function isCountList(value: unknown): value is number[] {
  return Array.isArray(value) && value.length <= MAX_DIMENSIONS && value.every(isCount);
}

export function storedTensor(file: StoredFile, placement: Placement): Tensor {
  const { dtype, shape, position } = placement;
  const width = BYTES_PER_ELEMENT[dtype];
  const strides = placement.strides && !isRowMajor(shape, placement.strides) ? placement.strides : undefined;

  async function readRun(read: ReadBytes, target: Float32Array, firstElement: number): Promise<void> {
    for (let done = 0; done < target.length; done += CHUNK_ELEMENTS) {
      const chunk = target.subarray(done, done + CHUNK_ELEMENTS);
      await read(landingBytes(chunk, dtype), position + (firstElement + done) * width);
      widenInPlace(chunk, dtype);
    }
  }

  async function* bytesOnDisk(): AsyncGenerator<Uint8Array> {
    const length = byteLengthOf(tensor);
    const buffer = new Uint8Array(Math.min(length, CHUNK_ELEMENTS * width));
    for (let done = 0; done < length; done += buffer.length) {
      const chunk = buffer.subarray(0, length - done);
      await withFile(file, (read) => read(chunk, position + done));
      yield chunk;
    }
  }

  async function readStored(target: Uint8Array, firstElement: number): Promise<void> {
    checkReadRange(shape, firstElement, target.length / width);
    await withFile(file, (read) => read(target, position + firstElement * width));
  }

  async function hash(): Promise<string> {
    if (strides) return digestOfTensor(tensor);
    const job = { path: file.realPath, position, length: byteLengthOf(tensor), prefix: digestPrefix(tensor) };
    const digest = job.length >= BACKGROUND_BYTES ? await withFile(file, () => hashInBackground(job)) : null;
    return digest ?? digestOfTensor(tensor, bytesOnDisk());
  }

  const tensor: Tensor = {
    shape,
    dtype,
    file: file.path,
    async read(target: Float32Array, firstElement = 0): Promise<void> {
      checkReadRange(shape, firstElement, target.length);
      await withFile(file, (read) =>
        strides
          ? gatherStrided({ shape, strides }, target, firstElement, (run, first) => readRun(read, run, first))
          : readRun(read, target, firstElement),
      );
    },
    stored: strides ? undefined : { path: file.realPath, position, stamp: file.stamp, read: readStored },
    digest: (): Promise<string> => cachedDigest(file, placement, hash),
  };
  return tensor;
}
