import { dirname, resolve } from "node:path";
import { isFloresCode } from "../data/named-source.js";
import { readYamlFile } from "../data/yaml-file.js";
import { isRecord, kindOfPath } from "../support/files.js";
import { parseUserSettings } from "../support/settings.js";
import { type Study, studySchema } from "./settings.js";

const DATA_BY_NAME = /^[a-z]{2,}:/;
const HUB_MODEL = /^\w[\w.-]*\/[\w.-]+(@.+)?$/;
const BUILT_IN_TASK = /^(sib200|belebele|irishqa|choices):(.*)$/s;

/** Paths in the file are relative to it. `overrides`, such as flags, replace its keys and are taken as they are. */
export async function readStudyFile(file: string, overrides: Partial<Study> = {}): Promise<Study> {
  const values = await readYamlFile(file);
  const folder = dirname(file);
  // What has the form of a name stays one, unless the file's folder holds such a path.
  const locate = async (source: string, isName: boolean): Promise<string> =>
    isName && (await kindOfPath(resolve(folder, source))) === "missing" ? source : resolve(folder, source);
  const model = (source: string): Promise<string> => locate(source, HUB_MODEL.test(source));
  const data = (source: string): Promise<string> => locate(source, DATA_BY_NAME.test(source));
  const task = async (spec: string): Promise<string> => {
    const [, kind, path] = BUILT_IN_TASK.exec(spec) ?? [];
    return kind ? `${kind}:${await locate(path, isFloresCode(path))}` : locate(spec, false);
  };
  const locators = {
    base: model,
    checkpoints: model,
    parallel: data,
    text: data,
    out: (out: string) => locate(out, false),
  };
  for (const [key, locator] of Object.entries(locators)) {
    if (key in values) values[key] = await mapTexts(values[key], locator);
  }
  if (Array.isArray(values.tasks)) {
    const located = values.tasks.map(async (entry) =>
      isRecord(entry) ? { ...entry, task: await mapTexts(entry.task, task) } : mapTexts(entry, task),
    );
    values.tasks = await Promise.all(located);
  }
  const given = Object.fromEntries(Object.entries(overrides).filter(([, value]) => value !== undefined));
  return parseUserSettings(studySchema, { ...values, ...given }, file);
}

/** Values of the wrong shape pass through, for the schema to refuse. */
async function mapTexts(value: unknown, change: (text: string) => Promise<string>): Promise<unknown> {
  if (Array.isArray(value)) return Promise.all(value.map((item) => mapTexts(item, change)));
  if (!isRecord(value)) return typeof value === "string" && value !== "" ? change(value) : value;
  const entries = Object.entries(value).map(async ([key, item]) => [key, await mapTexts(item, change)]);
  return Object.fromEntries(await Promise.all(entries));
}
