// Where the arithmetic is done: the keys that every command which runs a model shares.

import { z } from "zod";
import { memoryLimitBytes } from "../support/memory.js";
import type { Reporter } from "../support/reporter.js";
import { memorySize } from "../support/settings.js";

export const ENGINES = ["onnx", "torch"] as const;
const PRECISIONS = ["float32", "bfloat16", "float16"] as const;
export const DEVICES_OF = { onnx: ["cpu", "webgpu"], torch: ["cpu", "cuda", "mps"] } as const;

export type Engine = (typeof ENGINES)[number];
export type Precision = (typeof PRECISIONS)[number];
export type Device = (typeof DEVICES_OF)[Engine][number] | `cuda:${number}`;

const DEVICE = /^(cpu|cuda(:(0|[1-9]\d?))?|mps|webgpu)$/;

const device = z.string().regex(DEVICE, "Give cpu, cuda, cuda:N, mps or webgpu") as z.ZodType<Device, Device>;

export const backendSettings = {
  engine: z.enum(ENGINES).optional().describe("What does the arithmetic. Default: onnx on cpu and webgpu, else torch."),
  device: device.optional().describe("Where the model runs: cpu, cuda, cuda:N, mps or webgpu. Default: cpu."),
  precision: z
    .enum(PRECISIONS)
    .optional()
    .describe(
      "Of the layers' matrix products. bfloat16 is many times faster on a GPU, and less exact. Default: float32.",
    ),
  threads: z.int().min(1).max(1024).optional().describe("CPU threads. Default: every core."),
  memory: memorySize.optional().describe("Memory to stay within, such as 4GB. Default: half of the machine's."),
  deviceMemory: memorySize
    .optional()
    .describe("With torch: GPU memory to stay within. Default: nine tenths of what is free."),
};

export type BackendSettings = z.output<z.ZodObject<typeof backendSettings>>;

export function hostMemoryOf({ memory }: BackendSettings): number {
  return memory ?? memoryLimitBytes() / 2;
}

export function noticePrecision(precision: Precision | undefined, reporter: Reporter): void {
  if (!precision || precision === "float32") return;
  reporter.notice(
    `The layers' matrix products ran in ${precision}, which moves log-likelihoods a little and can turn close calls.`,
  );
}
