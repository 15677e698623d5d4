// A task file in lm-evaluation-harness's form, on local data.
import { dirname, resolve } from "node:path";
import { findColumn, type Row, shown } from "../data/columns.js";
import { formatOf, stemOf } from "../data/file-format.js";
import { readTable, type Table } from "../data/table.js";
import { InputError } from "../support/errors.js";
import { kindOfPath } from "../support/files.js";
import type { Reporter } from "../support/reporter.js";
import { type HarnessConfig, readHarnessConfig } from "./harness-config.js";
import { parsePythonList } from "./python-literal.js";
import {
  choiceExample,
  choicesIn,
  type Example,
  examplesOf,
  generationExample,
  type TaskSource,
} from "./task-source.js";
import { compileTemplate } from "./template.js";

type Format = Pick<HarnessConfig, "doc_to_text" | "doc_to_target" | "doc_to_choice" | "description" | "output_type">;
type Field = (row: Row, place: string) => unknown;

export async function readHarnessTask(path: string, reporter: Reporter): Promise<TaskSource> {
  const config = await readHarnessConfig(path);
  const { fewshot_config: fewshot, generation_kwargs: generating } = config;
  const { target_delimiter: targetDelimiter = " ", fewshot_delimiter: delimiter = "\n\n" } = config;
  const isChoice = config.output_type === "multiple_choice";
  if (isChoice && config.doc_to_choice === undefined)
    throw new InputError(`${path}: multiple_choice needs doc_to_choice.`);
  const split = config.test_split ?? config.validation_split;
  if (split === undefined) throw new InputError(`${path} does not say which rows to score. Set test_split.`);
  noticeMetrics(path, config, reporter);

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
  return {
    name: config.task ?? stemOf(path),
    path,
    items: await readSplit(split, config),
    targetDelimiter,
    generation: isChoice ? undefined : { stop, maxTokens: generating.max_gen_toks ?? generating.max_new_tokens ?? 256 },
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

function noticeMetrics(path: string, { metric_list: metrics, output_type }: HarnessConfig, reporter: Reporter): void {
  const computed = output_type === "multiple_choice" ? ["acc", "acc_norm"] : ["exact_match"];
  const others = metrics.map(({ metric }) => metric).filter((metric) => !computed.includes(metric));
  if (others.length > 0)
    reporter.notice(`${path}: ${others.join(", ")} in metric_list will not be computed as written.`);
  if (output_type === "generate_until" && !metrics.some((metric) => metric.ignore_case && metric.ignore_punctuation)) {
    reporter.notice(
      `${path}: answers are matched ignoring case, punctuation and spacing; the harness would be stricter.`,
    );
  }
}

/** Looks beside the task file, then in the working folder, which is where the harness looks. */
async function filesOfSplit(path: string, config: HarnessConfig, split: string, reporter: Reporter): Promise<string[]> {
  const given = config.dataset_kwargs.data_files;
  const splits = new Map(
    typeof given === "string" || Array.isArray(given) ? [["train", given]] : Object.entries(given),
  );
  const names = [splits.get(split) ?? []].flat();
  if (names.length === 0) {
    throw new InputError(
      `${path}: data_files has no split ${shown(split)}, only ${shown([...splits.keys()])}. Add it.`,
    );
  }
  const files: string[] = [];
  for (const name of names) {
    const places = [...new Set([resolve(dirname(path), name), resolve(name)])];
    const kinds = await Promise.all(places.map(kindOfPath));
    const found = places.filter((_, index) => kinds[index] === "file");
    if (found.length === 0) {
      throw new InputError(
        `${path}: there is no file ${places.join(" or ")}. List each file in data_files, without wildcards.`,
      );
    }
    if (found.length > 1) reporter.notice(`${path}: read ${found[0]}; the harness would read ${found[1]}.`);
    files.push(found[0]);
  }
  return files;
}

/** As the `datasets` library loads it: absent values are null, and CSV columns of integers or booleans are typed. */
async function readTypedTable(path: string, reporter: Reporter): Promise<Table> {
  const { columns, rows } = await readTable(path, { reporter });
  const isTyped = ["json", "parquet"].includes(await formatOf(path));
  const converters = columns.map((column): ((cell: unknown) => unknown) => {
    const allMatch = (pattern: RegExp): boolean => rows.every((row) => pattern.test(String(row[column])));
    if (isTyped) return (cell) => cell ?? null;
    if (allMatch(/^\s*[-+]?\d{1,15}\s*$/)) return Number;
    if (allMatch(/^(true|false)$/i)) return (cell) => String(cell).toLowerCase() === "true";
    return (cell) => cell || null;
  });
  const typed = (row: Row): Row =>
    Object.fromEntries(columns.map((column, index) => [column, converters[index](row[column])]));
  return { columns, rows: rows.map(typed) };
}

function formatRows(path: string, file: string, table: Table, format: Format, reporter: Reporter): Example[] {
  /** A setting names a column or is a template. `read` gives a template's output its type. */
  const field = (key: keyof Format, read: (text: string) => unknown = (text) => text): Field => {
    const setting = format[key];
    if (typeof setting !== "string") return () => setting;
    const isWord = /^[\p{L}_][\p{L}\p{N}_]*$/u.test(setting);
    const column = isWord || table.columns.includes(setting) ? findColumn(table.columns, [setting]) : undefined;
    if (column !== undefined) return (row) => row[column];
    const mayBeConstant =
      key === "description" || (key === "doc_to_target" && format.output_type === "multiple_choice");
    if (isWord && !mayBeConstant) {
      throw new InputError(
        `${path}: ${key} is ${shown(setting)}, but ${file} has only the columns ${shown(table.columns)}.`,
      );
    }
    const render = compileTemplate(setting, `${path}: ${key}`);
    return (row, place) => {
      const text = render(row, place);
      if (
        text.includes("None") &&
        Object.entries(row).some(([name, cell]) => cell === null && setting.includes(name))
      ) {
        withNone.add(place);
      }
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
  const [choicesOf, descriptionOf] = [field("doc_to_choice"), field("description")];

  const examples = examplesOf(file, table.rows, (row, place) => {
    const text = textOf(row, place);
    if (typeof text !== "string") {
      throw new InputError(
        `${place}: doc_to_text gives ${shown(text)}, not text. One context for each choice is not supported.`,
      );
    }
    const choices = hasChoices ? choicesIn(choicesOf(row, place), "doc_to_choice", place) : [];
    const given = targetOf(row, place);
    const target = typeof given === "boolean" && hasChoices ? Number(given) : given;
    const example =
      format.output_type === "multiple_choice"
        ? choiceExample(row, place, text, choices, Array.isArray(target) && target.length === 1 ? target[0] : target)
        : generationExample(row, place, text, hasChoices && typeof target === "number" ? choices[target] : target);
    return { ...example, description: String(descriptionOf(row, place) ?? "") };
  });
  const [first] = withNone;
  if (first)
    reporter.notice(`${first}: an empty field is printed as "None", as in the harness (${withNone.size} such rows).`);
  return examples;
}
