// What a run cost. A finished run cannot say that, or what it warned of, so both are kept in its folder.
import { availableParallelism, cpus } from "node:os";
import { join } from "node:path";
import { z } from "zod";
import { jsonText, readJsonObject, writeAtomically } from "../../support/files.js";
import { mean, sum } from "../../support/lists.js";
import { formatBytes } from "../../support/settings.js";
import type { Settings } from "../../train/recipe.js";
import type { ArmCost } from "./results.js";

const FILE = "arm.json";

const recordSchema = z.object({
  formatVersion: z.literal(1),
  cost: z.object({
    seconds: z.number(),
    processorSeconds: z.number().optional(),
    timedSteps: z.number(),
    peakMemory: z.number(),
    conditions: z.string(),
  }),
  notices: z.array(z.string()),
  /** Of a repair, whose folder may go on to hold another. */
  identity: z.string().optional(),
});

type CostRecord = Omit<z.infer<typeof recordSchema>, "formatVersion">;

export async function writeCost(folder: string, record: CostRecord): Promise<void> {
  await writeAtomically(join(folder, FILE), jsonText({ formatVersion: 1, ...record }));
}

/** Undefined where the file is missing or damaged. */
export async function readCost(folder: string): Promise<CostRecord | undefined> {
  return recordSchema.safeParse(await readJsonObject(join(folder, FILE)).catch(() => undefined)).data;
}

export function conditionsOf(settings: Settings): string {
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

/** Of pieces of work that are done one after another. */
export function totalCost(costs: ArmCost[], combine: (seconds: number[]) => number = sum): ArmCost {
  const onProcessor = costs.flatMap(({ processorSeconds }) => processorSeconds ?? []);
  return {
    seconds: combine(costs.map(({ seconds }) => seconds)),
    processorSeconds: onProcessor.length === costs.length ? combine(onProcessor) : undefined,
    timedSteps: sum(costs.map(({ timedSteps }) => timedSteps)),
    peakMemory: Math.max(...costs.map(({ peakMemory }) => peakMemory)),
    conditions: [...new Set(costs.map(({ conditions }) => conditions))].join("; "),
  };
}

/** Of one of an arm's runs, going by those whose cost is known. */
export function typicalCost(costs: (ArmCost | null)[]): ArmCost | null {
  const known = costs.filter((cost) => cost !== null);
  if (known.length === 0) return null;
  const timedSteps = Math.min(...known.map((cost) => cost.timedSteps));
  return { ...totalCost(known, mean), timedSteps };
}
