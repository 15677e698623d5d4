// Would a GPU be kept busy? The paper's study, and generation, at Llama 2's shapes run on PyTorch's meta device, which does no
// arithmetic, so all the time that passes is the host's own.

import { mkdir, truncate, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { BYTES_PER_ELEMENT, type Dtype } from "../../dist/backend/backend.js";
import { slotsOf, storedName } from "../../dist/model/layout.js";
import { product, range, sum } from "../../dist/support/lists.js";
import { formatBytes } from "../../dist/support/settings.js";
import type { Bench, CaseResult } from "../case.js";
import { type Outcome, runOurs } from "../child.js";
import { finding } from "../findings.js";
import { corpora, floresSample, floresTokenizer, sib200Sample } from "../inputs/texts.js";
import { randomModel } from "../inputs/weights.js";
import type { Passes, Traffic } from "../ours/meta-study.js";
import { runRounds } from "../rounds.js";

const FLOPS_PER_SECOND = 500e12;
const BYTES_PER_SECOND = 3.35e12;
const DEVICE_BYTES = 80e9;

/** A real header before a hole of the weights' size, which takes no room on disk. */
async function writeHollowModel(bench: Bench, folder: string, size = "7b", dtype: Dtype = "BF16"): Promise<string> {
  const { architecture, config } = randomModel(size, 0, bench.layers);
  let end = 0;
  const entries = slotsOf(architecture).map(({ name, shape }) => {
    const start = end;
    end += BYTES_PER_ELEMENT[dtype] * product(shape);
    return [storedName(architecture, name), { dtype, shape, data_offsets: [start, end] }];
  });
  const header = Buffer.from(JSON.stringify(Object.fromEntries(entries)));
  const length = Buffer.alloc(8);
  length.writeUInt32LE(header.length);
  await mkdir(folder, { recursive: true });
  await writeFile(join(folder, "model.safetensors"), Buffer.concat([length, header]));
  await truncate(join(folder, "model.safetensors"), length.length + header.length + end);
  await writeFile(join(folder, "config.json"), JSON.stringify(config));
  await (await floresTokenizer(bench)).saveTo(folder);
  return folder;
}

export async function busy(bench: Bench): Promise<CaseResult> {
  const { repeats = 1, pairs = 997, items = 204, tokens = 100_000, checkpoints: count = 3 } = bench.sizes;
  const folders: string[] = [];
  for (const step of range(count + 1))
    folders.push(await writeHollowModel(bench, join(bench.temporary, "hollow", `checkpoint-${step}`)));
  const job = {
    base: folders[0],
    checkpoints: folders.slice(1),
    parallel: await floresSample(bench, pairs),
    tasks: [`sib200:${await sib200Sample(bench, items)}`],
    text: corpora(bench),
    tokens,
    deviceMemory: DEVICE_BYTES,
  };
  const contest = await runRounds(bench, repeats, { meta: () => runOurs(bench, "metaStudy", job, "onnx") });
  const [{ seconds, runs }] = contest.standings;
  const { flops, sentBytes, distinctBytes, readBytes, activationReads } = runs[0].details as Traffic;
  const arithmetic = flops / FLOPS_PER_SECOND;
  return {
    work:
      `Llama 2 7B's shape in bfloat16 on a device of 80 GB; the base and ${count} checkpoints with their swaps, the ` +
      `later half as the hub; ${pairs} pairs, ${items} SIB-200 items, loss, drift, and neurons on ${tokens} tokens a ` +
      `language. That is ${(flops / 1e15).toFixed(1)} PFLOP, or ${arithmetic.toFixed(0)} s at 500 TFLOP/s. ` +
      `${formatBytes(sentBytes)} of weights were sent, and ${formatBytes(readBytes)} of results read.`,
    ...contest,
    findings: [
      finding("reads of activations or sentence vectors", activationReads, "count", { atMost: 0 }),
      finding("weights sent against distinct weights", sentBytes / distinctBytes, "ratio", { atMost: 1.2 }),
      finding("the host's time against the arithmetic's", seconds / arithmetic, "ratio", { atMost: 0.5 }),
    ],
  };
}

/** A pass takes the longer of its products and of one reading of its weights, and then reads its keys and values once. */
function secondsOnH100({ passes, weightBytes }: Passes): number {
  return sum(
    passes.map(
      ({ flops, keyBytes }) =>
        Math.max(flops / FLOPS_PER_SECOND, weightBytes / BYTES_PER_SECOND) + keyBytes / BYTES_PER_SECOND,
    ),
  );
}

export async function busyWriting(bench: Bench): Promise<CaseResult> {
  const { repeats = 1, items: many = 997, tokens = 64 } = bench.sizes;
  const trials = [
    { size: "7b", dtype: "BF16", gigabytes: 24, items: 20 },
    { size: "13b", dtype: "F32", gigabytes: 80, items: 20 },
    { size: "7b", dtype: "BF16", gigabytes: 80, items: many },
  ] as const;
  const contenders: Record<string, () => Promise<Outcome>> = {};
  for (const { size, dtype, gigabytes, items } of trials) {
    const model = await writeHollowModel(bench, join(bench.temporary, "hollow", size), size, dtype);
    // The backend takes nine tenths of a device.
    const job = { model, parallel: await floresSample(bench, items), tokens, deviceMemory: 0.9e9 * gigabytes };
    contenders[`${size} in ${dtype} on ${gigabytes} GB, ${items} items`] = () =>
      runOurs(bench, "metaWriting", job, "onnx");
  }
  const contest = await runRounds(bench, repeats, contenders);
  return {
    work: `Translation with 5 shots and ${tokens} tokens for each item, in bfloat16, at Llama 2's shapes.`,
    ...contest,
    findings: contest.standings.flatMap(({ name, seconds, runs }) => {
      const details = runs[0].details as Passes;
      const onH100 = secondsOnH100(details);
      return [
        finding(`${name}: weights sent against the model's`, details.sentShare, "ratio", { atMost: 1.2 }),
        finding(`${name}: the host's time against an H100's ${onH100.toFixed(2)} s`, seconds / onH100, "ratio", {
          atMost: 1 / 3,
        }),
      ];
    }),
  };
}
