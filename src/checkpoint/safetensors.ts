// The format: a 64-bit length, that many bytes of JSON, then the tensors' bytes with no gaps.

import { BYTES_PER_ELEMENT } from "../backend/backend.js";
import { InputError } from "../support/errors.js";
import { isRecord } from "../support/files.js";
import { product } from "../support/lists.js";
import { isDtype } from "./dtypes.js";
import { damaged, inspectFile, readRange, requireBytes, type StoredFile } from "./stored-file.js";
import { isCountList, MAX_DIMENSIONS, requireFloats, type StoredEntries, storedTensor } from "./stored-tensor.js";
import type { Tensor } from "./tensor.js";

export const LENGTH_BYTES = 8;
const MAX_HEADER_BYTES = 16 * 2 ** 20;

interface HeaderEntry {
  name: string;
  dtype: string;
  shape: number[];
  start: number;
  end: number;
}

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

function parseHeader(file: StoredFile, bytes: Buffer): HeaderEntry[] {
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
