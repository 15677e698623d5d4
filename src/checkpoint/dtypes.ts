// Conversions work on bit patterns, so that narrowing undoes widening exactly, NaN payloads included.
import { BYTES_PER_ELEMENT, type Dtype } from "../backend/backend.js";

export function isDtype(name: string): name is Dtype {
  return Object.hasOwn(BYTES_PER_ELEMENT, name);
}

const FLOAT_INFINITY = 0x7f800000;
const HALF_INFINITY = 0x7c00;
const EXPONENT_BIAS_DIFFERENCE = (127 - 15) << 23;

const FLOAT_BITS_OF_HALF = Int32Array.from({ length: 2 ** 16 }, (_, half) => {
  const sign = (half & 0x8000) << 16;
  const magnitude = half & 0x7fff;
  if (magnitude >= HALF_INFINITY) return sign | FLOAT_INFINITY | (magnitude << 13);
  if (magnitude >= 0x400) return sign | ((magnitude << 13) + EXPONENT_BIAS_DIFFERENCE);
  return sign | bitsOf(Float32Array.of(magnitude * 2 ** -24))[0];
});

function bitsOf(values: Float32Array): Int32Array {
  return new Int32Array(values.buffer, values.byteOffset, values.length);
}

/** The end of `values`' own memory, where stored bytes must be put for `widenInPlace`. */
export function landingBytes(values: Float32Array, dtype: Dtype): Uint8Array {
  const length = values.length * BYTES_PER_ELEMENT[dtype];
  return new Uint8Array(values.buffer, values.byteOffset + values.byteLength - length, length);
}

/** Going forwards, each write ends at or before the next unread value. */
export function widenInPlace(values: Float32Array, dtype: Dtype): void {
  if (dtype === "F32") return;
  const [bits, halves] = [bitsOf(values), landedHalves(values)];
  // After this many single values, the rest lie in whole, aligned groups of eight.
  const singles = values.length % 8;
  for (let index = 0; index < singles; index++) {
    bits[index] = dtype === "BF16" ? halves[index] << 16 : FLOAT_BITS_OF_HALF[halves[index]];
  }
  const widenGroups = dtype === "BF16" ? widenBrainFloats : widenHalves;
  widenGroups(bits.subarray(singles));
}

function landedHalves(values: Float32Array): Uint16Array {
  return new Uint16Array(values.buffer, values.byteOffset + 2 * values.length, values.length);
}

// Every pass over a model goes through these two loops. They take whole words, two values each, from the array
// that they write, which V8 compiles far better than a loop from one typed array to another.

function widenBrainFloats(bits: Int32Array): void {
  const end = bits.length | 0;
  for (let from = end >> 1, to = 0; from < end; from += 4, to += 8) {
    const a = bits[from];
    const b = bits[from + 1];
    const c = bits[from + 2];
    const d = bits[from + 3];
    bits[to] = a << 16;
    bits[to + 1] = a & ~0xffff;
    bits[to + 2] = b << 16;
    bits[to + 3] = b & ~0xffff;
    bits[to + 4] = c << 16;
    bits[to + 5] = c & ~0xffff;
    bits[to + 6] = d << 16;
    bits[to + 7] = d & ~0xffff;
  }
}

function widenHalves(bits: Int32Array): void {
  const table = FLOAT_BITS_OF_HALF;
  const end = bits.length | 0;
  for (let from = end >> 1, to = 0; from < end; from += 2, to += 4) {
    const a = bits[from];
    const b = bits[from + 1];
    bits[to] = table[a & 0xffff];
    bits[to + 1] = table[a >>> 16];
    bits[to + 2] = table[b & 0xffff];
    bits[to + 3] = table[b >>> 16];
  }
}

/** Rounds to nearest even and returns the bytes to store, which lie where `landingBytes` says. Spoils `values`. */
export function narrowInPlace(values: Float32Array, dtype: Dtype): Uint8Array {
  if (dtype !== "F32") {
    const [bits, halves] = [bitsOf(values), landedHalves(values)];
    if (dtype === "BF16")
      for (let index = bits.length - 1; index >= 0; index--) halves[index] = brainFloatOf(bits[index]);
    else for (let index = bits.length - 1; index >= 0; index--) halves[index] = halfOf(bits[index]);
  }
  return landingBytes(values, dtype);
}

function brainFloatOf(bits: number): number {
  const high = bits >>> 16;
  if ((bits & 0x7fffffff) > FLOAT_INFINITY) return high & 0x7f ? high : high | 0x40;
  return ((bits + 0x7fff + (high & 1)) | 0) >>> 16;
}

function halfOf(bits: number): number {
  const sign = (bits >>> 16) & 0x8000;
  const magnitude = bits & 0x7fffffff;
  if (magnitude > FLOAT_INFINITY) return sign | HALF_INFINITY | ((magnitude >>> 13) & 0x3ff || 0x200);
  const exponent = magnitude >>> 23;
  if (exponent > 112) return sign | Math.min(HALF_INFINITY, shiftToEven(magnitude - EXPONENT_BIAS_DIFFERENCE, 13));
  // Below 2^-14 halves are subnormal, and below 2^-25 they are zero.
  return exponent < 102 ? sign : sign | shiftToEven((magnitude & 0x7fffff) | 0x800000, 126 - exponent);
}

function shiftToEven(value: number, places: number): number {
  return (value + (1 << (places - 1)) - 1 + ((value >>> places) & 1)) >>> places;
}

/** Replaces each value with the nearest that `dtype` holds, ties to even. */
export function roundTo(values: Float32Array, dtype: Dtype): void {
  narrowInPlace(values, dtype);
  widenInPlace(values, dtype);
}
