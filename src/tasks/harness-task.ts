// A task file in lm-evaluation-harness's form.

import { findColumn, type Row, shown } from "../data/columns.js";
import { stemOf } from "../data/file-format.js";
import type { Table } from "../data/table.js";
import { isBlank } from "../data/text-file.js";
import { InputError } from "../support/errors.js";
import { pythonFloat } from "../support/python-text.js";
import type { Reporter } from "../support/reporter.js";
import { type HarnessConfig, metricRulesOf, readHarnessConfig } from "./harness-config.js";
import { filesOfSplit, readTypedTable } from "./harness-data.js";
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

type Format = Pick<
  HarnessConfig,
  "doc_to_text" | "doc_to_target" | "doc_to_choice" | "gen_prefix" | "description" | "output_type"
>;
type Field = (row: Row, place: string) => unknown;

const LIKELIHOODS = new Map<string, TaskSource["likelihood"]>([
  ["loglikelihood", "continuation"],
  ["loglikelihood_rolling", "document"],
]);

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
    likelihood: LIKELIHOODS.get(config.output_type),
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
    const example =
      format.output_type === "multiple_choice"
        ? choiceExample(
            row,
            place,
            text,
            choices,
            Array.isArray(target) && target.length === 1 ? target[0] : target,
            true,
          )
        : generationExample(row, place, text, hasChoices && typeof target === "number" ? choices[target] : target);
    return { ...example, ...around };
  });
  const [first] = withNone;
  if (first)
    reporter.notice(`${first}: an empty field is printed as "None", as in the harness (${withNone.size} such rows).`);
  return examples;
}
