// What an experiment is told: the keys of an experiment file, which are also the flags of `experiment`.

import { z } from "zod";
import { backendSettings } from "../backend/settings.js";
import { withoutUndefined } from "../data/relative-sources.js";
import { retrievalSettings, scoredData, taskSettings } from "../measure/settings.js";
import { readLocatedSettings } from "../study/input/study-file.js";
import { parseUserSettings } from "../support/settings.js";
import { MAX_STEPS } from "../train/recipe.js";

/** In place of a selector: every tensor. */
export const WHOLE_MODEL = "all";

const MAX_ARMS = 32;
const MAX_RATES = 16;
/** A name becomes a folder. Its first letter also keeps it from being sorted as a number among an object's keys. */
const ARM_NAME = /^[a-z][a-z0-9_-]{0,39}$/;

const name = z.string().min(1);

const arms = z.record(z.string(), name).superRefine((selectors, context) => {
  const refuse = (message: string): void => context.addIssue({ code: "custom", message });
  const names = Object.keys(selectors);
  if (names.length < 1 || names.length > MAX_ARMS) refuse(`name from 1 to ${MAX_ARMS} arms, as in { full: all }.`);
  for (const bad of names.filter((own) => !ARM_NAME.test(own))) {
    refuse(`"${bad}" cannot name an arm. Start with a letter, and use up to 40 of a-z, 0-9, _ and -.`);
  }
});

const rates = z
  .array(z.number().positive())
  .min(2)
  .max(MAX_RATES)
  .refine((list) => new Set(list).size === list.length, "give each rate once.");

export const experimentSchema = z
  .strictObject({
    formatVersion: z.literal(1).optional().describe("The version of this file format."),
    name: name.optional().describe("The report's title. Default: the name of the out folder."),
    recipe: name.describe("The YAML recipe that every arm follows. Its held-out text is what loss is measured on."),
    arms: arms.describe(`What each arm trains: a selector, or ${WHOLE_MODEL}. The others are held against the first.`),
    study: name.optional().describe("The folder of the study that @hub and @interface come from."),
    rates: rates.optional().describe("Peak learning rates, of which each arm takes its best. Default: the recipe's."),
    searchSteps: z
      .int()
      .min(2)
      .max(MAX_STEPS)
      .optional()
      .describe("Steps for which each rate is tried. Default: a twentieth of the recipe's, and at least 2."),
    ...scoredData,
    ...taskSettings,
    ...retrievalSettings,
    seed: z.int().min(0).max(1_000_000).default(0).describe("Seeds the samples of pairs and items, not the training."),
    out: name.describe("The experiment's folder. Running again on the same folder does only what is missing."),
    ...backendSettings,
  })
  .refine(({ rates, searchSteps }) => rates || !searchSteps, '"searchSteps" needs --rates to search among.');

/** What an experiment file holds. */
export type Experiment = z.input<typeof experimentSchema>;

/** An experiment that has been checked, with its defaults filled in. */
export type ExperimentSettings = z.output<typeof experimentSchema>;

/** Paths in the file are relative to it. `overrides`, such as flags, replace its keys and are taken as they are. */
export async function readExperimentFile(file: string, overrides: Partial<Experiment> = {}): Promise<Experiment> {
  const values = await readLocatedSettings(file, { recipe: undefined, study: undefined });
  return parseUserSettings(experimentSchema, { ...values, ...withoutUndefined(overrides) }, file);
}
