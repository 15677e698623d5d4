// PyTorch's FSDP behind the training loop. Weights pass to and from the workers as files in the run's folder.
import { mkdir, readdir, rm } from "node:fs/promises";
import { join, resolve } from "node:path";
import { reshapedTensor } from "../checkpoint/derived-tensors.js";
import { readSafetensors } from "../checkpoint/safetensors.js";
import { launchWorkers } from "../cluster/torchrun/launch.js";
import type { Cluster } from "../cluster/torchrun/nodes.js";
import { writeModel } from "../model/export.js";
import { decayingNames, headName, storedName } from "../model/layout.js";
import { type Model, tensorOf } from "../model/model.js";
import { temporaryNameFor } from "../support/files.js";
import type { Executor, Resumption } from "./executor.js";
import type { RunPlan } from "./plan.js";

/** JSON has no NaN or infinity, so those come as null. */
interface StepReply {
  loss: number | null;
  gradientNorm: number | null;
  peakMemory: number;
}

export async function startTorchrunExecutor(
  { settings, learned }: RunPlan,
  model: Model,
  resumption: Resumption | undefined,
  cluster: Cluster,
): Promise<Executor> {
  const { architecture } = model;
  const { lora } = architecture;
  const { beta1, beta2, epsilon, weightDecay, clip, microBatch = 1 } = settings;
  const exchange = temporaryNameFor(resolve(settings.out, "exchange"));
  const clearExchange = (): Promise<void> => rm(exchange, { recursive: true, force: true });
  const workers = await launchWorkers(cluster, settings.out);
  const close = async (): Promise<void> => {
    await workers.stop();
    await clearExchange();
  };
  try {
    // A copy, because the base may be an adapter, or in a form that transformers reads otherwise than we do.
    const saved = architecture.experts || lora ? undefined : resumption?.checkpoint;
    if (!saved) await writeModel(model, exchange, { fusesExperts: true });
    await workers.ask({
      model: saved ? resolve(saved) : exchange,
      trained: learned.map((name) => storedName(architecture, name)),
      decaying: [...decayingNames(architecture)].map((name) => storedName(architecture, name)),
      tensors: [...model.tensors.keys()].map((name) => storedName(architecture, name)),
      head: headName(architecture),
      layers: storedName(architecture, architecture.family.layers),
      lora: lora && { ...lora, matrices: lora.matrices.map((name) => storedName(architecture, name)) },
      ...{ beta1, beta2, epsilon, weightDecay, clip, microBatch },
    });
    if (resumption) {
      await workers.ask({ action: "restore_optimizer", folder: resolve(resumption.folder), step: resumption.step });
    }
  } catch (error) {
    await close();
    throw error;
  }

  let peakMemory = 0;
  return {
    async step(windows, learningRate, onWindows) {
      await clearExchange();
      const lists = windows.map((window) => Array.from(window));
      const reply = await workers.ask<StepReply>({ action: "step", windows: lists, learningRate });
      peakMemory = reply.peakMemory;
      onWindows(windows.length);
      return { loss: reply.loss ?? Number.NaN, gradientNorm: reply.gradientNorm ?? Number.NaN };
    },
    async currentModel(): Promise<Model> {
      await mkdir(exchange);
      await workers.ask({ action: "save_weights", folder: exchange });
      const files = await Promise.all((await readdir(exchange)).map((name) => readSafetensors(join(exchange, name))));
      const saved = { tensors: new Map(files.flatMap((file) => [...file])) };
      const tensors = new Map(model.tensors);
      for (const name of learned)
        tensors.set(name, reshapedTensor(tensorOf(saved, storedName(architecture, name)), tensorOf(model, name).shape));
      return { ...model, tensors };
    },
    async saveState(folder: string): Promise<null> {
      await workers.ask({ action: "save_optimizer", folder: resolve(folder) });
      return null;
    },
    peakMemory: async () => peakMemory,
    close,
  };
}
