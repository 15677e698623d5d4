// What a repair is told: the flags of `repair`.

import { z } from "zod";
import { backendSettings } from "../../backend/settings.js";
import {
  addBos,
  baseAndModel,
  folder,
  lossBytes,
  retrievalSettings,
  scoredData,
  seed,
  separateLines,
  someTexts,
  taskSettings,
} from "../../scoring/settings.js";

export const repairSchema = z
  .strictObject({
    ...baseAndModel,
    keep: someTexts.describe("Text in each language whose gain is to be kept, as LANG=FILE."),
    restore: someTexts.describe("Text in each language that was forgotten, as LANG=FILE."),
    retain: z.number().gt(0).max(1).default(0.98).describe("The share of each kept language's gain that must remain."),
    steps: z.int().min(1).max(1000).default(20).describe("Steps of the fit."),
    batchBytes: z
      .int()
      .min(1)
      .max(2 ** 18)
      .default(512)
      .describe("Bytes of each kept language in a step. A restored one gets twice as many."),
    lossBytes: lossBytes
      .default(4096)
      .describe("Bytes of each language on which the blend is chosen. As many others give the figures."),
    separateLines,
    tasks: scoredData.tasks,
    checks: scoredData.checks,
    ...taskSettings,
    parallel: scoredData.parallel,
    ...retrievalSettings,
    margin: scoredData.margin,
    seed: seed.describe("Seeds the split of the text, and the samples."),
    addBos,
    out: folder.describe("The repair's folder. Running again on the same folder computes only what is missing."),
    ...backendSettings,
  })
  .superRefine(({ keep, restore }, context) => {
    for (const language of Object.keys(keep).filter((own) => Object.hasOwn(restore, own))) {
      context.addIssue({ code: "custom", message: `${language} is in both --keep and --restore. Leave it in one.` });
    }
  });

export type RepairSettings = z.input<typeof repairSchema>;
export type CheckedSettings = z.output<typeof repairSchema>;
