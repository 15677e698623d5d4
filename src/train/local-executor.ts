import { join } from "node:path";
import type { Backend } from "../backend/backend.js";
import { readSafetensors } from "../checkpoint/safetensors.js";
import { writeSafetensors } from "../checkpoint/write.js";
import type { Model } from "../model/model.js";
import type { Reporter } from "../support/reporter.js";
import type { Executor, Resumption } from "./executor.js";
import type { RunPlan } from "./plan.js";
import type { TrainingPlan } from "./step/plan.js";
import { Trainer } from "./step/trainer.js";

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
  const { batch, beta1, beta2, epsilon, weightDecay, clip, memory = null, deviceMemory = null } = settings;
  const earlier = resumption?.state as LocalState | undefined;
  const own = { memory, deviceMemory, backend: `${backend.engine} ${backend.device.split(":")[0]}` };
  const changes = [
    earlier && earlier.memory !== memory && "--memory",
    earlier && (earlier.deviceMemory ?? null) !== deviceMemory && "--device-memory",
    earlier && (earlier.backend ?? "onnx cpu") !== own.backend && "The engine or the device",
  ].filter(Boolean);
  for (const what of changes)
    reporter.notice(`${what} has changed since the last checkpoint, so rounding may differ from an unbroken run's.`);
  const options = { window, batch, tokenRows, beta1, beta2, epsilon, weightDecay, clip };
  const trainer = await Trainer.create(
    model,
    learned,
    options,
    backend,
    changes.length === 0 ? earlier?.plan : undefined,
  );
  if (resumption)
    await trainer.restore(await readSafetensors(join(resumption.folder, OPTIMIZER_FILE)), resumption.step);
  return {
    step: (windows, learningRate, onWindows) => trainer.step(windows, learningRate, onWindows),
    currentModel: async () => trainer.model,
    async saveState(folder: string): Promise<LocalState> {
      await writeSafetensors(join(folder, OPTIMIZER_FILE), trainer.optimizerState());
      return { ...own, plan: trainer.plan };
    },
    peakMemory: () => backend.peakMemory(),
    close: async () => {},
  };
}
