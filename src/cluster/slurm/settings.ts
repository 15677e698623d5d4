import { z } from "zod";
import type { BackendSettings } from "../../backend/settings.js";

const slurmName = z.string().regex(/^\w[\w.,@+-]{0,255}$/, "Give letters, digits and _ . , @ + - only");

/** Slurm takes these as text, but YAML reads `90` and `1` as numbers. */
const textOrNumber = z.union([z.string(), z.int().transform(String)]);

/** The keys of a study that only `executor: slurm` reads. */
export const slurmSettings = {
  partition: slurmName.optional().describe("slurm: the jobs' partition."),
  reportPartition: slurmName
    .optional()
    .describe("slurm: a partition without GPUs, for the job that writes the report."),
  account: textOrNumber.pipe(slurmName).optional().describe("slurm: the account to charge."),
  time: textOrNumber
    .pipe(z.string().regex(/^(\d{1,4}-)?\d{1,7}(:\d\d?){0,2}$/, "Give minutes, H:MM:SS or D-H:MM:SS"))
    .meta({ value: "TIME" })
    .optional()
    .describe("slurm: each job's time limit, such as 4:00:00."),
  gpus: textOrNumber
    .pipe(z.string().regex(/^(\w[\w.-]{0,63}:)?[1-9]\d?$/, "Give a number, or a type and a number such as a100:1"))
    .meta({ value: "[TYPE:]N" })
    .optional()
    .describe("slurm: GPUs for each job that measures, such as 1 or a100:1. Makes cuda the default device."),
  arrayLimit: z.int().min(1).optional().describe("slurm: the most tasks of the array that run at once."),
  detach: z.boolean().optional().describe("slurm: return once the jobs are submitted."),
  dryRun: z.boolean().optional().describe("slurm: print the scripts, and submit nothing."),
};

export type JobSettings = BackendSettings & z.output<z.ZodObject<typeof slurmSettings>>;
