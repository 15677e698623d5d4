import { cpSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect } from "vitest";
import { writeWeights } from "../../src/checkpoint/safetensors.js";
import { memoryTensor } from "../../src/checkpoint/tensor.js";
import { InputError } from "../../src/support/errors.js";
import { product } from "../../src/support/lists.js";
import { Random } from "../../src/support/random.js";
import { scratchFolder } from "../scratch.js";

export function layout(path) {
  return fileURLToPath(new URL(`../fixtures/layouts/${path}`, import.meta.url));
}

export function copyOfLayout(path, target = join(scratchFolder(), "model")) {
  cpSync(layout(path), target, { recursive: true });
  return target;
}

export function writeFile(path, content) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, typeof content === "string" || content instanceof Uint8Array ? content : JSON.stringify(content));
  return path;
}

export function editJson(path, changes) {
  writeFile(path, { ...JSON.parse(readFileSync(path, "utf8")), ...changes });
}

export function randomTensor(shape, dtype = "F32", seed = 1) {
  const random = new Random(seed);
  const values = new Float32Array(product(shape)).map(() => random.uniform() - 0.5);
  return memoryTensor(values, shape, dtype);
}

export async function modelFolder(tensors, config = {}) {
  const folder = scratchFolder();
  await writeWeights(folder, new Map(Object.entries(tensors)));
  writeFile(join(folder, "config.json"), config);
  return folder;
}

/** A safetensors file with its header exactly as given, and so with no padding. */
export function rawSafetensors(header, data = new Uint8Array()) {
  const json = Buffer.from(typeof header === "string" ? header : JSON.stringify(header));
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(json.length));
  return Buffer.concat([length, json, data]);
}

export async function valuesOf(tensor, first = 0, count = product(tensor.shape) - first) {
  const values = new Float32Array(count);
  await tensor.read(values, first);
  return values;
}

export async function contentsOf(tensors) {
  const contents = {};
  for (const [name, tensor] of tensors) contents[name] = { shape: tensor.shape, values: await valuesOf(tensor) };
  return contents;
}

export function sameBytes(a, b) {
  return Buffer.from(a.buffer, a.byteOffset, a.byteLength).equals(Buffer.from(b.buffer, b.byteOffset, b.byteLength));
}

export async function expectRefusal(promise, message) {
  await expect(promise).rejects.toThrow(InputError);
  await expect(promise).rejects.toThrow(message);
}
