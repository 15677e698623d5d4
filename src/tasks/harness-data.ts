// The rows of a task file's splits, as the `datasets` library would load them.

import { readFile } from "node:fs/promises";
import { dirname, join, posix, resolve } from "node:path";
import picomatch from "picomatch";
import { parseDocument } from "yaml";
import { z } from "zod";
import { type Row, shown } from "../data/columns.js";
import { formatOf, isNamedAsTable } from "../data/file-format.js";
import { readTable, type Table } from "../data/table.js";
import { listCachedFolder } from "../huggingface/cache.js";
import type { Entry } from "../huggingface/repository.js";
import { openSnapshot, type Snapshot } from "../huggingface/snapshot.js";
import { InputError } from "../support/errors.js";
import { kindOfPath } from "../support/files.js";
import { groupBy } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { byHarness, type HarnessConfig } from "./harness-config.js";

const FILE_FORMATS = ["json", "csv", "parquet"];
const CARD_FILE = "README.md";
/** How deep a `**` in a pattern looks. */
const MAX_DEPTH = 4;
const NUMBER = /^\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*$/i;

type DataFiles = NonNullable<HarnessConfig["dataset_kwargs"]["data_files"]>;
type Folder = Pick<Snapshot, "folder" | "list" | "fetch">;

const patterns = z.union([z.string(), z.array(z.string())]);
const cardSchema = z.object({
  configs: z.array(
    z.object({
      config_name: z.coerce.string(),
      default: z.boolean().optional(),
      data_dir: z.string().optional(),
      data_files: z.union([patterns, z.array(z.object({ split: z.coerce.string(), path: patterns }))]).optional(),
    }),
  ),
});

export async function filesOfSplit(
  path: string,
  config: HarnessConfig,
  split: string,
  reporter: Reporter,
): Promise<string[]> {
  const {
    dataset_path: name,
    dataset_kwargs: { data_files: given, revision = "main" },
  } = config;
  if (FILE_FORMATS.includes(name)) {
    if (given === undefined) throw new InputError(`${path}: dataset_kwargs must have data_files.`);
    return localFiles(path, namesOfSplit(path, given, split), reporter);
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

async function localFiles(path: string, names: string[], reporter: Reporter): Promise<string[]> {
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

async function localDataset(path: string, name: string): Promise<Folder | undefined> {
  const [folder] = (await placesOf(path, name, "folder")).found;
  if (folder === undefined) {
    if (/^\w[\w.-]*(\/[\w.-]+)?$/.test(name)) return undefined;
    throw new InputError(`${path}: dataset_path is ${shown(name)}, which is neither a folder nor a name on the Hub.`);
  }
  return { folder, fetch: async () => {}, list: (inner) => listCachedFolder(folder, inner) };
}

async function filesUnder(dataset: Folder, folder: string, depth: number): Promise<Entry[]> {
  const files: Entry[] = [];
  for (const entry of (await dataset.list(folder)).toSorted((a, b) => (a.path < b.path ? -1 : 1))) {
    if (!entry.isFolder) files.push(entry);
    else if (depth > 1) files.push(...(await filesUnder(dataset, entry.path, depth - 1)));
  }
  return files;
}

/** The head of a data set's README lists its configurations. Without that, a file's name gives its split. */
async function filesOnCard(path: string, config: HarnessConfig, dataset: Folder): Promise<DataFiles> {
  const { dataset_path: name, dataset_name: wanted } = config;
  const card = (await dataset.list("")).filter((entry) => entry.path === CARD_FILE);
  await dataset.fetch(card);
  const text = card.length > 0 ? await readFile(join(dataset.folder, CARD_FILE), "utf8") : "";
  const head = /^\s*---\r?\n(.*?)\r?\n---/s.exec(text)?.[1] ?? "";
  const { data } = cardSchema.safeParse(parseDocument(head, { uniqueKeys: false }).toJS());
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
export async function readTypedTable(path: string, reporter: Reporter): Promise<Table> {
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
