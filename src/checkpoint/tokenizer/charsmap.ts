// SentencePiece's table of character replacements: a 4-byte length, a double-array trie, then zero-ended UTF-8 strings.
// The Rust library follows the trie's pointers unchecked, and a bad one ends the whole process, so they are checked here.
import { isUtf8 } from "node:buffer";

const IS_VALUE = 1 << 31;
const HAS_VALUE = 1 << 8;
const HAS_WIDE_OFFSET = 1 << 9;

export function isSoundCharsmap(base64: unknown): boolean {
  if (typeof base64 !== "string") return false;
  const bytes = Buffer.from(base64, "base64");
  if (bytes.length < 8 || bytes.toString("base64") !== base64) return false;
  const units = bytes.readUInt32LE(0) / 4;
  if (!Number.isInteger(units) || units === 0 || 4 + 4 * units > bytes.length) return false;
  const strings = bytes.subarray(4 + 4 * units);
  const unitAt = (position: number): number => bytes.readUInt32LE(4 + 4 * position);
  for (let position = 0; position < units; position++) {
    const unit = unitAt(position);
    if (position > 0 && unit & IS_VALUE) continue;
    const children = position ^ ((unit >>> 10) << (unit & HAS_WIDE_OFFSET ? 8 : 0));
    if ((children | 0xff) >= units) return false;
    if (!(unit & HAS_VALUE)) continue;
    const start = unitAt(children) & ~IS_VALUE;
    if (start >= strings.length || (strings[start] & 0xc0) === 0x80) return false;
  }
  return isUtf8(strings);
}
