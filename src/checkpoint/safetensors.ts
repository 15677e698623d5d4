// Reads and writes safetensors: a 64-bit length, that many bytes of JSON, then the tensors' bytes with no gaps.
import { open, readdir, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { BYTES_PER_ELEMENT, type Span } from "../backend/backend.js";
import { InputError } from "../support/errors.js";
import { isRecord, jsonText, writeAllAtomically, writeAtomically } from "../support/files.js";
import { inBatches, product, sum } from "../support/lists.js";
import type { Progress } from "../support/reporter.js";
import { isDtype, narrowInPlace } from "./dtypes.js";
import { damaged, inspectFile, readRange, requireBytes, type StoredFile } from "./stored-file.js";
import { isCountList, MAX_DIMENSIONS, requireFloats, type StoredEntries, storedTensor } from "./stored-tensor.js";
import { byteLengthOf, chunksOfTensor, type Tensor } from "./tensor.js";

const LENGTH_BYTES = 8;
const MAX_HEADER_BYTES = 16 * 2 ** 20;

/** The tensors of one file, under the names it stores. Reads the header only. */
export async function readSafetensors(file: string): Promise<Map<string, Tensor>> {
  const entries = await readSafetensorsEntries(await inspectFile(file));
  return new Map([...entries].map(([name, entry]) => [name, requireFloats(name, entry)]));
}

export async function readSafetensorsEntries(file: StoredFile): Promise<StoredEntries> {
  const headerBytes = Number((await readRange(file, 0, LENGTH_BYTES)).readBigUInt64LE());
  if (headerBytes > MAX_HEADER_BYTES) {
    throw new InputError(
      `${file.path} is not a safetensors file, or its header of ${headerBytes} bytes is past the limit of ` +
        `${MAX_HEADER_BYTES}. Copy it again, or save the model in smaller shards.`,
    );
  }
  const header = parseHeader(file, await readRange(file, LENGTH_BYTES, headerBytes));
  const dataStart = LENGTH_BYTES + headerBytes;
  let filled = 0;
  for (const { name, start, end } of header.toSorted((a, b) => a.start - b.start || a.end - b.end)) {
    if (start !== filled) throw damaged(file, `${name} starts at byte ${start} of the data, not at ${filled}`);
    filled = end;
  }
  requireBytes(file, dataStart + filled);
  if (dataStart + filled < file.size) {
    throw damaged(file, `it has ${file.size} bytes, but its header accounts for ${dataStart + filled}`);
  }
  return new Map(
    header.map(({ name, dtype, shape, start }) => [
      name,
      isDtype(dtype)
        ? storedTensor(file, { dtype, shape, position: dataStart + start })
        : { foreignType: dtype, file: file.path },
    ]),
  );
}

function parseHeader(file: StoredFile, bytes: Buffer): (Span & { name: string; dtype: string; shape: number[] })[] {
  let header: unknown;
  try {
    header = JSON.parse(bytes.toString("utf8"));
  } catch {
    throw damaged(file, "its header is not JSON");
  }
  if (!isRecord(header)) throw damaged(file, "its header is not a JSON object");
  return Object.entries(header)
    .filter(([name]) => name !== "__metadata__")
    .map(([name, entry]) => {
      const { dtype, shape, data_offsets: offsets } = isRecord(entry) ? entry : ({} as Record<string, unknown>);
      if (typeof dtype !== "string" || !isCountList(shape) || !isCountList(offsets) || offsets.length !== 2) {
        throw damaged(file, `${name} lacks a type, a shape of up to ${MAX_DIMENSIONS} sizes, or two offsets`);
      }
      const [start, end] = offsets;
      if (isDtype(dtype) ? end - start !== product(shape) * BYTES_PER_ELEMENT[dtype] : end < start) {
        throw damaged(file, `${name} has ${end - start} bytes, which does not fit ${dtype} of shape [${shape}]`);
      }
      return { name, dtype, shape, start, end };
    });
}

type NamedTensor = readonly [name: string, tensor: Tensor];

const DEFAULT_SHARD_BYTES = 5e9;
const SINGLE_FILE = "model.safetensors";
const INDEX_FILE = `${SINGLE_FILE}.index.json`;
const WEIGHT_FILE = /^model(-\d+-of-\d+)?\.safetensors(\.index\.json)?$/;

/**
 * Writes `model.safetensors`, or shards and their index, in place of any that `directory` holds.
 * The bytes do not depend on the order of `tensors`. `progress` advances by elements; the caller finishes it.
 */
export async function writeWeights(
  directory: string,
  tensors: ReadonlyMap<string, Tensor>,
  { maxShardBytes = DEFAULT_SHARD_BYTES, progress }: { maxShardBytes?: number; progress?: Progress } = {},
): Promise<void> {
  const shards = inBatches(sortedByName(tensors), ([, tensor]) => byteLengthOf(tensor), maxShardBytes);
  const padded = (count: number): string => String(count).padStart(5, "0");
  const names = shards.map((_, index) =>
    shards.length === 1 ? SINGLE_FILE : `model-${padded(index + 1)}-of-${padded(shards.length)}.safetensors`,
  );
  await writeAllAtomically(shards.map((shard, index) => [join(directory, names[index]), bytesOfFile(shard, progress)]));
  if (shards.length > 1) {
    const index = {
      metadata: { total_size: sum([...tensors.values()].map(byteLengthOf)) },
      weight_map: Object.fromEntries(shards.flatMap((shard, index) => shard.map(([name]) => [name, names[index]]))),
    };
    await writeAtomically(join(directory, INDEX_FILE), jsonText(index));
    names.push(INDEX_FILE);
  }
  // Left in place, an earlier save's index or single file would be loaded instead of this one.
  for (const name of await readdir(directory)) {
    if (WEIGHT_FILE.test(name) && !names.includes(name)) await rm(join(directory, name));
  }
  await syncFolder(directory);
}

/** The file appears whole or not at all. */
export async function writeSafetensors(file: string, tensors: ReadonlyMap<string, Tensor>): Promise<void> {
  await writeAtomically(file, bytesOfFile(sortedByName(tensors)));
  await syncFolder(dirname(file));
}

function sortedByName(tensors: ReadonlyMap<string, Tensor>): NamedTensor[] {
  return [...tensors].sort(([a], [b]) => (a < b ? -1 : 1));
}

async function* bytesOfFile(tensors: NamedTensor[], progress?: Progress): AsyncGenerator<Uint8Array> {
  // Wide types first keeps every tensor aligned, for readers that map the file.
  const ordered = tensors.toSorted(([, a], [, b]) => BYTES_PER_ELEMENT[b.dtype] - BYTES_PER_ELEMENT[a.dtype]);
  yield encodeHeader(ordered);
  for (const [, tensor] of ordered) {
    for await (const [values] of chunksOfTensor(tensor)) {
      yield narrowInPlace(values, tensor.dtype);
      progress?.advance(values.length);
    }
  }
}

function encodeHeader(tensors: NamedTensor[]): Buffer {
  let end = 0;
  const entries = tensors.map(([name, tensor]) => {
    const start = end;
    end += byteLengthOf(tensor);
    return [name, { dtype: tensor.dtype, shape: tensor.shape, data_offsets: [start, end] }];
  });
  const json = JSON.stringify({ __metadata__: { format: "pt" }, ...Object.fromEntries(entries) });
  const paddedLength = Math.ceil(Buffer.byteLength(json) / 8) * 8;
  const header = Buffer.alloc(LENGTH_BYTES + paddedLength, " ");
  header.writeBigUInt64LE(BigInt(paddedLength));
  header.write(json, LENGTH_BYTES);
  return header;
}

/** Makes the renames last through a power cut. */
async function syncFolder(directory: string): Promise<void> {
  try {
    const handle = await open(directory, "r");
    await handle.sync().finally(() => handle.close());
  } catch {
    // Windows and some network file systems cannot sync a folder.
  }
}
