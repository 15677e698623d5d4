// Paths in a study file or a recipe are relative to that file, but names on the Hub are not paths.

import { resolve } from "node:path";
import { isRecord, kindOfPath } from "../support/files.js";
import { chosenColumns } from "./named-source.js";

export const DATA_BY_NAME = /^[a-z]{2,}:/;
export const HUB_MODEL = /^\w[\w.-]*\/[\w.-]+(@.+)?$/;

/** What has the form of a name stays one, unless the folder holds such a path. */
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

export function withoutUndefined(values: object): Record<string, unknown> {
  return Object.fromEntries(Object.entries(values).filter(([, value]) => value !== undefined));
}
