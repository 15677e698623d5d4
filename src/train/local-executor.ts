import { join } from "node:path";
import { readSafetensors } from "../checkpoint/safetensors.js";
import { writeSafetensors } from "../checkpoint/write.js";
import type { Model } from "../model/model.js";
import type { Runtime } from "../runtime/runtime.js";
import { peakResidentBytes } from "../support/memory.js";
import type { Reporter } from "../support/reporter.js";
import { Trainer, type TrainingPlan } from "./engine/trainer.js";
import type { Executor, Resumption } from "./executor.js";
import type { RunPlan } from "./plan.js";

const OPTIMIZER_FILE = "optimizer.safetensors";

/** How the work was divided, which decides the order of sums and so the last bits of the weights. */
interface LocalState {
  /** The recipe's own limit; null for the machine's default. */
  memory: number | null;
  plan: TrainingPlan;
}

export async function startLocalExecutor(
  { settings, trained, window }: RunPlan,
  model: Model,
  resumption: Resumption | undefined,
  { runtime, reporter }: { runtime: Runtime; reporter: Reporter },
): Promise<Executor> {
  const { batch, beta1, beta2, epsilon, weightDecay, clip, memory = null } = settings;
  const earlier = resumption?.state as LocalState | undefined;
  if (earlier && earlier.memory !== memory) {
    reporter.notice("--memory has changed since the last checkpoint, so rounding may differ from an unbroken run's.");
  }
  const options = { window, batch, beta1, beta2, epsilon, weightDecay, clip };
  const trainer = await Trainer.create(
    model,
    trained,
    options,
    runtime,
    earlier?.memory === memory ? earlier.plan : undefined,
  );
  if (resumption)
    await trainer.restore(await readSafetensors(join(resumption.folder, OPTIMIZER_FILE)), resumption.step);
  return {
    step: (windows, learningRate, onWindows) => trainer.step(windows, learningRate, onWindows),
    currentModel: async () => trainer.model,
    async saveState(folder: string): Promise<LocalState> {
      await writeSafetensors(join(folder, OPTIMIZER_FILE), trainer.optimizerState());
      return { memory, plan: trainer.plan };
    },
    peakMemory: peakResidentBytes,
    close: async () => {},
  };
}
