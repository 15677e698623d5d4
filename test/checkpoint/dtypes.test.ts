import { describe, expect, it } from "vitest";
import { landingBytes, narrowInPlace, roundTo, widenInPlace } from "../../src/checkpoint/dtypes.js";
import { readSafetensors } from "../../src/checkpoint/safetensors.js";
import { layout, sameBytes, valuesOf } from "./layouts.js";

describe.each(["F16", "BF16"])("%s", (dtype) => {
  it("is read and rounded as PyTorch does, at ties, subnormals and overflow", async () => {
    const tensors = await readSafetensors(layout("rounding.safetensors"));
    const rounded = await valuesOf(tensors.get(`${dtype}.rounded`));
    expect(tensors.get(`${dtype}.stored`).dtype).toBe(dtype);
    expect(await valuesOf(tensors.get(`${dtype}.stored`))).toEqual(rounded);
    const values = await valuesOf(tensors.get(`${dtype}.exact`));
    roundTo(values, dtype);
    expect(values).toEqual(rounded);
  });

  it("gets every bit pattern back from widening and narrowing, inside a larger buffer", () => {
    const patterns = Uint16Array.from({ length: 2 ** 16 }, (_, bits) => bits);
    const buffer = new Float32Array(patterns.length + 2).fill(7);
    const values = buffer.subarray(1, -1);
    landingBytes(values, dtype).set(new Uint8Array(patterns.buffer));
    widenInPlace(values, dtype);
    expect(sameBytes(narrowInPlace(values, dtype), patterns)).toBe(true);
    expect([buffer[0], buffer.at(-1)]).toEqual([7, 7]);
  });

  it("keeps a NaN whose payload is all in the dropped bits", () => {
    const values = new Float32Array(Uint32Array.of(0x7f800001, 0xffffffff).buffer);
    roundTo(values, dtype);
    expect([...values]).toEqual([Number.NaN, Number.NaN]);
  });
});
