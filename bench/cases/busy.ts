// Would a GPU be kept busy? The paper's study at Llama 2 7B's shape runs on PyTorch's meta device, which does no
// arithmetic, so all the time that passes is the host's own.
import { mkdir, truncate, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { slotsOf, storedName } from "../../dist/model/layout.js";
import { product, range } from "../../dist/support/lists.js";
import { formatBytes } from "../../dist/support/settings.js";
import type { Bench, CaseResult } from "../case.js";
import { runOurs } from "../child.js";
import { finding } from "../findings.js";
import { corpora, floresSample, floresTokenizer, sib200Sample } from "../inputs/texts.js";
import { randomModel } from "../inputs/weights.js";
import type { Traffic } from "../ours/meta-study.js";
import { runRounds } from "../rounds.js";

const FLOPS_PER_SECOND = 500e12;
const DEVICE_BYTES = 80e9;

/** A real header before a hole of the weights' size, which takes no room on disk. */
async function writeHollowModel(bench: Bench, folder: string): Promise<string> {
  const { architecture, config } = randomModel("7b", 0, bench.layers);
  let end = 0;
  const entries = slotsOf(architecture).map(({ name, shape }) => {
    end += 2 * product(shape);
    return [storedName(architecture, name), { dtype: "BF16", shape, data_offsets: [end - 2 * product(shape), end] }];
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
