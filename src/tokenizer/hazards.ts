// Faults that the Rust library does not check for, and on which it ends the whole process.
import { isUtf8 } from "node:buffer";
import { flattenSteps, type Pipeline } from "./pipeline.js";

const IS_VALUE = 1 << 31;
const HAS_VALUE = 1 << 8;
const HAS_WIDE_OFFSET = 1 << 9;

/** The first such fault, in words. */
export function hazardIn({ normalizer, decoder, model }: Pipeline): string | undefined {
  const tables = flattenSteps(normalizer).filter((step) => step.type === "Precompiled");
  if (!tables.every((step) => isSoundCharsmap(step.precompiled_charsmap))) {
    return "its table of character replacements is damaged";
  }
  if (flattenSteps(decoder).some((step) => step.type === "Strip" && step.stop !== 0)) {
    return "a decoder that strips the ends of tokens is not supported";
  }
  const prefix = String(model.continuing_subword_prefix ?? "");
  const broken = model.merges?.find(
    ([left, right]) => !right.startsWith(prefix) || !Object.hasOwn(model.vocab, left + right.slice(prefix.length)),
  );
  return broken && `the merge ${JSON.stringify(broken)} gives no token of the vocabulary`;
}

/** SentencePiece's table is a 4-byte length, a double-array trie, then UTF-8 strings that the trie points into. */
function isSoundCharsmap(base64: unknown): boolean {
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
