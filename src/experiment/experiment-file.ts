import { withoutUndefined } from "../data/relative-sources.js";
import { readLocatedSettings } from "../study/study-file.js";
import { parseUserSettings } from "../support/settings.js";
import { type Experiment, experimentSchema } from "./settings.js";

/** Paths in the file are relative to it. `overrides`, such as flags, replace its keys and are taken as they are. */
export async function readExperimentFile(file: string, overrides: Partial<Experiment> = {}): Promise<Experiment> {
  const values = await readLocatedSettings(file, { recipe: undefined, study: undefined });
  return parseUserSettings(experimentSchema, { ...values, ...withoutUndefined(overrides) }, file);
}
