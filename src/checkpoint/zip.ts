// Finds where the members of an uncompressed zip archive lie, so that tensors can be read from it in place.
import { InputError } from "../support/errors.js";
import { cutShort, damaged, readRange, type StoredFile } from "./stored-file.js";

export interface ZipMember {
  position: number;
  length: number;
}

export const ZIP_MAGIC = "PK\x03\x04";
const MAX_DIRECTORY_BYTES = 4 * 2 ** 20;
const END_BYTES = 22;
const ZIP64_LOCATOR_BYTES = 20;
const MAX_COMMENT_BYTES = 0xffff;
const ENTRY_BYTES = 46;
const LOCAL_HEADER_BYTES = 30;
/** In a 32-bit field, says that the value is in the zip64 extra field. */
const OVERFLOWED = 0xffffffff;

export async function listZip(file: StoredFile): Promise<Map<string, ZipMember>> {
  const directory = await readDirectory(file);
  const members = new Map<string, ZipMember>();
  for (let at = 0; at < directory.length; ) {
    if (at + ENTRY_BYTES > directory.length || directory.toString("latin1", at, at + 4) !== "PK\x01\x02") {
      throw damaged(file, "its zip directory is broken");
    }
    const nameEnd = at + ENTRY_BYTES + directory.readUInt16LE(at + 28);
    const extraEnd = nameEnd + directory.readUInt16LE(at + 30);
    const name = directory.toString("utf8", at + ENTRY_BYTES, nameEnd);
    if (directory.readUInt16LE(at + 10) !== 0) {
      throw new InputError(`${file.path} is a compressed archive. Load it in PyTorch and save it as safetensors.`);
    }
    const wideValues = zip64Values(directory.subarray(nameEnd, extraEnd));
    const [length, , headerPosition] = [24, 20, 42].map((field) => {
      const narrow = directory.readUInt32LE(at + field);
      const value = narrow === OVERFLOWED ? wideValues.shift() : narrow;
      if (value === undefined) throw damaged(file, `${name} lacks its 64-bit size or position`);
      return value;
    });
    const header = await readRange(file, headerPosition, LOCAL_HEADER_BYTES);
    const position = headerPosition + LOCAL_HEADER_BYTES + header.readUInt16LE(26) + header.readUInt16LE(28);
    if (header.toString("latin1", 0, 4) !== ZIP_MAGIC || position + length > file.size) {
      throw damaged(file, `${name} is not where the zip directory says`);
    }
    members.set(name, { position, length });
    at = extraEnd + directory.readUInt16LE(at + 32);
  }
  return members;
}

async function readDirectory(file: StoredFile): Promise<Buffer> {
  const tailLength = Math.min(file.size, ZIP64_LOCATOR_BYTES + END_BYTES + MAX_COMMENT_BYTES);
  const tail = await readRange(file, file.size - tailLength, tailLength);
  const end = tail.lastIndexOf("PK\x05\x06", undefined, "latin1");
  if (end < 0 || end + END_BYTES > tail.length) throw cutShort(file, "the zip directory at its end is missing");
  let length = tail.readUInt32LE(end + 12);
  let position = tail.readUInt32LE(end + 16);
  const locator = end - ZIP64_LOCATOR_BYTES;
  if (locator >= 0 && tail.toString("latin1", locator, locator + 4) === "PK\x06\x07") {
    const record = await readRange(file, Number(tail.readBigUInt64LE(locator + 8)), 56);
    length = Number(record.readBigUInt64LE(40));
    position = Number(record.readBigUInt64LE(48));
  }
  if (length > MAX_DIRECTORY_BYTES) {
    throw damaged(file, `its zip directory has ${length} bytes, and the limit is ${MAX_DIRECTORY_BYTES}`);
  }
  return readRange(file, position, length);
}

/** In the order size, compressed size, position; only those that overflowed are there. */
function zip64Values(extra: Buffer): number[] {
  const values: number[] = [];
  for (let at = 0; at + 4 <= extra.length; ) {
    const end = Math.min(extra.length, at + 4 + extra.readUInt16LE(at + 2));
    if (extra.readUInt16LE(at) === 1) {
      for (let field = at + 4; field + 8 <= end; field += 8) values.push(Number(extra.readBigUInt64LE(field)));
    }
    at = end;
  }
  return values;
}
