import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { openCheckpoint } from "../../src/checkpoint/open.js";
import { readSafetensors, writeSafetensors, writeWeights } from "../../src/checkpoint/safetensors.js";
import { scratchFolder } from "../scratch.js";
import { contentsOf, copyOfLayout, layout, randomTensor } from "./layouts.js";

it("writes the very bytes that transformers wrote, whatever the order of the tensors", async () => {
  const original = layout("llama/model.safetensors");
  const folder = join(scratchFolder(), "new");
  await writeWeights(folder, new Map([...(await readSafetensors(original))].reverse()));
  expect(readdirSync(folder)).toEqual(["model.safetensors"]);
  expect(readFileSync(join(folder, "model.safetensors"))).toEqual(readFileSync(original));
});

it("keeps each tensor's type and bits", async () => {
  const file = join(scratchFolder(), "state.safetensors");
  const source = await readSafetensors(layout("rounding.safetensors"));
  await writeSafetensors(file, source);
  const copy = await readSafetensors(file);
  for (const [name, tensor] of source) expect(await copy.get(name).digest()).toBe(await tensor.digest());
});

it("shards, counts elements, and replaces the save that it reads from", async () => {
  const folder = copyOfLayout("llama");
  const before = await openCheckpoint(folder);
  const expected = await contentsOf(before.tensors);
  let elements = 0;
  const progress = { advance: (units) => (elements += units) };
  await writeWeights(folder, before.tensors, { maxShardBytes: 150, progress });

  const { metadata, weight_map: shardOf } = JSON.parse(readFileSync(join(folder, "model.safetensors.index.json")));
  const shards = [...new Set(Object.values(shardOf))];
  expect([elements, metadata.total_size]).toEqual([372, 4 * 372]);
  expect(readdirSync(folder).sort()).toEqual(["config.json", ...shards, "model.safetensors.index.json"]);
  for (const shard of shards) {
    const contents = Object.values(await contentsOf(await readSafetensors(join(folder, shard))));
    expect(contents.length === 1 || contents.flatMap(({ values }) => [...values]).length * 4 <= 150).toBe(true);
  }

  await writeWeights(folder, (await openCheckpoint(folder)).tensors);
  expect(readdirSync(folder).sort()).toEqual(["config.json", "model.safetensors"]);
  expect(await contentsOf((await openCheckpoint(folder)).tensors)).toEqual(expected);
});

it("leaves nothing behind when a tensor cannot be read", async () => {
  const folder = scratchFolder();
  const good = randomTensor([8]);
  const tensors = new Map(Object.entries({ a: good, b: { ...good, read: () => Promise.reject(new Error("lost")) } }));
  await expect(writeWeights(folder, tensors, { maxShardBytes: 32 })).rejects.toThrow("lost");
  expect(readdirSync(folder)).toEqual([]);
});
