// What an experiment is told: the keys of an experiment file, which are also the flags of `experiment`.

import { z } from "zod";
import { backendSettings } from "../../backend/settings.js";
import { locate, readSettingsFile } from "../../data/sources.js";
import {
  folder,
  formatVersion,
  health,
  name,
  names,
  retrievalSettings,
  scoredData,
  seed,
  separateLines,
  studyFolder,
  taskSettings,
} from "../../scoring/settings.js";
import { isRecord } from "../../support/files.js";
import { mapValues, withoutUndefined } from "../../support/lists.js";
import { namedValues } from "../../support/settings.js";
import { MAX_STEPS, recipeSchema } from "../../train/recipe.js";
import { repairSchema } from "../repair/settings.js";

/** In place of a selector: every tensor. */
export const WHOLE_MODEL = "all";

const MAX_ARMS = 32;
const MAX_RATES = 16;
const MAX_SEEDS = 16;
/** A name becomes a folder. Its first letter also keeps it from being sorted as a number among an object's keys. */
const ARM_NAME = /^[a-z][a-z0-9_-]{0,39}$/;

const isDistinct = (list: number[]): boolean => new Set(list).size === list.length;

const rates = z
  .array(z.number().positive())
  .min(2)
  .max(MAX_RATES)
  .refine(isDistinct, "give each rate once.")
  .meta({ value: "X..." });
const seeds = z
  .array(recipeSchema.shape.seed.unwrap())
  .min(1)
  .max(MAX_SEEDS)
  .refine(isDistinct, "give each seed once.")
  .meta({ value: "N..." });

type Overridable<Field extends z.ZodType> = z.ZodOptional<
  z.ZodNullable<Field extends z.ZodDefault<infer Inner> ? Inner : Field>
>;

/** Without its default, which would hide the recipe's value. Null takes the recipe's value away. */
function overridable(field: z.ZodType): z.ZodType {
  const plain = field instanceof z.ZodDefault ? (field.unwrap() as z.ZodType) : field;
  return plain.nullish().describe(field.description ?? "");
}

const { formatVersion: _version, out: _out, health: _health, ...recipeKeys } = recipeSchema.shape;
const overrides = mapValues<string, z.ZodType, z.ZodType>(recipeKeys, overridable) as {
  [Key in keyof typeof recipeKeys]: Overridable<(typeof recipeKeys)[Key]>;
};

const sameForAll = z.never("All arms are scored on the same held-out text, so set this in the recipe").optional();

const { keep, restore, retain, steps, batchBytes, lossBytes } = repairSchema.shape;
const repair = z.strictObject({
  arm: name.describe("The arm whose runs are repaired."),
  ...{ keep, restore, retain, steps, batchBytes, lossBytes },
});

const armSchema = z
  .strictObject({
    ...overrides,
    heldOut: sameForAll,
    heldOutBytes: sameForAll,
    separateLines: sameForAll,
    rates: rates.optional().describe("Peak learning rates, of which this arm takes its best."),
    seeds: seeds.optional().describe("This arm is run once with each. Default: the experiment's."),
    repair: repair.optional().describe("Makes this arm another one repaired, in place of training it."),
  })
  .superRefine((arm, context) => {
    const refuse = (message: string): void => context.addIssue({ code: "custom", message });
    const given = Object.keys(withoutUndefined(arm));
    for (const [one, several] of Object.entries({ lr: "rates", seed: "seeds" })) {
      if (given.includes(one) && given.includes(several)) refuse(`"${one}" and "${several}" are both given. Keep one.`);
    }
    const trainingKey = arm.repair && given.find((key) => key !== "repair" && key !== "seeds");
    if (trainingKey) {
      refuse(`a repaired arm trains nothing. Move "${trainingKey}" under "repair", or to the arm that it repairs.`);
    }
  });

const arms = z.record(z.string(), z.union([name, armSchema])).superRefine((given, context) => {
  const refuse = (message: string): void => context.addIssue({ code: "custom", message });
  const all = Object.keys(given);
  if (all.length < 1 || all.length > MAX_ARMS) refuse(`name from 1 to ${MAX_ARMS} arms, as in { full: all }.`);
  for (const bad of all.filter((own) => !ARM_NAME.test(own))) {
    refuse(`"${bad}" cannot name an arm. Start with a letter, and use up to 40 of a-z, 0-9, _ and -.`);
  }
});

export const experimentSchema = z
  .strictObject({
    formatVersion,
    name: name.optional().describe("The report's title. Default: the name of the out folder."),
    recipe: name
      .meta({ value: "FILE", locate })
      .describe("The YAML recipe that the arms start from. Its held-out text is what loss is measured on."),
    arms: arms
      .meta({ flag: "--arm", ...namedValues("NAME=SELECTOR", "early=attention@0-9", "Rename one.") })
      .describe(
        `Each is a selector or ${WHOLE_MODEL}; in a file, also keys that replace the recipe's, or a repair. The others are held against the first.`,
      ),
    seeds: seeds
      .refine(({ length }) => length !== 1, "list two or more seeds, such as 0 and 1, and not how many.")
      .optional()
      .describe("Run each arm once with each of these, so that its intervals cover the seed. Default: the recipe's."),
    target: names
      .meta({ value: "LANG...", takesNames: true })
      .optional()
      .describe("The new languages. The others show forgetting. Default: those that every arm trains on, but English."),
    study: studyFolder,
    rates: rates.optional().describe("Peak learning rates, of which each arm takes its best. Default: the recipe's."),
    searchSteps: z
      .int()
      .min(2)
      .max(MAX_STEPS)
      .optional()
      .describe("Steps for which each rate is tried. Default: a twentieth of the arm's, and at least 2."),
    separateLines,
    health,
    ...scoredData,
    ...taskSettings,
    ...retrievalSettings,
    seed: seed.describe("Seeds the samples of pairs and items, not the training."),
    out: folder.describe("The experiment's folder. Running again on the same folder does only what is missing."),
    ...backendSettings,
  })
  .refine(
    (given) => !given.searchSteps || [given, ...Object.values(given.arms)].some((own) => isRecord(own) && own.rates),
    '"searchSteps" needs --rates to search among.',
  );

/** What an experiment file holds. */
export type Experiment = z.input<typeof experimentSchema>;

/** An experiment that has been checked, with its defaults filled in. */
export type ExperimentSettings = z.output<typeof experimentSchema>;

export type ArmSettings = z.output<typeof armSchema>;

/** Paths in the file are relative to it. `flags` replace its keys and are taken as they are. */
export function readExperimentFile(file: string, flags: Partial<Experiment> = {}): Promise<Experiment> {
  return readSettingsFile(experimentSchema, file, flags);
}
