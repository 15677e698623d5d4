// What a user's word for some data or a model stands for: a path, columns of a table, or a name on the Hub.
import { resolve } from "node:path";
import { isRecord, kindOfPath } from "../support/files.js";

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

/** Changes each string inside lists and maps. Values of the wrong shape pass through, for a schema to refuse. */
export async function mapStrings(value: unknown, change: (text: string) => Promise<string>): Promise<unknown> {
  if (Array.isArray(value)) return Promise.all(value.map((item) => mapStrings(item, change)));
  if (!isRecord(value)) return typeof value === "string" && value !== "" ? change(value) : value;
  const entries = Object.entries(value).map(async ([key, item]) => [key, await mapStrings(item, change)]);
  return Object.fromEntries(await Promise.all(entries));
}
