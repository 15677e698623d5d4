import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { chmodSync, readdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { afterEach, describe, expect, test, vi } from "vitest";
import { listSeries } from "../../src/checkpoint/series.js";
import { findNodes } from "../../src/cluster/torchrun.js";
import { study } from "../../src/commands/study/index.js";
import { writeModel } from "../../src/model/export.js";
import { openModel } from "../../src/model/model.js";
import { mapValues } from "../../src/support/lists.js";
import { train } from "../../src/train/train.js";
import { scratchFolder } from "../scratch.js";
import { RUNS_SLOW } from "../slow.js";
import { afterStep, tinyRecipe } from "./runs.js";

const ON_CPU = { executor: "torchrun", device: "cpu" };
const TWENTY_STEPS = { steps: 20, saveEvery: 10, batch: 3, weightDecay: 0.1 };

afterEach(() => vi.unstubAllEnvs());

async function expectSameAsBuiltIn(result, recipe) {
  const builtIn = await train(tinyRecipe(recipe));
  const near = (value) => expect.closeTo(value, 3);
  expect(result.steps).toEqual(builtIn.steps.map((step) => mapValues(step, near)));
  // These come from the saved weights, so they show that the shards were gathered rightly.
  const bitsOf = ({ heldOut }) => heldOut.map(({ bitsPerByte }) => bitsPerByte.gle);
  expect(bitsOf(result)).toEqual(bitsOf(builtIn).map(near));
  const { checkpoints } = await listSeries([result.out]);
  expect(checkpoints.map(({ step }) => step)).toEqual([10, 20]);
  expect(checkpoints[1].log).toEqual(result.steps.map(({ replayKl: _, ...step }) => step));
  expect(readdirSync(result.out)).toEqual([...readdirSync(builtIn.out), "logs"].sort());
  expect(readdirSync(join(result.out, "logs"))).toHaveLength(2);
  return openModel(checkpoints[1].source);
}

function childrenOf(id) {
  const rows = execFileSync("ps", ["-A", "-o", "pid=,ppid=,args="], { encoding: "utf8" }).split("\n");
  const own = rows.map((row) => row.trim().split(/\s+/)).filter(([, parent]) => Number(parent) === id);
  return own.filter((row) => row.some((word) => word.endsWith("worker.py"))).map(([child]) => Number(child));
}

describe.runIf(RUNS_SLOW)("two processes on the CPU", { timeout: 300_000 }, () => {
  test("give the built-in trainer's losses, also when a worker is killed on the way", async () => {
    const recipe = tinyRecipe({ ...TWENTY_STEPS, ...ON_CPU, processes: 2 });
    const killWorker = () => process.kill(childrenOf(childrenOf(process.pid)[0])[1], "SIGKILL");
    await expect(train(recipe, { reporter: afterStep(12, killWorker) })).rejects.toThrow(
      /worker has stopped.*SIGKILL/s,
    );
    const result = await train(recipe);
    expect(result.resumedFrom).toBe(10);
    await expectSameAsBuiltIn(result, TWENTY_STEPS);

    const parallel = ["eng", "gle"].map((language) => `test/fixtures/study/data/${language}.txt`);
    const small = { parallel, pairs: 8, draws: 1, lossBytes: 0, tokens: 128, window: 32, health: false, threads: 1 };
    const { results } = await study({ base: result.base, checkpoints: result.out, out: scratchFolder(), ...small });
    expect(results.checkpoints.map(({ step }) => step)).toEqual([10, 20]);
  });

  test("train LoRA on GPT-2's transposed matrices with self-replay as the built-in trainer does, and resume it", async () => {
    const base = scratchFolder();
    await writeModel(await openModel("test/fixtures/families/gpt2"), base);
    // A rank of 1 leaves the second process with no row of A.
    const factors = { lora: 1, loraAlpha: 3, lr: 0.02, only: "attention+c_fc@1+head" };
    // Three or four samples in a step, so that at times it is left with none of those too.
    const lora = { ...TWENTY_STEPS, ...factors, base, selfReplay: 0.5 };
    const recipe = tinyRecipe({ ...lora, ...ON_CPU, processes: 2 });
    const stop = () => {
      throw new Error("stopped");
    };
    await expect(train(recipe, { reporter: afterStep(12, stop) })).rejects.toThrow("stopped");
    const result = await train(recipe);
    expect(result.resumedFrom).toBe(10);
    expect((await expectSameAsBuiltIn(result, lora)).checkpoint.adapter.changed).toHaveLength(6);
  });

  test("train OLMo in bfloat16, as on a GPU, close to the built-in trainer's float32", async () => {
    const base = scratchFolder();
    await writeModel(await openModel("test/fixtures/families/olmo2"), base);
    const recipe = { base, steps: 3, heldOutBytes: 0, selfReplay: 0.5 };
    const { steps } = await train(tinyRecipe({ ...recipe, ...ON_CPU, processes: 2, precision: "bfloat16" }));
    const exact = (await train(tinyRecipe(recipe))).steps;
    for (const [at, { loss, gradientNorm }] of exact.entries()) {
      expect(steps[at].loss / loss).toBeCloseTo(1, 2);
      expect(steps[at].gradientNorm / gradientNorm).toBeCloseTo(1, 1);
    }
    expect(Math.abs(steps[0].loss - exact[0].loss)).toBeGreaterThan(1e-5);
  });

  test("as two nodes, train a selection as the built-in trainer does, without dropout or the router's noise", async () => {
    const mixtral = await openModel("test/fixtures/families/mixtral");
    const [base, noise] = [scratchFolder(), { attention_dropout: 0.1, router_jitter_noise: 0.1 }];
    await writeModel({ ...mixtral, config: { ...mixtral.config, ...noise } }, base);
    const server = createServer().listen(0, "127.0.0.1");
    await once(server, "listening");
    const rendezvous = `127.0.0.1:${server.address().port}`;
    await once(server.close(), "close");
    const targeted = { ...TWENTY_STEPS, base, only: "attention@0+norms@1" };
    const recipe = tinyRecipe({ ...targeted, ...ON_CPU, processes: 1, microBatch: 2, nodes: 2, rendezvous });
    const [first, second] = await Promise.all([0, 1].map((nodeRank) => train({ ...recipe, nodeRank })));
    expect(second.steps).toEqual(first.steps);
    const trained = await expectSameAsBuiltIn(first, targeted);
    for (const [name, tensor] of mixtral.tensors) {
      const isFrozen = !/^layers\.(0\.self_attn|1\.\w+layernorm)/.test(name);
      expect((await tensor.digest()) === (await trained.tensors.get(name).digest()), name).toBe(isFrozen);
    }
  });
});

test("a missing Python or package is named, with what to install", async () => {
  const python = join(scratchFolder(), "python");
  vi.stubEnv("CPTSCOPE_PYTHON", python);
  await expect(train(tinyRecipe(ON_CPU))).rejects.toThrow(/python was not found.*pip install 'torch.*CPTSCOPE_PYTHON/);
  writeFileSync(python, `#!/bin/sh\necho '{"versions": {"torch": "2.4.1", "safetensors": "0.10"}, "gpus": 0}'\n`);
  chmodSync(python, 0o755);
  await expect(train(tinyRecipe(ON_CPU))).rejects.toThrow("has only torch 2.4.1 and no transformers.");
  const versions = { torch: "2.10.0", transformers: "4.57.6", safetensors: "0.10" };
  writeFileSync(python, `#!/bin/sh\necho '${JSON.stringify({ versions, gpus: 0 })}'\n`);
  await expect(train(tinyRecipe(ON_CPU))).rejects.toThrow(/has only transformers 4.57.6\..*transformers>=5/);
  const early = { ...versions, torch: "2.6.0", transformers: "5.0.0" };
  writeFileSync(python, `#!/bin/sh\necho '${JSON.stringify({ versions: early, gpus: 0 })}'\n`);
  await expect(train(tinyRecipe(ON_CPU))).rejects.toThrow("cannot run on a CPU. Install torch 2.7");
});

test("nodes are read from srun's variables, and flags win", () => {
  const step = {
    SLURM_STEP_NUM_NODES: "4",
    SLURM_STEP_NUM_TASKS: "4",
    SLURM_NODEID: "2",
    SLURM_JOB_ID: "123456",
    SLURM_STEP_NODELIST: "rack[1-2]-gpu[03,07-09],big1",
  };
  expect(findNodes({}, step)).toEqual({ nodes: 4, nodeRank: 2, rendezvous: { host: "rack1-gpu03", port: 23_456 } });
  expect(findNodes({ rendezvous: "head:99" }, step).rendezvous).toEqual({ host: "head", port: 99 });
  expect(findNodes({ nodes: 1 }, step)).toEqual({ nodes: 1, nodeRank: 0 });
  expect(findNodes({}, { SLURM_JOB_NUM_NODES: "4", SLURM_NODEID: "0" })).toEqual({ nodes: 1, nodeRank: 0 });
  expect(() => findNodes({}, { ...step, SLURM_STEP_NUM_TASKS: "32" })).toThrow("--ntasks-per-node=1");
  expect(() => findNodes({ nodes: 2 }, {})).toThrow("--node-rank");
  expect(() => findNodes({ nodes: 2, nodeRank: 1 }, {})).toThrow("--rendezvous");
});
