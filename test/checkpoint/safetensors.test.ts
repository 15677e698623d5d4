import { appendFileSync, existsSync, readdirSync, renameSync, rmSync, truncateSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { readSafetensors, writeSafetensors } from "../../src/checkpoint/safetensors.js";
import { scratchFolder } from "../scratch.js";
import { expectRefusal, randomTensor, rawSafetensors, sameBytes, valuesOf, writeFile } from "./layouts.js";

const newPath = () => join(scratchFolder(), "weights.safetensors");
const floats = (...values) => new Uint8Array(Float32Array.from(values).buffer);
const pair = (start = 0) => ({ dtype: "F32", shape: [2], data_offsets: [start, start + 8] });

async function saved(tensor, path = newPath()) {
  await writeSafetensors(path, new Map([["weight", tensor]]));
  return (await readSafetensors(path)).get("weight");
}

describe("reading", () => {
  it.each(["F32", "F16", "BF16"])("gives any range of a long %s tensor, and writes nowhere else", async (dtype) => {
    const length = 2 ** 20 + 1001;
    const source = randomTensor([length], dtype);
    const [whole, tensor] = [await valuesOf(source), await saved(source)];
    const bounds = fc.tuple(fc.nat(length), fc.nat(length));
    const property = fc.asyncProperty(bounds, async ([a, b]) => {
      const [first, end] = [Math.min(a, b), Math.max(a, b)];
      const buffer = new Float32Array(end - first + 2).fill(7);
      await tensor.read(buffer.subarray(1, -1), first);
      return sameBytes(buffer.subarray(1, -1), whole.subarray(first, end)) && buffer[0] === 7 && buffer.at(-1) === 7;
    });
    await fc.assert(property, { seed: 1, numRuns: 15, examples: [[[0, length]], [[length, length]]] });
  });

  it.each([0, 1, 2, 3])("takes data that starts %i bytes further on", async (padding) => {
    const header = { half: { dtype: "BF16", shape: [], data_offsets: [0, 2] }, full: pair(2) };
    const data = Buffer.concat([Uint8Array.of(0xc0, 0x3f), floats(3, -4)]);
    const tensors = await readSafetensors(
      writeFile(newPath(), rawSafetensors(JSON.stringify(header) + " ".repeat(padding), data)),
    );
    expect([...(await valuesOf(tensors.get("half"))), ...(await valuesOf(tensors.get("full")))]).toEqual([1.5, 3, -4]);
  });

  it("reaches past 4 GiB, within a tensor and after it", async () => {
    const bytes = 5 * 2 ** 30;
    const header = rawSafetensors({
      large: { dtype: "F32", shape: [2 ** 20, 1280], data_offsets: [0, bytes] },
      after: pair(bytes),
    });
    const path = writeFile(newPath(), header);
    truncateSync(path, header.length + bytes - 4);
    appendFileSync(path, floats(1, 2, 3));
    const tensors = await readSafetensors(path);
    expect([...(await valuesOf(tensors.get("large"), bytes / 4 - 2))]).toEqual([0, 1]);
    expect([...(await valuesOf(tensors.get("after")))]).toEqual([2, 3]);
  });

  it.each([-1, 0.5, 3])("refuses two values from element %d of four", async (first) => {
    await expect(valuesOf(await saved(randomTensor([4])), first, 2)).rejects.toThrow(RangeError);
  });

  it.runIf(existsSync("/proc/self/fd"))("holds no file open", async () => {
    const openFiles = async () => {
      const tensor = await saved(randomTensor([2 ** 17]));
      await Promise.all([valuesOf(tensor), valuesOf(tensor, 5, 5), tensor.digest()]);
      return readdirSync("/proc/self/fd").length;
    };
    // The first digest starts the hashing thread, which has descriptors of its own.
    const before = await openFiles();
    expect(await openFiles()).toBe(before);
  });

  const other = rawSafetensors({ weight: pair() }, floats(3, 4));
  it.each([
    ["overwritten", (path) => writeFile(path, other)],
    ["replaced", (path) => renameSync(writeFile(`${path}.new`, other), path)],
    ["cut", (path) => truncateSync(path, 10)],
    ["removed", (path) => rmSync(path)],
  ])("refuses a file that was %s after opening", async (_, change) => {
    const path = writeFile(newPath(), rawSafetensors({ weight: pair() }, floats(1, 2)));
    const tensor = (await readSafetensors(path)).get("weight");
    change(path);
    await expectRefusal(valuesOf(tensor), /weights\.safetensors was changed/);
    await expectRefusal(tensor.digest(), /was changed/);
  });
});

it.each([
  ["an empty file", new Uint8Array(), /cut short/],
  ["a cut header", rawSafetensors({ a: pair() }).subarray(0, 20), /cut short/],
  ["cut data", rawSafetensors({ a: pair() }, floats(1)), /cut short: it has 66 bytes and needs at least 70/],
  ["bytes left over", rawSafetensors({ a: pair() }, floats(1, 2, 3)), /accounts for/],
  ["a file of zeros", new Uint8Array(100), /not JSON/],
  ["an error page", "<!DOCTYPE html><p>Not found", /not a safetensors file.*limit/],
  ["an LFS pointer", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", /git lfs pull/],
  ["overlapping tensors", rawSafetensors({ a: pair(), b: pair(4) }, floats(1, 2, 3)), /b starts at byte 4/],
  ["a wrong shape", rawSafetensors({ a: { ...pair(), shape: [3] } }, floats(1, 2)), /does not fit F32/],
  ["negative sizes", rawSafetensors({ a: { ...pair(), shape: [-1, -2] } }, floats(1, 2)), /a lacks/],
  ["deep nesting", rawSafetensors(`{"a":${"[".repeat(1e5)}${"]".repeat(1e5)}}`), /a lacks/],
  ["integers", rawSafetensors({ a: { ...pair(), dtype: "I32" } }, floats(1, 2)), /a as I32.*Quantised/],
  ["doubles", rawSafetensors({ a: { ...pair(), dtype: "F64", shape: [1] } }, floats(1, 2)), /F64.*Save the model/],
])("refuses %s", async (_, content, message) => {
  await expectRefusal(readSafetensors(writeFile(newPath(), content)), message);
});
