// What the training loop needs from whatever does the arithmetic: the built-in trainer, or PyTorch under torchrun.

import { mkdir, readdir, rm } from "node:fs/promises";
import { join, resolve } from "node:path";
import type { Backend } from "../backend/backend.js";
import { readSafetensors, writeSafetensors } from "../checkpoint/safetensors.js";
import { reshapedTensor } from "../checkpoint/tensor.js";
import { type Cluster, launchWorkers } from "../cluster/torchrun.js";
import type { OwnSample } from "../measure/own-text.js";
import { writeModel } from "../model/export.js";
import { decayingNames, headName, storedName } from "../model/layout.js";
import { type Model, tensorOf } from "../model/model.js";
import { temporaryNameFor } from "../support/files.js";
import { mapValues } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import type { RunPlan } from "./plan.js";
import { REPLAY_WEIGHT } from "./self-replay.js";
import { type StepResult, Trainer, type TrainingPlan } from "./trainer.js";

export interface Executor {
  /** Updates nothing unless all results are finite. */
  step(
    windows: Int32Array[],
    learningRate: number,
    onWindows: (count: number) => void,
    replayed: OwnSample[],
  ): Promise<StepResult>;
  /** The model as it is now, valid until the next step. Frozen tensors are those it was given. */
  currentModel(): Promise<Model>;
  /** Writes the optimizer's tensors into `folder`, and returns whatever else it needs to resume, as JSON. */
  saveState(folder: string): Promise<unknown>;
  /** The most that one process has held, in bytes. */
  peakMemory(): Promise<number>;
  close(): Promise<void>;
}

export interface Resumption {
  step: number;
  checkpoint: string;
  /** What `saveState` wrote into, and what it returned. */
  folder: string;
  state: unknown;
}

const OPTIMIZER_FILE = "optimizer.safetensors";

/** How the work was divided, which decides the order of sums and so the last bits of the weights. */
interface LocalState {
  /** The recipe's own limit; null for the machine's default. */
  memory: number | null;
  /** Likewise for a GPU. Absent in early states, as is the backend, which was then ONNX Runtime. */
  deviceMemory?: number | null;
  backend?: string;
  plan: TrainingPlan;
}

export async function startLocalExecutor(
  { settings, learned, tokenRows, window }: RunPlan,
  model: Model,
  resumption: Resumption | undefined,
  { backend, reporter }: { backend: Backend; reporter: Reporter },
): Promise<Executor> {
  const { memory = null, deviceMemory = null } = settings;
  const earlier = resumption?.state as LocalState | undefined;
  const own = { memory, deviceMemory, backend: `${backend.engine} ${backend.device.split(":")[0]}` };
  const changes = [
    earlier && earlier.memory !== memory && "--memory",
    earlier && (earlier.deviceMemory ?? null) !== deviceMemory && "--device-memory",
    earlier && (earlier.backend ?? "onnx cpu") !== own.backend && "The engine or the device",
  ].filter(Boolean);
  for (const what of changes)
    reporter.notice(`${what} has changed since the last checkpoint, so rounding may differ from an unbroken run's.`);
  const options = { ...settings, window, tokenRows, replayWeight: REPLAY_WEIGHT };
  const plan = changes.length === 0 ? earlier?.plan : undefined;
  const trainer = await Trainer.create(model, learned, options, backend, plan);
  if (resumption)
    await trainer.optimizer.restore(await readSafetensors(join(resumption.folder, OPTIMIZER_FILE)), resumption.step);
  return {
    step: (...given) => trainer.step(...given),
    currentModel: async () => trainer.model,
    async saveState(folder: string): Promise<LocalState> {
      await writeSafetensors(join(folder, OPTIMIZER_FILE), trainer.optimizer.state());
      return { ...own, plan: trainer.plan };
    },
    peakMemory: () => backend.peakMemory(),
    close: async () => {},
  };
}

// PyTorch's FSDP behind the training loop. Weights pass to and from the workers as files in the run's folder.

/** JSON has no NaN or infinity, so those come as null. */
type StepReply = Record<keyof StepResult, number | null> & { peakMemory: number };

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
      precision: cluster.precision,
      replayWeight: REPLAY_WEIGHT,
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
    async step(windows, learningRate, onWindows, replayed) {
      await clearExchange();
      const lists = windows.map((window) => Array.from(window));
      // As lists of numbers, soft targets would take seconds to parse.
      const samples = replayed.map(({ ids, targets: { tokens, shares, nats } }) =>
        mapValues({ ids, tokens, shares, nats }, ({ buffer, byteOffset, byteLength }) =>
          Buffer.from(buffer, byteOffset, byteLength).toString("base64"),
        ),
      );
      const reply = await workers.ask<StepReply>({ action: "step", windows: lists, samples, learningRate });
      peakMemory = reply.peakMemory;
      onWindows(windows.length);
      const { loss, gradientNorm, replayNats } = reply;
      return mapValues({ loss, gradientNorm, replayNats }, (value) => value ?? Number.NaN);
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
