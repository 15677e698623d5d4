// How a task is named in a flag or a file. Settings need this much of tasks, and load none of their readers.
import { resolve } from "node:path";
import { chosenColumns, DATA_BY_NAME, isFloresCode, locate } from "../data/sources.js";
import { kindOfPath } from "../support/files.js";

export const TASK_KINDS = ["sib200", "belebele", "irishqa", "choices", "translate", "harness"] as const;

export const TASK_FORMS =
  "sib200:DIR, belebele:FILE, irishqa:DIR, choices:FILE, translate:SOURCE,REFERENCE, harness:NAME or a .yaml file";

/** One table, or two sides. A comma may also be part of a file's name, or stand between two columns. */
export async function translationSides(given: string, pathOf = (source: string): string => source): Promise<string[]> {
  const exists = async (source: string): Promise<boolean> =>
    (await kindOfPath((await chosenColumns(pathOf(source))).path)) !== "missing";
  const partings = [...given.matchAll(/,/g)].map(({ index }) => [given.slice(0, index), given.slice(index + 1)]);
  for (const sides of [...partings, [given]]) {
    const found = await Promise.all(sides.map(async (side) => DATA_BY_NAME.test(side) || exists(side)));
    if (found.every(Boolean)) return sides;
  }
  return partings[0] ?? [given];
}

const BUILT_IN_TASK = new RegExp(`^(${TASK_KINDS.join("|")}):(.*)$`, "s");

/** With the paths in it taken from `folder`. */
export async function locateTask(spec: string, folder: string): Promise<string> {
  const [, kind, path] = BUILT_IN_TASK.exec(spec) ?? [];
  if (!kind) return locate(spec, folder);
  const sources = kind === "translate" ? await translationSides(path, (source) => resolve(folder, source)) : [path];
  const name = { translate: DATA_BY_NAME, harness: /^(?!.*\.ya?ml$)/ }[kind] ?? { test: isFloresCode };
  return `${kind}:${(await Promise.all(sources.map((source) => locate(source, folder, name)))).join(",")}`;
}
