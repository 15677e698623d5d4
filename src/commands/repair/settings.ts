// What a repair is told: the flags of `repair`.

import { z } from "zod";
import { backendSettings } from "../../backend/settings.js";
import {
  addBos,
  baseAndModel,
  between,
  folder,
  health,
  languageTexts,
  lossBytes,
  modelSource,
  retrievalSettings,
  scoredData,
  seed,
  separateLines,
  someTexts,
  taskSettings,
} from "../../scoring/settings.js";

/** What the results call the text that is restored unasked, as if it were a language. */
export const [OWN_TEXT, OWN_ANSWERS] = ["own text", "own answers"];

export const repairSchema = z
  .strictObject({
    ...baseAndModel,
    keep: someTexts.describe("Text in each language whose gain is to be kept, as LANG=FILE."),
    restore: languageTexts.default({}).describe("Text to restore besides the base's own, as LANG=FILE."),
    add: modelSource
      .optional()
      .describe("The base's chat model. The result is then a chat model, fitted to its answers."),
    retain: z
      .number()
      .gt(0)
      .max(1)
      .default(0.98)
      .describe("The fraction of each kept language's gain that must remain."),
    steps: between(1, 1000).default(20).describe("Steps of the fit."),
    batchBytes: between(1, 2 ** 18)
      .default(512)
      .describe("Bytes of each kept language in a step. A restored one gets twice as many."),
    lossBytes: lossBytes
      .default(4096)
      .describe("Bytes of each language on which the blend is chosen. As many others give the figures."),
    separateLines,
    health,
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
    const refuse = (message: string): void => context.addIssue({ code: "custom", message });
    for (const language of Object.keys(keep).filter((own) => Object.hasOwn(restore, own)))
      refuse(`${language} is in both --keep and --restore. Leave it in one.`);
    for (const name of [OWN_TEXT, OWN_ANSWERS].filter((own) => Object.hasOwn({ ...keep, ...restore }, own)))
      refuse(`The results use "${name}" themselves. Give the language another name.`);
  });

export type RepairSettings = z.input<typeof repairSchema>;
export type CheckedSettings = z.output<typeof repairSchema>;
