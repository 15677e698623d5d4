import { expect, test } from "vitest";
import { COPY, listOf } from "../../src/backend/backend.js";
import { OnnxBackend } from "../../src/backend/onnx/backend.js";
import { Pool } from "../../src/backend/onnx/sessions.js";
import { memoryTensor } from "../../src/checkpoint/tensor.js";
import { range, sum } from "../../src/support/lists.js";
import { Random } from "../../src/support/random.js";

const MEBI = 2 ** 20;

function poolWithSpares(...sizes) {
  const pool = new Pool();
  for (const { memory } of sizes.map((bytes) => pool.take(bytes))) pool.give(memory);
  return pool;
}

test.each([
  [[1500], "loosely", 1500],
  [[1000, 1200], "loosely", 1000],
  [[1000, 1200], "exactly", 1000],
  [[999, 1501], "loosely", "new"],
  [[1200], "exactly", "new"],
])("of the spares %j, 1000 bytes taken %s get: %s", (spares, fit, expected) => {
  const { memory, isNew } = poolWithSpares(...spares).take(1000, fit);
  expect([memory.byteLength, isNew]).toEqual(expected === "new" ? [1000, true] : [expected, false]);
});

/** Eight buffers at a time, as for texts of many lengths. Memory that the pool has released has no bytes left. */
function lendForTexts(fit) {
  const [pool, random, made] = [new Pool(), new Random(0), new Set()];
  let mostHeld = 0;
  for (const _ of range(60)) {
    const bytes = 2 * MEBI + random.below(6 * MEBI);
    const lent = range(8).map(() => pool.take(bytes, fit).memory);
    expect(new Set(lent.filter(({ byteLength }) => byteLength >= bytes)).size).toBe(8);
    for (const memory of lent) made.add(memory);
    mostHeld = Math.max(mostHeld, sum([...made].map(({ byteLength }) => byteLength)));
    for (const memory of lent) pool.give(memory);
  }
  pool.shrinkTo(0);
  expect(sum([...made].map(({ byteLength }) => byteLength))).toBe(0);
  return { made: made.size, mostHeld };
}

test("changing sizes share spare memory, and what is held stays near the most that was lent", () => {
  const [loose, exact] = [lendForTexts("loosely"), lendForTexts("exactly")];
  expect(loose.made).toBeLessThan(exact.made / 2);
  expect(loose.mostHeld).toBeLessThanOrEqual((8 * 8 + 32) * MEBI);
});

test("a buffer in larger memory that was used before has only its own values", async () => {
  const backend = new OnnxBackend({ threads: 1 });
  const read = async (buffer) => [...(await backend.read(buffer))];
  const values = listOf(Float32Array.of(1, 2, 3, 4));
  const dirty = await backend.load(memoryTensor(new Float32Array(6).fill(9), [6]));
  const memory = dirty.values.buffer;
  backend.free(dirty);

  const zeros = backend.zeros([4]);
  expect(zeros.values.buffer).toBe(memory);
  expect(await read(zeros)).toEqual([0, 0, 0, 0]);
  await backend.run(COPY, { values }, { copy: zeros });
  expect(await read(zeros)).toEqual([1, 2, 3, 4]);
  backend.free(zeros);

  const { copy } = await backend.run(COPY, { values: listOf(Float32Array.of(5, 6, 7, 8, 9)) });
  backend.keep(copy);
  expect(copy.values.buffer).toBe(memory);
  expect(await read(copy)).toEqual([5, 6, 7, 8, 9]);
  backend.free(copy);

  // Weights are read into the whole of their memory.
  expect(await read(await backend.load(memoryTensor(values.values, [4])))).toEqual([1, 2, 3, 4]);
});
