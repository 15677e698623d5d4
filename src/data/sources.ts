// What a user's word for some data or a model stands for: a path, columns of a table, or a name on the Hub.
// In a settings file, the schema says which words those are.

import { dirname, resolve } from "node:path";
import { z } from "zod";
import { isRecord, kindOfPath } from "../support/files.js";
import { withoutUndefined } from "../support/lists.js";
import { flagOf, parseUserSettings, unwrapped, usageOf } from "../support/settings.js";

export const DATA_BY_NAME = /^[a-z]{2,}:/;

/** Splits `flores:gle_Latn` into its parts, unless a file has that very name. */
export async function namedSource<Scheme extends string>(
  source: string,
  schemes: readonly Scheme[],
): Promise<{ scheme: Scheme; name: string } | undefined> {
  const scheme = schemes.find((candidate) => source.startsWith(`${candidate}:`));
  if (!scheme || (await kindOfPath(source)) !== "missing") return undefined;
  return { scheme, name: source.slice(scheme.length + 1) };
}

/** A language and a script, as FLORES, SIB-200 and Belebele name them: `gle_Latn`. */
export function isFloresCode(name: string): boolean {
  return /^[a-z]{3}_[A-Z][a-z]{3}(_[a-z0-9]+)?$/.test(name);
}

/** Splits `pairs.tsv#en,ga` into the file and the columns chosen from it, unless a file has that very name. */
export async function chosenColumns(source: string): Promise<{ path: string; columns: string[] }> {
  const [, path, columns] = /^(.+)#([^#/\\]+)$/.exec(source) ?? [];
  const isChoice = path && (await kindOfPath(source)) === "missing" && (await kindOfPath(path)) !== "missing";
  return isChoice ? { path, columns: columns.split(",") } : { path: source, columns: [] };
}

/** A path in a settings file is relative to its `folder`. What has the form of a name stays one, unless it is there. */
export async function locate(source: string, folder: string, name?: Pick<RegExp, "test">): Promise<string> {
  const path = resolve(folder, source);
  return name?.test(source) && (await kindOfPath((await chosenColumns(path)).path)) === "missing" ? source : path;
}

/** Paths in the file are relative to it. `overrides`, such as flags, replace its keys and those in `replaced`. */
export async function readSettingsFile<Schema extends z.ZodObject>(
  schema: Schema,
  file: string,
  overrides: object,
  replaced: string[] = [],
): Promise<z.infer<Schema>> {
  const { readYamlFile } = await import("./yaml-file.js"); // Not loaded for --help.
  const values = Object.entries(await readYamlFile(file)).filter(([key]) => !replaced.includes(key));
  const given = withoutUndefined(overrides);
  const blame = (key?: string): string => {
    if (key === undefined) return Object.keys(given).length > 0 ? `${file}, with the flags` : file;
    return Object.hasOwn(given, key) ? (usageOf(schema.shape[key] ?? schema).flag ?? flagOf(key)) : file;
  };
  const own = (await located(Object.fromEntries(values), schema, dirname(file))) as object;
  return parseUserSettings(schema, { ...own, ...given }, blame);
}

/** A copy, since YAML's aliases let keys share a map. What has the wrong shape passes through, for the schema to refuse. */
async function located(
  value: unknown,
  field: z.ZodType | undefined,
  folder: string,
  locator = field && usageOf(field).locate,
): Promise<unknown> {
  const schema = field && unwrapped(field);
  if (!locator && schema instanceof z.ZodUnion) {
    const kinds = isRecord(value) ? ["object", "record"] : [Array.isArray(value) ? "array" : "string"];
    return located(
      value,
      (schema.options as z.ZodType[]).find(({ type }) => kinds.includes(type)),
      folder,
    );
  }
  const inner = (item: unknown, key = ""): Promise<unknown> => located(item, partOf(schema, key), folder, locator);
  if (Array.isArray(value)) return Promise.all(value.map((item) => inner(item)));
  if (!isRecord(value)) return locator && typeof value === "string" && value !== "" ? locator(value, folder) : value;
  const entries = Object.entries(value).map(async ([key, item]) => [key, await inner(item, key)]);
  return Object.fromEntries(await Promise.all(entries));
}

function partOf(schema: z.ZodType | undefined, key: string): z.ZodType | undefined {
  if (schema instanceof z.ZodObject) return Object.hasOwn(schema.shape, key) ? schema.shape[key] : undefined;
  if (schema instanceof z.ZodRecord) return schema.valueType as z.ZodType;
  return schema instanceof z.ZodArray ? (schema.element as z.ZodType) : undefined;
}
