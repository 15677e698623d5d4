// The tasks that a command is given, under distinct names.
import { basename } from "node:path";
import type { z } from "zod";
import { languageName } from "../data/languages.js";
import { isFloresCode } from "../data/sources.js";
import type { Model } from "../model/model.js";
import type { Problems } from "../support/errors.js";
import type { Reporter } from "../support/reporter.js";
import { loadTask, type Task, type TaskOptions } from "../tasks/task.js";
import type { scoredData } from "./settings.js";

const TITLES = new Map(Object.entries({ sib200: "SIB-200", belebele: "Belebele", irishqa: "IrishQA" }));

/** `name` is a task's key in results, and `label` what readers see. */
export type NamedTask = Task & { label: string };

export function foldersOf(models: readonly Model[]): string[] {
  return models.map(({ tokenizer }) => tokenizer.directory);
}

/** All models get the same prompts, in the chat template of the first of `models` that has one. */
export async function loadTasks(
  entries: NonNullable<z.output<typeof scoredData.tasks>>,
  { shots, limit, fixedShots, chatTemplate, seed }: TaskOptions,
  models: readonly Model[],
  problems: Problems,
  reporter: Reporter,
): Promise<NamedTask[]> {
  const tasks: NamedTask[] = [];
  for (const entry of entries) {
    const { task: spec, name, ...own } = typeof entry === "string" ? { task: entry, name: undefined } : entry;
    const options = {
      shots,
      limit,
      fixedShots,
      chatTemplate,
      ...own,
      seed,
      templateFolders: foldersOf(models),
      reporter,
    };
    // Without models there is already a problem to report, and no template.
    const task = await problems.attempt(() =>
      loadTask(spec, { ...options, chatTemplate: options.chatTemplate && models.length > 0 }),
    );
    if (!task) continue;
    // Task names share one space with `retrieval`, `retrieval:LANG` and `loss:LANG`.
    const wanted = (name ?? task.name).replace(/^(loss|retrieval):/, "$1-");
    const taken = new Set(["retrieval", "__proto__", ...tasks.map((other) => other.name)]);
    let unique = wanted;
    for (let count = 2; taken.has(unique); count++) unique = `${wanted}-${count}`;
    if (unique !== wanted) reporter.notice(`The name ${wanted} is taken, so the task ${spec} is called ${unique}.`);
    const labels = name === undefined ? labelsFor(spec, task) : [];
    const label = labels.find((candidate) => tasks.every((other) => other.label !== candidate)) ?? unique;
    tasks.push({ ...task, name: unique, label });
  }
  return tasks;
}

/** Best first. */
function labelsFor(spec: string, { name }: Task): string[] {
  const title = TITLES.get(name) ?? name;
  const source = spec.replace(/^\w+:/, "");
  const code = TITLES.has(name) ? source.split(/[\\/.]/).findLast(isFloresCode) : undefined;
  return [code ? `${title} (${languageName(code)})` : title, `${title} (${basename(source)})`];
}
