// `npm run bench`: times cptscope against PyTorch and lm-evaluation-harness. See README.md beside this file.

import { rmSync } from "node:fs";
import { mkdir, mkdtemp } from "node:fs/promises";
import { availableParallelism, cpus, loadavg, platform, tmpdir, totalmem } from "node:os";
import { join, resolve } from "node:path";
import { Argument, Command, InvalidArgumentError, Option } from "commander";
import { env } from "onnxruntime-node";
import { InputError, messageOf } from "../dist/support/errors.js";
import { VERSION, writeAtomically } from "../dist/support/files.js";
import { formatBytes, memorySize } from "../dist/support/settings.js";
import type { Bench, Case, CaseResult, Sizes } from "./case.js";
import { attribute } from "./cases/attribute.js";
import { backward, slopes } from "./cases/backward.js";
import { busy, busyWriting } from "./cases/busy.js";
import { drift } from "./cases/drift.js";
import { large } from "./cases/large.js";
import { merges } from "./cases/merges.js";
import { neurons } from "./cases/neurons.js";
import { retrieval } from "./cases/retrieval.js";
import { scaling } from "./cases/scaling.js";
import { sib200, sib200Fixed } from "./cases/sib200.js";
import { study } from "./cases/study.js";
import { train } from "./cases/train.js";
import { sample, translate } from "./cases/translate.js";
import { runPeer } from "./child.js";
import { LARGE_SHAPES } from "./inputs/shapes.js";
import { checkData } from "./inputs/texts.js";
import { describeCase } from "./tables.js";

const WITH_PEERS = {
  retrieval,
  sib200,
  "sib200-fixed": sib200Fixed,
  translate,
  sample,
  study,
  neurons,
  drift,
  train,
  attribute,
};
const CASES: Record<string, Case> = {
  ...WITH_PEERS,
  scaling,
  merges,
  backward,
  slopes,
  busy,
  "busy-writing": busyWriting,
  large,
};

type Flags = Omit<Bench, "sizes" | "temporary"> & Partial<Sizes> & { out?: string };

function count(text: string): number {
  if (!/^[1-9]\d{0,8}$/.test(text)) throw new InvalidArgumentError("Give a whole number from 1 up.");
  return Number(text);
}

function bytes(text: string): number {
  const { data } = memorySize.safeParse(text);
  if (data === undefined) throw new InvalidArgumentError("Give a size such as 700MB.");
  return data;
}

async function describeMachine(bench: Bench, withPeers: boolean): Promise<Record<string, string>> {
  const peers = withPeers ? (await runPeer<Record<string, string>>(bench, "versions", {})).details : {};
  return {
    processor: `${cpus()[0].model}, ${availableParallelism()} cores`,
    memory: formatBytes(totalmem()),
    system: `${platform()} ${process.arch}`,
    threads: String(bench.threads),
    device: `${bench.device}, ${bench.precision}`,
    "load before the run": loadavg()[0].toFixed(2),
    cptscope: VERSION,
    node: process.versions.node,
    onnxruntime: env.versions.common,
    ...peers,
  };
}

async function runCases(given: string[], flags: Flags): Promise<void> {
  const {
    data,
    model,
    threads,
    device,
    precision,
    earlier,
    samplePeers,
    batchSizes,
    shapes,
    layers,
    scratch: scratchFlag,
    out,
    ...sizes
  } = flags;
  const names = given.length > 0 ? given : Object.keys(CASES).filter((name) => name !== "large" && name !== "merges");
  await checkData(data);
  const scratch = resolve(scratchFlag);
  await mkdir(scratch, { recursive: true });
  const temporary = await mkdtemp(join(scratch, "temporary-"));
  process.once("exit", () => rmSync(temporary, { recursive: true, force: true }));
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(130));
  const contenders = { threads, device, precision, earlier: earlier && resolve(earlier), samplePeers };
  const bench = { data: resolve(data), model, ...contenders, batchSizes, shapes, layers, sizes, scratch, temporary };

  const machine = await describeMachine(
    bench,
    names.some((name) => name in WITH_PEERS),
  );
  console.log(
    `${Object.entries(machine)
      .map(([key, value]) => `- ${key}: ${value}`)
      .join("\n")}\n`,
  );
  const cases: Record<string, CaseResult | { error: string }> = {};
  for (const name of names) {
    console.error(name);
    try {
      const result = await CASES[name](bench);
      cases[name] = result;
      console.log(describeCase(name, result));
      if (result.agreements.some(({ agrees }) => !agrees)) process.exitCode = 1;
    } catch (error) {
      cases[name] = { error: messageOf(error) };
      console.error(`${name} failed: ${messageOf(error)}`);
      process.exitCode = 1;
    }
    const record = { formatVersion: 1, arguments: process.argv.slice(2), machine, cases };
    if (out) await writeAtomically(out, `${JSON.stringify(record, null, 2)}\n`);
  }
}

await new Command("npm run bench --")
  .description("Times cptscope against its peers. Each case has its own default sizes: see bench/README.md.")
  .addArgument(new Argument("[cases...]", "default: all but large and merges").choices(Object.keys(CASES)))
  .requiredOption("--data <dir>", "holds flores/, sib200/ and corpus/")
  .option("--model <model>", "135m, small, 0.5b, 7b, qwen3.5-4b, qwen3-30b-a3b or a folder", "135m")
  .option("--threads <n>", "threads of every contender", count, availableParallelism())
  .option("--device <device>", "of every contender: cpu, cuda, cuda:N or mps", "cpu")
  .addOption(
    new Option("--precision <precision>", "of every contender").choices(["float32", "bfloat16"]).default("float32"),
  )
  .option("--earlier <dir>", "a built checkout of another release, to time beside this one")
  .option("--sample-peers", "in study, time the peers on one model and work out the rest")
  .option("--checkpoints <n>", "checkpoints in study", count)
  .option("--repeats <n>", "runs of each contender", count)
  .option("--pairs <n>", "FLORES sentence pairs", count)
  .option("--items <n>", "test items, or samples", count)
  .option("--tokens <n>", "tokens of each language for the neurons, or of each generated text", count)
  .option("--window <n>", "tokens in a window", count)
  .option("--batch <n>", "windows in a training step", count)
  .option("--steps <n>", "timed training steps", count)
  .option("--memory <size>", "the limit in scaling", bytes)
  .option("--batch-sizes <list>", "those to try for lm-eval", (list) => list.split(",").map(count), [1, 2, 4])
  .addOption(new Option("--shapes <shapes...>", "the models in large").choices(LARGE_SHAPES).default(LARGE_SHAPES))
  .option("--layers <n>", "cut generated models to this depth", count)
  .option("--scratch <dir>", "where generated models go", join(tmpdir(), "cptscope-bench"))
  .option("--out <file>", "also write the results as JSON")
  .action(runCases)
  .parseAsync()
  .catch((error: unknown) => {
    console.error(messageOf(error));
    process.exitCode = error instanceof InputError ? 2 : 1;
  });
