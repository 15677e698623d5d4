import { createWriteStream } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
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

/** One row group at a time, which is what bounds the memory. */
export async function* streamParquet(path: string, options: ParquetOptions = {}): AsyncGenerator<Row[]> {
  // Parquet is read from its end, so a compressed file has to be unpacked first.
  const folder = (await isCompressed(path)) ? await mkdtemp(join(tmpdir(), "cptscope-")) : undefined;
  try {
    const unpacked = folder ? join(folder, "unpacked.parquet") : path;
    if (folder) await pipeline(streamBytes(path), createWriteStream(unpacked));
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
