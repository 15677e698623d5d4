// Trains one arm. A finished run cannot say what it cost or what it warned of, so both are kept in its folder.
import { availableParallelism, cpus } from "node:os";
import { join } from "node:path";
import { z } from "zod";
import { InputError } from "../support/errors.js";
import { readJsonObject, writeAtomically } from "../support/files.js";
import type { Reporter } from "../support/reporter.js";
import { formatBytes } from "../support/settings.js";
import { DivergenceError } from "../train/loop.js";
import type { Settings } from "../train/recipe.js";
import type { TrainingResult } from "../train/train.js";
import type { Arm } from "./check.js";
import type { ArmCost } from "./results.js";
import { trainInChild } from "./training-process.js";

const FILE = "arm.json";

const recordSchema = z.object({
  formatVersion: z.literal(1),
  cost: z.object({ seconds: z.number(), timedSteps: z.number(), peakMemory: z.number(), conditions: z.string() }),
  notices: z.array(z.string()),
});

/** Trains what the arm's folder lacks. The cost is null only where its file is missing or damaged. */
export async function trainArm(
  { name, plan }: Arm,
  lr: number,
  reporter: Reporter,
): Promise<{ training: TrainingResult; cost: ArmCost | null; notices: string[] }> {
  const { out } = plan.settings;
  const training = await trainInChild(name, { ...plan.settings, lr }, reporter).catch((error: unknown) => {
    if (!(error instanceof DivergenceError)) throw error;
    throw new InputError(`${error.message} In an experiment, remove ${out} and give lower --rates.`);
  });
  const timedSteps = plan.steps - training.resumedFrom;
  if (timedSteps > 0) {
    const cost: ArmCost = {
      seconds: (training.trainingSeconds * plan.steps) / timedSteps,
      timedSteps,
      peakMemory: training.peakMemory,
      conditions: conditionsOf(plan.settings),
    };
    const notices = training.notices.filter((notice) => !notice.startsWith("Resuming from "));
    await writeAtomically(join(out, FILE), `${JSON.stringify({ formatVersion: 1, cost, notices }, null, 2)}\n`);
  }
  const { data: record } = recordSchema.safeParse(await readJsonObject(join(out, FILE)).catch(() => undefined));
  return { training, cost: record?.cost ?? null, notices: record?.notices ?? [] };
}

function conditionsOf(settings: Settings): string {
  const { threads = availableParallelism(), engine, device, precision, memory, processes, microBatch } = settings;
  const given = Object.entries({
    threads,
    engine,
    device,
    precision,
    memory: memory && formatBytes(memory),
    processes,
    microBatch,
  });
  return [cpus()[0]?.model ?? "unknown CPU", ...given.flatMap(([key, value]) => (value ? `${key} ${value}` : []))].join(
    ", ",
  );
}
