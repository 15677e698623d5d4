// A task file in lm-evaluation-harness's form, with its rows as the `datasets` library would load them.

import { readFile } from "node:fs/promises";
import { dirname, join, posix, resolve } from "node:path";
import picomatch from "picomatch";
import { parseDocument } from "yaml";
import { z } from "zod";
import { findColumn, type Row, shown } from "../data/columns.js";
import { readTable, type Table } from "../data/table.js";
import { formatOf, isBlank, isNamedAsTable, stemOf } from "../data/text-file.js";
import { CARD_FILE } from "../huggingface/model-files.js";
import { cardHead, type Entry } from "../huggingface/repository.js";
import { listCachedFolder, openSnapshot, type Snapshot } from "../huggingface/snapshot.js";
import { InputError } from "../support/errors.js";
import { kindOfPath } from "../support/files.js";
import { groupBy } from "../support/lists.js";
import { pythonFloat } from "../support/python-text.js";
import type { Reporter } from "../support/reporter.js";
import { byHarness, type HarnessConfig, metricRulesOf, readHarnessConfig, textOrList } from "./harness-config.js";
import { parsePythonList } from "./python-values.js";
import {
  choiceExample,
  choicesIn,
  type Example,
  examplesOf,
  generationExample,
  type TaskSource,
} from "./task-source.js";
import { compileTemplate } from "./template.js";

type Format = Pick<
  HarnessConfig,
  "doc_to_text" | "doc_to_target" | "doc_to_choice" | "gen_prefix" | "description" | "output_type"
>;
type Field = (row: Row, place: string) => unknown;

const LIKELIHOODS: Record<string, TaskSource["likelihood"]> = {
  loglikelihood: "continuation",
  loglikelihood_rolling: "document",
};

export async function readHarnessTask(path: string, reporter: Reporter): Promise<TaskSource> {
  const config = await readHarnessConfig(path);
  const { fewshot_config: fewshot, generation_kwargs: generating } = config;
  const { target_delimiter: targetDelimiter = " ", fewshot_delimiter: delimiter = "\n\n" } = config;
  const isChoice = config.output_type === "multiple_choice";
  if (isChoice && config.doc_to_choice === undefined)
    throw new InputError(`${path}: multiple_choice needs doc_to_choice.`);
  const split = config.test_split ?? config.validation_split;
  if (split === undefined) throw new InputError(`${path} does not say which rows to score. Set test_split.`);
  const metrics = metricRulesOf(path, config);

  let scoredColumns: string[] | undefined;
  const examplesIn = (file: string, table: Table, format: Format): Example[] => {
    scoredColumns ??= table.columns;
    // The harness takes a bare name for a field only if the scored rows have it, and otherwise prints the name.
    const stray = [format.doc_to_text, format.doc_to_target].find(
      (name) => typeof name === "string" && table.columns.includes(name) && !findColumn(scoredColumns ?? [], [name]),
    );
    if (stray) throw new InputError(`${path}: only the shots have the field ${stray}. Write it as "{{${stray}}}".`);
    return formatRows(path, file, table, format, reporter);
  };
  const readSplit = async (name: string, format: Format): Promise<Example[]> => {
    const parts: Example[][] = [];
    for (const file of await filesOfSplit(path, config, name, reporter)) {
      parts.push(examplesIn(file, await readTypedTable(file, reporter), format));
    }
    return parts.flat();
  };
  const shotSplit = fewshot.split ?? config.fewshot_split;
  const shotFormat: Format = {
    doc_to_text: fewshot.doc_to_text ?? config.doc_to_text,
    doc_to_target: fewshot.doc_to_target ?? config.doc_to_target,
    doc_to_choice: fewshot.doc_to_choice ?? config.doc_to_choice,
    gen_prefix: fewshot.gen_prefix ?? config.gen_prefix,
    description: "",
    // Shots with a target of their own may show any text, such as a worked answer.
    output_type: fewshot.doc_to_target === undefined ? config.output_type : "generate_until",
  };
  const readPool = async (): Promise<Example[]> => {
    if (shotSplit !== undefined || !fewshot.samples) {
      return readSplit(shotSplit ?? config.training_split ?? config.validation_split ?? split, shotFormat);
    }
    const table = { columns: [...new Set(fewshot.samples.flatMap(Object.keys))], rows: fewshot.samples };
    return examplesIn(`${path}, fewshot_config.samples`, table, shotFormat);
  };
  const stop = [generating.until ?? delimiter].flat().filter((text) => text !== "");
  const maxTokens = generating.max_gen_toks ?? generating.max_new_tokens ?? 256;
  const items = await readSplit(split, config);
  for (const { metric } of metrics ?? []) {
    if (metric === "f1" && items.some(({ choices }) => choices.length > 2))
      throw new InputError(`${path}: f1 needs items of two choices. Remove it from metric_list.`);
    if (metric !== "exact_match" && items.some(({ answers }) => answers.length > 1))
      throw new InputError(
        `${path}: ${metric} needs one target for each item, but doc_to_target gives lists. Pick one of each.`,
      );
  }
  const blank = items.findIndex(({ choices }) => choices.some(isBlank));
  if (blank >= 0)
    reporter.notice(
      `${path}: some items have a blank choice, first row ${blank + 1}. It is scored, as in the harness.`,
    );
  return {
    name: config.task ?? stemOf(path),
    path,
    items,
    targetDelimiter,
    generation: config.output_type === "generate_until" ? { stop, maxTokens } : undefined,
    likelihood: LIKELIHOODS[config.output_type],
    metrics,
    shots: {
      count: config.num_fewshot,
      sampler: fewshot.sampler ?? "default",
      excludesItem: shotSplit === config.test_split,
      targetDelimiter: fewshot.target_delimiter ?? targetDelimiter,
      delimiter: fewshot.fewshot_delimiter ?? delimiter,
      readPool,
    },
  };
}

function formatRows(path: string, file: string, table: Table, format: Format, reporter: Reporter): Example[] {
  /** A setting names a column or is a template. `read` gives a template's output its type. */
  const field = (key: keyof Format, read: (text: string) => unknown = (text) => text): Field => {
    const setting = format[key];
    if (typeof setting !== "string") return () => setting;
    const isWord = /^[\p{L}_][\p{L}\p{N}_]*$/u.test(setting);
    const column = isWord || table.columns.includes(setting) ? findColumn(table.columns, [setting]) : undefined;
    if (column !== undefined) {
      const isPrinted = table.floats?.has(column) && !hasChoices;
      return ({ [column]: cell }) => (isPrinted && typeof cell === "number" ? pythonFloat(cell) : cell);
    }
    const mayBeConstant =
      key === "description" ||
      key === "gen_prefix" ||
      (key === "doc_to_target" && format.output_type === "multiple_choice");
    if (isWord && !mayBeConstant) {
      throw new InputError(
        `${path}: ${key} is ${shown(setting)}, but ${file} has only the columns ${shown(table.columns)}.`,
      );
    }
    const render = compileTemplate(setting, `${path}: ${key}`, table.floats);
    return (row, place) => {
      const text = render(row, place);
      const isPrintedNone = ([name, cell]: [string, unknown]): boolean => cell === null && setting.includes(name);
      if (text.includes("None") && Object.entries(row).some(isPrintedNone)) withNone.add(place);
      return read(text);
    };
  };
  const withNone = new Set<string>();
  const hasChoices = format.doc_to_choice !== undefined;
  const indexIn = (text: string): unknown => (hasChoices && /^\d+$/.test(text) ? Number(text) : undefined);
  const textOf = field("doc_to_text", (text) => indexIn(text) ?? text);
  const targetOf = field(
    "doc_to_target",
    (text) => indexIn(text) ?? (/^\[.*\]$/s.test(text) ? parsePythonList(text) : undefined) ?? text,
  );
  const [choicesOf, descriptionOf, prefixOf] = [field("doc_to_choice"), field("description"), field("gen_prefix")];

  const examples = examplesOf(file, table.rows, (row, place) => {
    const text = textOf(row, place);
    const choices = hasChoices ? choicesIn(choicesOf(row, place), "doc_to_choice", place) : [];
    const given = targetOf(row, place);
    const around = { description: String(descriptionOf(row, place) ?? ""), prefix: String(prefixOf(row, place) ?? "") };
    if (typeof text === "number" && hasChoices && typeof given === "string") {
      return { ...choiceExample(row, place, choices[text], choices, text), ...around, ending: given };
    }
    if (typeof text !== "string") {
      throw new InputError(
        `${place}: doc_to_text gives ${shown(text)}, not text. It may give an index only where the choices are contexts and doc_to_target is text.`,
      );
    }
    const target = typeof given === "boolean" && hasChoices ? Number(given) : given;
    if (format.output_type !== "multiple_choice") {
      const answer = hasChoices && typeof target === "number" ? choices[target] : target;
      return { ...generationExample(row, place, text, answer), ...around };
    }
    const answer = Array.isArray(target) && target.length === 1 ? target[0] : target;
    return { ...choiceExample(row, place, text, choices, answer, true), ...around };
  });
  const [first] = withNone;
  if (first)
    reporter.notice(`${first}: an empty field is printed as "None", as in the harness (${withNone.size} such rows).`);
  return examples;
}

const FILE_FORMATS = ["json", "csv", "parquet"];
/** How deep a `**` in a pattern looks. */
const MAX_DEPTH = 4;
const NUMBER = /^\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*$/i;

type DataFiles = NonNullable<HarnessConfig["dataset_kwargs"]["data_files"]>;
type Dataset = Pick<Snapshot, "folder" | "list" | "fetch">;

const cardSchema = z.object({
  configs: z.array(
    z.object({
      config_name: z.coerce.string(),
      default: z.boolean().optional(),
      data_dir: z.string().optional(),
      data_files: z.union([textOrList, z.array(z.object({ split: z.coerce.string(), path: textOrList }))]).optional(),
    }),
  ),
});

async function filesOfSplit(path: string, config: HarnessConfig, split: string, reporter: Reporter): Promise<string[]> {
  const name = config.dataset_path;
  const { data_files: given, revision = "main" } = config.dataset_kwargs;
  if (FILE_FORMATS.includes(name)) {
    if (given === undefined) throw new InputError(`${path}: dataset_kwargs must have data_files.`);
    return listedFiles(path, namesOfSplit(path, given, split), reporter);
  }
  const dataset =
    (await localDataset(path, name)) ?? (await openSnapshot({ type: "dataset", name, revision }, reporter));
  const files: Entry[] = [];
  for (const pattern of namesOfSplit(path, given ?? (await filesOnCard(path, config, dataset)), split)) {
    const { base, isGlob } = picomatch.scan(pattern);
    const depth = pattern.includes("**") ? MAX_DEPTH : pattern.slice(base.length).replace(/^\//, "").split("/").length;
    const all = await filesUnder(dataset, isGlob ? base : dirname(base).replace(/^\.$/, ""), depth);
    files.push(...all.filter((file) => picomatch.isMatch(file.path, pattern) && isNamedAsTable(file.path)));
  }
  if (files.length === 0)
    throw new InputError(`${path}: ${name} has no tables for the split ${shown(split)}. ${byHarness(path)}`);
  await dataset.fetch(files);
  return files.map((file) => join(dataset.folder, file.path));
}

function namesOfSplit(path: string, given: DataFiles, split: string): string[] {
  const splits = new Map(
    typeof given === "string" || Array.isArray(given) ? [["train", given]] : Object.entries(given),
  );
  const names = [splits.get(split) ?? []].flat();
  if (names.length > 0) return names;
  throw new InputError(`${path}: data_files has no split ${shown(split)}, only ${shown([...splits.keys()])}. Add it.`);
}

/** Looks beside the task file, then in the working folder, which is where the harness looks. */
async function placesOf(
  path: string,
  name: string,
  kind: "file" | "folder",
): Promise<{ tried: string[]; found: string[] }> {
  const tried = [...new Set([resolve(dirname(path), name), resolve(name)])];
  const kinds = await Promise.all(tried.map(kindOfPath));
  return { tried, found: tried.filter((_, index) => kinds[index] === kind) };
}

async function listedFiles(path: string, names: string[], reporter: Reporter): Promise<string[]> {
  const files: string[] = [];
  for (const name of names) {
    const { tried, found } = await placesOf(path, name, "file");
    if (found.length === 0) {
      throw new InputError(
        `${path}: there is no file ${tried.join(" or ")}. List each file in data_files, without wildcards.`,
      );
    }
    if (found.length > 1) reporter.notice(`${path}: read ${found[0]}; the harness would read ${found[1]}.`);
    files.push(found[0]);
  }
  return files;
}

async function localDataset(path: string, name: string): Promise<Dataset | undefined> {
  const [folder] = (await placesOf(path, name, "folder")).found;
  if (folder === undefined) {
    if (/^\w[\w.-]*(\/[\w.-]+)?$/.test(name)) return undefined;
    throw new InputError(
      `${path}: dataset_path is ${shown(name)}, which is neither a folder nor a name on Hugging Face.`,
    );
  }
  return { folder, fetch: async () => {}, list: (inner) => listCachedFolder(folder, inner) };
}

async function filesUnder(dataset: Dataset, folder: string, depth: number): Promise<Entry[]> {
  const files: Entry[] = [];
  for (const entry of (await dataset.list(folder)).toSorted((a, b) => (a.path < b.path ? -1 : 1))) {
    if (!entry.isFolder) files.push(entry);
    else if (depth > 1) files.push(...(await filesUnder(dataset, entry.path, depth - 1)));
  }
  return files;
}

/** The head of a data set's README lists its configurations. Without that, a file's name gives its split. */
async function filesOnCard(path: string, config: HarnessConfig, dataset: Dataset): Promise<DataFiles> {
  const { dataset_path: name, dataset_name: wanted } = config;
  const card = (await dataset.list("")).filter((entry) => entry.path === CARD_FILE);
  await dataset.fetch(card);
  const text = card.length > 0 ? await readFile(join(dataset.folder, CARD_FILE), "utf8") : "";
  const { data } = cardSchema.safeParse(parseDocument(cardHead(text), { uniqueKeys: false }).toJS());
  const configs = data?.configs ?? [{ config_name: "default" }];
  const usual = configs.length === 1 ? configs[0] : configs.find((own) => own.default || own.config_name === "default");
  const chosen = wanted === undefined ? usual : configs.find((own) => own.config_name === wanted);
  if (!chosen) {
    const names = shown(configs.map((own) => own.config_name));
    throw new InputError(`${path}: dataset_name must be one of those that ${name} lists: ${names}. ${byHarness(path)}`);
  }
  const { data_files: files, data_dir: folder = "" } = chosen;
  const within = (given: string | string[]): string[] => [given].flat().map((pattern) => posix.join(folder, pattern));
  if (files === undefined) {
    const named = (split: string): string[] => within([`${split}[-._]*`, `data/${split}[-._]*`]);
    return { train: named("train"), validation: named("@(validation|valid|dev)"), test: named("test") };
  }
  const entries = [files].flat().map((own) => (typeof own === "string" ? { split: "train", path: own } : own));
  const splits = [...groupBy(entries, ({ split }) => split)];
  return Object.fromEntries(splits.map(([split, own]) => [split, own.flatMap((entry) => within(entry.path))]));
}

/** Absent values are null, and a CSV column is typed as pandas types it: integers with a gap among them are floats. */
async function readTypedTable(path: string, reporter: Reporter): Promise<Table> {
  const { columns, rows, ...table } = await readTable(path, { reporter });
  const floats = new Set(table.floats);
  const isTyped = ["json", "parquet", "arrow"].includes(await formatOf(path));
  const converters = columns.map((column): ((cell: unknown) => unknown) => {
    const allMatch = (pattern: RegExp): boolean => rows.every((row) => pattern.test(String(row[column])));
    if (isTyped) return (cell) => cell ?? null;
    if (allMatch(/^\s*[-+]?\d{1,15}\s*$/)) return Number;
    if (allMatch(/^(true|false)$/i)) return (cell) => String(cell).toLowerCase() === "true";
    const isFloat = rows.every(
      ({ [column]: cell }) => !cell || (NUMBER.test(String(cell)) && !/^\D*\d{16,}\s*$/.test(String(cell))),
    );
    if (isFloat) floats.add(column);
    return (cell) => (cell ? (isFloat ? Number(cell) : cell) : null);
  });
  const typed = (row: Row): Row =>
    Object.fromEntries(columns.map((column, index) => [column, converters[index](row[column])]));
  return { columns, rows: rows.map(typed), floats };
}
