import { readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, it } from "vitest";
import { openCheckpoint } from "../../src/checkpoint/open.js";
import { readSafetensors } from "../../src/checkpoint/safetensors.js";
import { inspectFile } from "../../src/checkpoint/stored-file.js";
import { storedTensor } from "../../src/checkpoint/stored-tensor.js";
import { memoryTensor } from "../../src/checkpoint/tensor.js";
import { product, range } from "../../src/support/lists.js";
import { scratchFolder } from "../scratch.js";
import { contentsOf, expectRefusal, layout, sameBytes, valuesOf, writeFile } from "./layouts.js";

const fixture = (name) => readFileSync(layout(`torch/${name}.bin`));

function openBytes(bytes, name = "pytorch_model.bin") {
  const folder = scratchFolder();
  writeFile(join(folder, name), bytes);
  writeFile(join(folder, "config.json"), {});
  return openCheckpoint(folder);
}

it.each(["zip", "zip64", "protocol4", "legacy"])("reads shared, offset and strided storages from %s", async (name) => {
  const { tensors } = await openBytes(fixture(name));
  const expected = await readSafetensors(layout("torch/expected.safetensors"));
  expect(await contentsOf(tensors)).toEqual(await contentsOf(expected));
  for (const [tensorName, tensor] of tensors) {
    expect(await tensor.digest()).toBe(
      await memoryTensor(await valuesOf(expected.get(tensorName)), tensor.shape, tensor.dtype).digest(),
    );
  }
});

it("reads sharded .bin files, and the whole file that accelerate gathers from FSDP", async () => {
  const [bin, safetensors] = await Promise.all(["sharded-bin", "tied"].map((name) => openCheckpoint(layout(name))));
  expect(await contentsOf(bin.tensors)).toEqual(await contentsOf(safetensors.tensors));
  expect((await openBytes(fixture("zip"), "pytorch_model_fsdp.bin")).tensors.size).toBe(9);
});

it("reads any range of any view, also of a storage larger than one buffer", async () => {
  const storage = new Float32Array(3 * 2 ** 20).map((_, index) => index);
  const file = await inspectFile(writeFile(join(scratchFolder(), "storage"), new Uint8Array(storage.buffer)));
  const axes = fc.array(fc.tuple(fc.integer({ min: 1, max: 6 }), fc.nat(200_000)), { minLength: 1, maxLength: 3 });
  const property = fc.asyncProperty(axes, fc.nat(), fc.nat(), async (pairs, a, b) => {
    const [shape, strides] = [0, 1].map((side) => pairs.map((pair) => pair[side]));
    const offsets = pairs.reduce(
      (starts, [size, stride]) => starts.flatMap((start) => range(size).map((index) => start + index * stride)),
      [5],
    );
    const first = a % product(shape);
    const count = 1 + (b % (product(shape) - first));
    const values = await valuesOf(storedTensor(file, { dtype: "F32", shape, strides, position: 20 }), first, count);
    return sameBytes(values, Float32Array.from(offsets.slice(first, first + count)));
  });
  await fc.assert(property, { seed: 2, numRuns: 150 });
});

const pickle = (body) => Buffer.from(`\x80\x02${body}`, "latin1");

it.each([
  ["another global", fixture("global"), /Python object "(posix|nt)\.getcwd".*Nothing in it was run/],
  ["a call to eval", pickle("cbuiltins\neval\nX\x01\0\0\x001\x85R."), /"builtins\.eval"/],
  ["a global from the stack", pickle("\x8c\x02os\x8c\x06getcwd\x93."), /"os\.getcwd"/],
  ["an instance", pickle("(ios\ngetcwd\n."), /instruction 105/],
  ["float8", fixture("float8"), /F8_E4M3.*Quantised/],
  ["a trainer's own dictionary", fixture("nested"), /"state_dict", which is not a tensor/],
  ["a tensor larger than its storage", fixture("expanded"), /needs more than the 4 bytes/],
  ["a cut archive", fixture("zip").subarray(0, -30), /cut short/],
  ["a cut legacy file", fixture("legacy").subarray(0, -1), /cut short/],
  ["a plain pickle", pickle("}."), /not written by torch\.save/],
  ["endless nesting", pickle(`N${"\x85".repeat(1_000_001)}.`), /limit of 1000000 instructions/],
  ["an endless pickle", pickle(`X\xff\xff\xff\x7f${"a".repeat(2 ** 24)}`), /limit of 16777216 bytes/],
])("refuses %s", async (_, bytes, message) => {
  await expectRefusal(openBytes(bytes), message);
});
