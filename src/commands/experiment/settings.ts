// What an experiment is told: the keys of an experiment file, which are also the flags of `experiment`.

import { dirname } from "node:path";
import { z } from "zod";
import { backendSettings } from "../../backend/settings.js";
import { DATA_BY_NAME, locate, mapStrings } from "../../data/sources.js";
import { names, retrievalSettings, scoredData, separateLines, taskSettings } from "../../scoring/settings.js";
import { isRecord } from "../../support/files.js";
import { mapValues, withoutUndefined } from "../../support/lists.js";
import { parseUserSettings } from "../../support/settings.js";
import { splitLanguage } from "../../train/languages.js";
import { MAX_STEPS, NAMES as RECIPE_PATHS, recipeSchema } from "../../train/recipe.js";
import { repairSchema } from "../repair/settings.js";
import { readLocatedSettings } from "../study/input/study-file.js";

/** In place of a selector: every tensor. */
export const WHOLE_MODEL = "all";

const MAX_ARMS = 32;
const MAX_RATES = 16;
const MAX_SEEDS = 16;
/** A name becomes a folder. Its first letter also keeps it from being sorted as a number among an object's keys. */
const ARM_NAME = /^[a-z][a-z0-9_-]{0,39}$/;

const name = z.string().min(1);
const isDistinct = (list: number[]): boolean => new Set(list).size === list.length;

const rates = z.array(z.number().positive()).min(2).max(MAX_RATES).refine(isDistinct, "give each rate once.");
const seeds = z
  .array(recipeSchema.shape.seed.unwrap())
  .min(1)
  .max(MAX_SEEDS)
  .refine(isDistinct, "give each seed once.");

type Overridable<Field extends z.ZodType> = z.ZodOptional<
  z.ZodNullable<Field extends z.ZodDefault<infer Inner> ? Inner : Field>
>;

/** Without its default, which would hide the recipe's value. Null takes the recipe's value away. */
function overridable(field: z.ZodType): z.ZodType {
  const plain = field instanceof z.ZodDefault ? (field.unwrap() as z.ZodType) : field;
  return plain.nullish().describe(field.description ?? "");
}

const { formatVersion: _version, out: _out, ...recipeKeys } = recipeSchema.shape;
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
    formatVersion: z.literal(1).optional().describe("The version of this file format."),
    name: name.optional().describe("The report's title. Default: the name of the out folder."),
    recipe: name.describe("The YAML recipe that the arms start from. Its held-out text is what loss is measured on."),
    arms: arms.describe(
      `Each is a selector, ${WHOLE_MODEL}, keys that replace the recipe's, or a repair. The others are held against the first.`,
    ),
    seeds: seeds
      .refine(({ length }) => length !== 1, "list two or more seeds, such as 0 and 1, and not how many.")
      .optional()
      .describe("Run each arm once with each of these, so that its intervals cover the seed. Default: the recipe's."),
    target: names
      .optional()
      .describe("The new languages. The others show forgetting. Default: those that every arm trains on, but English."),
    study: name.optional().describe("The folder of the study that @hub and @interface come from."),
    rates: rates.optional().describe("Peak learning rates, of which each arm takes its best. Default: the recipe's."),
    searchSteps: z
      .int()
      .min(2)
      .max(MAX_STEPS)
      .optional()
      .describe("Steps for which each rate is tried. Default: a twentieth of the arm's, and at least 2."),
    separateLines,
    ...scoredData,
    ...taskSettings,
    ...retrievalSettings,
    seed: z.int().min(0).max(1_000_000).default(0).describe("Seeds the samples of pairs and items, not the training."),
    out: name.describe("The experiment's folder. Running again on the same folder does only what is missing."),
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
export async function readExperimentFile(file: string, flags: Partial<Experiment> = {}): Promise<Experiment> {
  const values = await readLocatedSettings(file, { recipe: undefined, study: undefined });
  if (isRecord(values.arms)) {
    const located = Object.entries(values.arms).map(async ([own, arm]) => [own, await locateArm(arm, dirname(file))]);
    values.arms = Object.fromEntries(await Promise.all(located));
  }
  return parseUserSettings(experimentSchema, { ...values, ...withoutUndefined(flags) }, file);
}

/** Gives a copy, since YAML's aliases let several arms share a map. What has the wrong shape is left to the schema. */
async function locateArm(given: unknown, folder: string): Promise<unknown> {
  if (!isRecord(given)) return given;
  const arm = { ...given };
  const corpus = (source: string): Promise<string> => locate(source, folder, DATA_BY_NAME);
  for (const [key, byName] of Object.entries(RECIPE_PATHS).filter(([own]) => own in arm)) {
    arm[key] = await mapStrings(arm[key], (path) => locate(path, folder, byName));
  }
  if ("text" in arm) {
    arm.text = await mapStrings(arm.text, async (entry) => {
      const { source } = await splitLanguage(entry, folder);
      return entry.slice(0, -source.length) + (await corpus(source));
    });
  }
  if (isRecord(arm.repair)) {
    const texts = { keep: arm.repair.keep, restore: arm.repair.restore };
    arm.repair = { ...arm.repair, ...((await mapStrings(texts, corpus)) as object) };
  }
  return arm;
}
