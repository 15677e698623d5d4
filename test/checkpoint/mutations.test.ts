import { readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { afterEach, expect, it, vi } from "vitest";
import { BYTES_PER_ELEMENT } from "../../src/backend/backend.js";
import { openCheckpoint } from "../../src/checkpoint/open.js";
import { InputError } from "../../src/support/errors.js";
import { product } from "../../src/support/lists.js";
import { scratchFolder } from "../scratch.js";
import { layout, valuesOf, writeFile } from "./layouts.js";

afterEach(() => vi.useRealTimers());

it.each([
  ["tied/model.safetensors", "model.safetensors"],
  ["torch/zip.bin", "pytorch_model.bin"],
  ["torch/zip64.bin", "pytorch_model.bin"],
  ["torch/legacy.bin", "pytorch_model.bin"],
])("a mutated %s gives tensors that can be read, or an InputError", async (fixture, name) => {
  // Skips the short wait for a file that has only just been written.
  vi.setSystemTime(0);
  const original = readFileSync(layout(fixture));
  const folder = scratchFolder();
  writeFile(join(folder, "config.json"), {});
  const position = fc.noBias(fc.nat(original.length - 1));
  const edits = fc.array(fc.tuple(position, fc.nat(255)), { minLength: 1, maxLength: 3 });
  const outcomes = new Set();
  const property = fc.asyncProperty(
    edits,
    fc.option(position, { freq: 2 }),
    fc.boolean(),
    async (changes, at, cuts) => {
      const bytes = Buffer.from(original);
      for (const [index, value] of changes) bytes[index] = value;
      if (at !== null && !cuts) bytes.fill(255, at, Math.min(at + 4, bytes.length));
      writeFile(join(folder, name), at !== null && cuts ? bytes.subarray(0, at) : bytes);
      const opened = await openCheckpoint(folder).catch((error) => {
        if (!(error instanceof InputError)) throw error;
      });
      outcomes.add(opened ? "opened" : "refused");
      for (const tensor of opened?.tensors.values() ?? []) {
        expect(product(tensor.shape) * BYTES_PER_ELEMENT[tensor.dtype]).toBeLessThan(bytes.length);
        await valuesOf(tensor);
      }
    },
  );
  await fc.assert(property, { seed: 3, numRuns: 200 });
  expect(outcomes).toEqual(new Set(["opened", "refused"]));
});
