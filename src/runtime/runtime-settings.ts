import { z } from "zod";
import { memorySize } from "../support/settings.js";
import { DEVICES } from "./devices.js";
import { PRECISIONS } from "./half-precision.js";

/** The keys that study files and recipes share. */
export const runtimeSettings = {
  device: z.enum(DEVICES).optional().describe("Where the model runs. Default: cpu."),
  threads: z.int().min(1).max(1024).optional().describe("CPU threads. Default: every core."),
  memory: memorySize.optional().describe("Memory to stay within, such as 4GB. Default: half of the machine's."),
};

/** For forward passes alone. */
export const deviceMemory = memorySize.optional().describe("Memory for the layers that stay on a GPU. Default: 4GB.");

export const precision = z
  .enum(PRECISIONS)
  .optional()
  .describe("Of the layers' matrix products. float16 is for GPUs, and less exact. Default: float32.");
