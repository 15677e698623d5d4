import { dirname } from "node:path";
import { DATA_BY_NAME, HUB_MODEL, locate, mapStrings, withoutUndefined } from "../data/relative-sources.js";
import { readYamlFile } from "../data/yaml-file.js";
import { parseUserSettings } from "../support/settings.js";
import { ALTERNATIVES, type Recipe, recipeSchema } from "./recipe.js";
import { splitLanguage } from "./text/languages.js";

/** The keys that hold one path, and the names that each may hold in place of it. */
const NAMES = { base: HUB_MODEL, config: HUB_MODEL, tokenizer: HUB_MODEL, out: undefined, study: undefined };

/** Paths in the file are relative to it. `overrides`, such as flags, replace its keys and are taken as they are. */
export async function readRecipe(file: string, overrides: Partial<Recipe> = {}): Promise<Recipe> {
  const values = await readYamlFile(file);
  const folder = dirname(file);
  for (const [key, name] of Object.entries(NAMES)) {
    if (key in values) values[key] = await mapStrings(values[key], (source) => locate(source, folder, name));
  }
  const corpus = async (text: string): Promise<string> => {
    const { language, source } = await splitLanguage(text, folder);
    return (language ? `${language}=` : "") + (await locate(source, folder, DATA_BY_NAME));
  };
  for (const key of ["text", "heldOut"]) if (key in values) values[key] = await mapStrings(values[key], corpus);

  const given = withoutUndefined(overrides);
  for (const key of ALTERNATIVES.filter((pair) => pair.some((one) => one in given)).flat()) delete values[key];
  if ("base" in given) delete values.tokenizer;
  return parseUserSettings(recipeSchema, { ...values, ...given }, file);
}
