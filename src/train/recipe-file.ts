import { dirname, resolve } from "node:path";
import { readYamlFile } from "../data/yaml-file.js";
import { isRecord, kindOfPath } from "../support/files.js";
import { parseUserSettings } from "../support/settings.js";
import { ALTERNATIVES, type Recipe, recipeSchema } from "./recipe.js";
import { splitLanguage } from "./text/languages.js";

const CORPUS_BY_NAME = /^[a-z]{2,}:/;
const HUB_MODEL = /^\w[\w.-]*\/[\w.-]+(@.+)?$/;

/** Paths in the file are relative to it. `overrides`, such as flags, replace its keys and are taken as they are. */
export async function readRecipe(file: string, overrides: Partial<Recipe> = {}): Promise<Recipe> {
  const values = await readYamlFile(file);
  const folder = dirname(file);
  for (const [key, value] of Object.entries(values)) {
    if (key === "text" || key === "heldOut") values[key] = await locateTexts(value, folder);
    else if (typeof value !== "string" || value === "") continue;
    else if (key === "out" || key === "study") values[key] = resolve(folder, value);
    else if (["base", "config", "tokenizer"].includes(key)) values[key] = await locate(value, folder, HUB_MODEL);
  }
  const given = Object.fromEntries(Object.entries(overrides).filter(([, value]) => value !== undefined));
  for (const key of ALTERNATIVES.filter((pair) => pair.some((one) => one in given)).flat()) delete values[key];
  if ("base" in given) delete values.tokenizer;
  return parseUserSettings(recipeSchema, { ...values, ...given }, file);
}

/** What has the form of a name stays one, unless the recipe's folder holds such a file. */
async function locate(source: string, folder: string, name: RegExp): Promise<string> {
  const path = resolve(folder, source);
  return name.test(source) && (await kindOfPath(path)) === "missing" ? source : path;
}

/** Values of the wrong shape pass through, for the schema to refuse. */
async function locateTexts(value: unknown, folder: string): Promise<unknown> {
  if (Array.isArray(value)) return Promise.all(value.map((item) => locateTexts(item, folder)));
  if (isRecord(value)) {
    const entries = Object.entries(value).map(async ([key, item]) => [key, await locateTexts(item, folder)]);
    return Object.fromEntries(await Promise.all(entries));
  }
  if (typeof value !== "string" || value === "") return value;
  const { language, source } = await splitLanguage(value, folder);
  return (language ? `${language}=` : "") + (await locate(source, folder, CORPUS_BY_NAME));
}
