// A tensor that lies in a weight file: its values, and its digest.
import { appendFile, mkdir, readFile } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { dirname, join } from "node:path";
import { Worker } from "node:worker_threads";
import { BYTES_PER_ELEMENT, type Dtype } from "../backend/backend.js";
import { InputError } from "../support/errors.js";
import { cacheFolder, digestOf, isCount } from "../support/files.js";
import { product, sum } from "../support/lists.js";
import { landingBytes, widenInPlace } from "./dtypes.js";
import { type ReadBytes, type StoredFile, withFile } from "./stored-file.js";
import { byteLengthOf, CHUNK_ELEMENTS, checkReadRange, digestOfTensor, digestPrefix, type Tensor } from "./tensor.js";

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

  async function readStored(target: Uint8Array, firstElement: number): Promise<void> {
    checkReadRange(shape, firstElement, target.length / width);
    await withFile(file, (read) => read(target, position + firstElement * width));
  }

  async function hash(): Promise<string> {
    if (strides) return digestOfTensor(tensor);
    const job = { path: file.realPath, position, length: byteLengthOf(tensor), prefix: digestPrefix(tensor) };
    const digest = job.length >= BACKGROUND_BYTES ? await withFile(file, () => hashInBackground(job)) : null;
    return digest ?? digestOfTensor(tensor);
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

// PyTorch saves a transposed or sliced tensor as a view of its storage. This reads such a view in row-major order.

interface View {
  shape: readonly number[];
  strides: readonly number[];
}

function rowMajorStrides(shape: readonly number[]): number[] {
  return shape.map((_, axis) => product(shape.slice(axis + 1)));
}

function isRowMajor(shape: readonly number[], strides: readonly number[]): boolean {
  return rowMajorStrides(shape).every((stride, axis) => shape[axis] === 1 || stride === strides[axis]);
}

/** The number of storage elements from a view's first value to its last. */
export function spanOf({ shape, strides }: View): number {
  return product(shape) === 0 ? 0 : 1 + sum(shape.map((size, axis) => (size - 1) * strides[axis]));
}

/** Halves the wanted rows along their widest axis until a piece's storage fits one buffer, then copies from that. */
async function gatherStrided(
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

// Hashing a large model takes most of a minute, so digests are kept: one small log for each state of each weight file.
// Lines are appended without locks. Each carries a check, so a torn or damaged one is just a miss.

const FORMAT_VERSION = 1;
/** The coarsest file times in use. A younger file could change again and keep its stamp. */
const SETTLING_MS = 2000;

const digestsOfFile = new WeakMap<StoredFile, Promise<Map<string, string | Promise<string>>>>();

/** `place` is JSON that tells one tensor of `file` from the others. */
export async function cachedDigest(file: StoredFile, place: unknown, compute: () => Promise<string>): Promise<string> {
  if (Date.now() - file.changedAtMs < SETTLING_MS) return compute();
  await withFile(file, async () => {});
  const fileKey = digestOf([file.realPath, file.stamp]);
  const log = join(cacheFolder(), `tensor-digests-v${FORMAT_VERSION}`, fileKey);
  const loading = digestsOfFile.get(file) ?? readLog(log);
  digestsOfFile.set(file, loading);
  const digests = await loading;

  const key = digestOf([fileKey, place]);
  const known = digests.get(key);
  if (known) return known;
  const computing = compute();
  digests.set(key, computing);
  try {
    await appendToLog(log, key, await computing);
  } catch (error) {
    digests.delete(key);
    throw error;
  }
  return computing;
}

async function readLog(log: string): Promise<Map<string, string | Promise<string>>> {
  const text = await readFile(log, "latin1").catch(() => "");
  const lines = text.split("\n").map((line) => line.split(" "));
  const intact = lines.filter(([key, digest, check]) => check === digestOf([key, digest]));
  return new Map(intact.map(([key, digest]) => [key, digest]));
}

async function appendToLog(log: string, key: string, digest: string): Promise<void> {
  try {
    await mkdir(dirname(log), { recursive: true });
    await appendFile(log, `\n${key} ${digest} ${digestOf([key, digest])}`);
  } catch {
    // A full or read-only cache only costs time.
  }
}

// Hashes stored tensors in threads of their own, since ONNX Runtime blocks this one while it computes.

const THREAD = new URL("../../dist/checkpoint/hashing-thread.js", import.meta.url);
/** Beyond this the disk is the limit. */
const MOST_THREADS = Math.min(4, Math.ceil(availableParallelism() / 2));
const IDLE_MS = 500;

export interface HashingJob {
  path: string;
  position: number;
  length: number;
  /** Hashed before the bytes. */
  prefix: string;
}

interface Thread {
  worker: Worker;
  /** In the order of the jobs. */
  waiting: ((digest: string | null) => void)[];
  idle?: NodeJS.Timeout;
}

const threads = new Set<Thread>();

/** Null where the bytes could not be read. The caller then reads them itself, to say why. */
function hashInBackground(job: HashingJob): Promise<string | null> {
  const [least] = [...threads].sort((a, b) => a.waiting.length - b.waiting.length);
  const thread = least && (least.waiting.length === 0 || threads.size >= MOST_THREADS) ? least : startThread();
  clearTimeout(thread.idle);
  thread.worker.ref();
  thread.worker.postMessage(job);
  return new Promise((resolve) => thread.waiting.push(resolve));
}

function startThread(): Thread {
  // The caller's options for Node, such as --eval, are not meant for the thread.
  const thread: Thread = { worker: new Worker(THREAD, { execArgv: [] }), waiting: [] };
  const end = (): void => {
    threads.delete(thread);
    for (const resolve of thread.waiting.splice(0)) resolve(null);
    void thread.worker.terminate();
  };
  thread.worker.on("error", end).on("message", (digest: string | null) => {
    thread.waiting.shift()?.(digest);
    if (thread.waiting.length > 0) return;
    thread.worker.unref();
    thread.idle = setTimeout(end, IDLE_MS).unref();
  });
  threads.add(thread);
  return thread;
}
