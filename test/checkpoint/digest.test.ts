import { readdirSync, readFileSync, statSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { afterEach, beforeEach, expect, it, vi } from "vitest";
import { readSafetensors, writeSafetensors } from "../../src/checkpoint/safetensors.js";
import { inspectFile } from "../../src/checkpoint/stored-file.js";
import { cachedDigest } from "../../src/checkpoint/stored-tensor.js";
import { memoryTensor } from "../../src/checkpoint/tensor.js";
import { scratchFolder } from "../scratch.js";
import { expectRefusal, randomTensor, writeFile } from "./layouts.js";

let path = "";
let cache = "";
const compute = vi.fn(async () => readFileSync(path, "utf8"));
const digestInNewProcess = async (place = 0) => cachedDigest(await inspectFile(path), place, compute);
const letFileSettle = () => vi.setSystemTime(Date.now() + 3000);

beforeEach(() => {
  path = writeFile(join(scratchFolder(), "weights"), "aaaa");
  cache = scratchFolder();
  vi.stubEnv("CPTSCOPE_CACHE", cache);
  compute.mockClear();
});
afterEach(() => {
  vi.useRealTimers();
  vi.unstubAllEnvs();
});

it.each(["F32", "F16", "BF16"])("is the same for a %s tensor in memory and in a file", async (dtype) => {
  const tensors = new Map([1, 2].map((seed) => [`t${seed}`, randomTensor([2 ** 19 + 1, seed], dtype, seed)]));
  await writeSafetensors(path, tensors);
  letFileSettle();
  for (const [name, stored] of await readSafetensors(path)) {
    expect(await stored.digest()).toBe(await tensors.get(name).digest());
  }
});

it("tells types, shapes and later values apart", async () => {
  const values = new Float32Array(4);
  const tensors = [[[4]], [[2, 2]], [[4], "F16"], [[4], "BF16"]].map((rest) => memoryTensor(values, ...rest));
  const digests = await Promise.all(tensors.map((tensor) => tensor.digest()));
  values[3] = 1;
  expect(new Set([...digests, await tensors[0].digest()]).size).toBe(5);
});

it("is computed once for each tensor of a settled file", async () => {
  letFileSettle();
  const file = await inspectFile(path);
  await Promise.all([cachedDigest(file, 0, compute), cachedDigest(file, 0, compute)]);
  expect(await digestInNewProcess()).toBe("aaaa");
  expect(compute).toHaveBeenCalledTimes(1);
  await digestInNewProcess(1);
  expect(compute).toHaveBeenCalledTimes(2);
});

it("is not kept for a file that has just changed", async () => {
  vi.setSystemTime(statSync(path).ctimeMs + 1900);
  await digestInNewProcess();
  await digestInNewProcess();
  expect(compute).toHaveBeenCalledTimes(2);
  expect(readdirSync(cache)).toEqual([]);
});

it("sees new content of the same size and modification time", async () => {
  utimesSync(path, 1, 1);
  const file = await inspectFile(path);
  letFileSettle();
  await cachedDigest(file, 0, compute);
  utimesSync(writeFile(path, "bbbb"), 1, 1);
  expect(await digestInNewProcess()).toBe("bbbb");
  await expectRefusal(cachedDigest(file, 0, compute), /was changed/);
});

it("recovers from a damaged cache", async () => {
  letFileSettle();
  await digestInNewProcess();
  const log = join(cache, readdirSync(cache, { recursive: true }).at(-1));
  writeFile(log, `${readFileSync(log, "utf8").replace(" aaaa ", " abba ")}\n\0torn`);
  expect([await digestInNewProcess(), await digestInNewProcess()]).toEqual(["aaaa", "aaaa"]);
  expect(compute).toHaveBeenCalledTimes(2);
});

it("works with a cache that cannot be written", async () => {
  vi.stubEnv("CPTSCOPE_CACHE", writeFile(join(cache, "a-file"), ""));
  letFileSettle();
  expect(await digestInNewProcess()).toBe("aaaa");
});
