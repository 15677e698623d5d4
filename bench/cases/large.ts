// Llama 2's shapes, in files of their real size. The hub is taken to be the later half of the layers.
import { link, mkdir, rm, statfs, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { writeSafetensors } from "../../dist/checkpoint/safetensors.js";
import type { Tensor } from "../../dist/checkpoint/tensor.js";
import { countParameters, type Slot, slotsOf, storedName } from "../../dist/model/layout.js";
import { tensorOf } from "../../dist/model/model.js";
import { InputError } from "../../dist/support/errors.js";
import { groupBy } from "../../dist/support/lists.js";
import { formatBytes } from "../../dist/support/settings.js";
import type { Bench, CaseResult } from "../case.js";
import { runOurs } from "../child.js";
import { finding, GIBI } from "../findings.js";
import { floresSample, floresTokenizer } from "../inputs/texts.js";
import { randomModel } from "../inputs/weights.js";
import { runRounds, type Standing } from "../rounds.js";

const MEMORY_TARGETS: Record<string, number> = { "7b": 4 * GIBI, "13b": 6 * GIBI };

/** One shard for each layer. Outside the hub, the base's shards are links to the checkpoint's. */
async function writePair(
  bench: Bench,
  shape: string,
  folder: string,
): Promise<{ base: string; model: string; take: string }> {
  const [model, base] = ["checkpoint", "base"].map((name, seed) => ({
    ...randomModel(shape, seed, bench.layers),
    folder: join(folder, name),
  }));
  const { architecture } = model;
  const slots = slotsOf(architecture);
  const firstOfHub = Math.floor(architecture.layers.length / 2);
  const isInHub = ({ layer }: Slot): boolean => layer !== null && layer >= firstOfHub;

  const needed = 2 * (countParameters(slots) + countParameters(slots.filter(isInHub)));
  const { bavail, bsize } = await statfs(bench.temporary);
  if (bavail * bsize < needed + GIBI) {
    throw new InputError(`${shape} needs ${formatBytes(needed)} of disk. Pass a --scratch folder with more room.`);
  }
  console.error(`  writing ${formatBytes(needed)} for ${shape}`);
  for (const side of [model, base]) await mkdir(side.folder, { recursive: true });
  const shardOf: Record<string, string> = {};
  for (const [layer, own] of groupBy(slots, (slot) => slot.layer)) {
    const shard = `model-${layer ?? "outer"}.safetensors`;
    for (const side of isInHub(own[0]) ? [model, base] : [model]) {
      const tensors = own.map(({ name }): [string, Tensor] => [storedName(architecture, name), tensorOf(side, name)]);
      await writeSafetensors(join(side.folder, shard), new Map(tensors));
    }
    if (!isInHub(own[0])) await link(join(model.folder, shard), join(base.folder, shard));
    for (const { name } of own) shardOf[storedName(architecture, name)] = shard;
  }
  const tokenizer = await floresTokenizer(bench);
  for (const side of [model, base]) {
    await writeFile(join(side.folder, "model.safetensors.index.json"), JSON.stringify({ weight_map: shardOf }));
    await writeFile(join(side.folder, "config.json"), JSON.stringify(side.config));
    await tokenizer.saveTo(side.folder);
  }
  return { base: base.folder, model: model.folder, take: `layers@${firstOfHub}-${architecture.layers.length - 1}` };
}

export async function large(bench: Bench): Promise<CaseResult> {
  const { repeats = 1, pairs = 3 } = bench.sizes;
  const parallel = await floresSample(bench, pairs);
  const standings: Standing[] = [];
  for (const shape of bench.shapes) {
    const folder = join(bench.temporary, shape);
    try {
      const job = { ...(await writePair(bench, shape, folder)), parallel };
      standings.push(
        ...(await runRounds(bench, repeats, { [shape]: () => runOurs(bench, "retrievalAndSwap", job) })).standings,
      );
    } finally {
      await rm(folder, { recursive: true, force: true });
    }
  }
  return {
    work:
      `Llama 2's shapes ${bench.layers ? `cut to ${bench.layers} layers` : "in full"}, random BF16 weights; retrieval on ` +
      `${pairs} pairs, then again with the later half of the layers from the base. Times include the disk.`,
    standings,
    agreements: [],
    findings: standings.map(({ name, peakBytes }) =>
      finding(`${name}: peak memory`, peakBytes, "bytes", bench.layers ? {} : { atMost: MEMORY_TARGETS[name] }),
    ),
  };
}
