// Parquet and Arrow files. They are read one batch of rows at a time, which is what bounds the memory.
import { mkdtemp, open, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { type Field, Type, tableFromIPC } from "@uwdata/flechette";
import { asyncBufferFromFile, parquetMetadataAsync, parquetReadObjects, parquetSchema } from "hyparquet";
import { compressors as codecs } from "hyparquet-compressors";
import { InputError, messageOf } from "../support/errors.js";
import { sum } from "../support/lists.js";
import type { Row } from "./columns.js";
import { MEBI, streamBytes, streamStoredBytes, unpackerFor } from "./text-file.js";
import { zstdCodec } from "./zstd.js";

const MAX_ROW_GROUP_BYTES = 1024 * MEBI;

interface ParquetOptions {
  /** Picks the columns to read from the file's own. */
  choose?: (columns: string[]) => string[];
  /** Limits on the whole file, for callers that keep every row. */
  maxBytes?: number;
  maxRows?: number;
  /** Gains the names of the fields that hold floats. */
  floats?: Set<string>;
  /** Which row groups to decode. Default: all. */
  keepsGroup?: (index: number, count: number) => boolean;
}

export async function* streamParquet(path: string, options: ParquetOptions = {}): AsyncGenerator<Row[]> {
  // Parquet is read from its end, so a compressed file has to be unpacked first.
  const folder = (await isCompressed(path)) ? await mkdtemp(join(tmpdir(), "cptscope-")) : undefined;
  try {
    const unpacked = folder ? join(folder, "unpacked.parquet") : path;
    if (folder) await writeFile(unpacked, streamBytes(path));
    yield* streamRowGroups(path, unpacked, options);
  } finally {
    if (folder) await rm(folder, { recursive: true, force: true });
  }
}

async function isCompressed(path: string): Promise<boolean> {
  for await (const head of streamStoredBytes(path)) return !!unpackerFor(head);
  return false;
}

async function* streamRowGroups(path: string, unpacked: string, options: ParquetOptions): AsyncGenerator<Row[]> {
  const { choose = (columns) => columns, maxBytes = Infinity, maxRows = Infinity, keepsGroup = () => true } = options;
  try {
    const file = await asyncBufferFromFile(unpacked);
    const metadata = await parquetMetadataAsync(file);
    const columns = choose(parquetSchema(metadata).children.map((child) => child.element.name));
    for (const { meta_data: chunk } of metadata.row_groups[0]?.columns ?? []) {
      const name = chunk?.path_in_schema.findLast(
        (part, depth) => depth === 0 || !["list", "element", "item"].includes(part),
      );
      if (name && (chunk?.type === "DOUBLE" || chunk?.type === "FLOAT")) options.floats?.add(name);
    }
    const sizes = metadata.row_groups.map((group) =>
      sum(
        group.columns.map(({ meta_data: chunk }) =>
          chunk && columns.includes(chunk.path_in_schema[0]) ? Number(chunk.total_uncompressed_size) : 0,
        ),
      ),
    );
    if (sum(sizes) > maxBytes || metadata.num_rows > maxRows) {
      throw new InputError(`${path} is past the limit of ${maxBytes} bytes or ${maxRows} rows. Use a part of it.`);
    }
    if (sizes.some((size) => size > MAX_ROW_GROUP_BYTES)) {
      throw new InputError(
        `${path} has a row group of more than ${MAX_ROW_GROUP_BYTES} bytes, the limit. Write it with smaller groups.`,
      );
    }
    const compressors = { ...codecs, ZSTD: await zstdCodec() };
    let rowStart = 0;
    for (const [index, group] of metadata.row_groups.entries()) {
      const rowEnd = rowStart + Number(group.num_rows);
      if (rowEnd > rowStart && keepsGroup(index, metadata.row_groups.length)) {
        yield await parquetReadObjects({ file, metadata, columns, rowStart, rowEnd, compressors });
      }
      rowStart = rowEnd;
    }
  } catch (error) {
    if (error instanceof InputError) throw error;
    throw new InputError(
      `${path} is not a whole Parquet file (${messageOf(error)}). Copy or download it again; in a clone, run "git lfs pull".`,
    );
  }
}

const MAX_MESSAGE_BYTES = 1024 * MEBI;
const PREFIX_BYTES = 8;

/** The fourth field of a message's header, which is a FlatBuffer table. */
function bodyBytesOf(header: Buffer): number {
  const table = header.readUInt32LE(0);
  const fields = table - header.readInt32LE(table);
  const offset = header.readUInt16LE(fields) > 10 ? header.readUInt16LE(fields + 10) : 0;
  return offset && Number(header.readBigInt64LE(table + offset));
}

function floatsIn({ name, type }: Field): string[] {
  if (type.typeId === Type.Float) return [name];
  const children: Field[] = "children" in type ? type.children : [];
  return children.flatMap((child) => floatsIn(type.typeId === Type.Struct ? child : { ...child, name }));
}

/** As the `datasets` library saves them, one message at a time. `floats` gains the names of the fields that hold floats. */
export async function* streamArrow(path: string, floats?: Set<string>): AsyncGenerator<Row[]> {
  const file = await open(path);
  const read = async (length: number): Promise<Buffer> => {
    if (length > MAX_MESSAGE_BYTES) throw new Error(`a batch has over ${MAX_MESSAGE_BYTES} bytes, the limit`);
    const { buffer, bytesRead } = await file.read(Buffer.alloc(length), 0, length);
    if (bytesRead < length) throw new Error("it ends too soon");
    return buffer;
  };
  try {
    // The schema, and any dictionaries.
    let preamble: Buffer = Buffer.alloc(0);
    for (let prefix = await read(PREFIX_BYTES); prefix.readUInt32LE(4) > 0; prefix = await read(PREFIX_BYTES)) {
      if (prefix.toString("latin1").startsWith("ARROW1")) continue;
      const header = await read(prefix.readUInt32LE(4));
      const bytes = Buffer.concat([preamble, prefix, header, await read(bodyBytesOf(header))]);
      const table = tableFromIPC(bytes, { useBigInt: true });
      for (const name of table.schema.fields.flatMap(floatsIn)) floats?.add(name);
      if (table.numRows === 0) preamble = bytes;
      else yield table.toArray();
    }
  } catch (error) {
    throw new InputError(
      `${path} cannot be read as Arrow (${messageOf(error)}). Copy it again, or save it as Parquet.`,
    );
  } finally {
    await file.close();
  }
}
