import { dirname, resolve } from "node:path";
import { DATA_BY_NAME, isFloresCode, locate, mapStrings } from "../../../data/sources.js";
import { HUB_MODEL } from "../../../huggingface/repository.js";
import { isRecord } from "../../../support/files.js";
import { withoutUndefined } from "../../../support/lists.js";
import { parseUserSettings } from "../../../support/settings.js";
import { TASK_KINDS, translationSides } from "../../../tasks/task-names.js";
import { type Study, studySchema } from "./settings.js";

const BUILT_IN_TASK = new RegExp(`^(${TASK_KINDS.join("|")}):(.*)$`, "s");

/** The keys that hold paths, and the names that each may hold in place of one. */
type PathKeys = Record<string, RegExp | undefined>;

/** Paths in the file are relative to it. `overrides`, such as flags, replace its keys and are taken as they are. */
export function readStudyFile(file: string, overrides: Partial<Study> = {}): Promise<Study> {
  return readStudyOver({}, file, overrides);
}

/** `defaults` hold where neither the file nor `overrides` has the key. */
export async function readStudyOver(defaults: Partial<Study>, file: string, overrides: Partial<Study>): Promise<Study> {
  const values = await readLocatedSettings(file, { base: HUB_MODEL, checkpoints: HUB_MODEL, text: DATA_BY_NAME });
  return parseUserSettings(studySchema, { ...defaults, ...values, ...withoutUndefined(overrides) }, file);
}

/** Resolves the paths in `parallel`, `tasks`, `out` and `pathKeys`, and checks nothing. */
export async function readLocatedSettings(file: string, pathKeys: PathKeys): Promise<Record<string, unknown>> {
  const { readYamlFile } = await import("../../../data/yaml-file.js"); // Not loaded for --help.
  const values = await readYamlFile(file);
  const folder = dirname(file);
  for (const [key, name] of Object.entries({ parallel: DATA_BY_NAME, out: undefined, ...pathKeys })) {
    if (key in values) values[key] = await mapStrings(values[key], (source) => locate(source, folder, name));
  }
  const task = async (spec: string): Promise<string> => {
    const [, kind, path] = BUILT_IN_TASK.exec(spec) ?? [];
    if (!kind) return locate(spec, folder);
    const sources = kind === "translate" ? await translationSides(path, (source) => resolve(folder, source)) : [path];
    const name = { translate: DATA_BY_NAME, harness: /^(?!.*\.ya?ml$)/ }[kind] ?? { test: isFloresCode };
    return `${kind}:${(await Promise.all(sources.map((source) => locate(source, folder, name)))).join(",")}`;
  };
  if (Array.isArray(values.tasks)) {
    const located = values.tasks.map(async (entry) =>
      isRecord(entry) ? { ...entry, task: await mapStrings(entry.task, task) } : mapStrings(entry, task),
    );
    values.tasks = await Promise.all(located);
  }
  return values;
}
