// Folders as runs: one for each model in each. A study of ours is read from its `results.json`, and any other folder
// from the paper's four tables, as they read after a trip through a spreadsheet.

import { realpath } from "node:fs/promises";
import { join } from "node:path";
import { type Row, shown } from "../../data/columns.js";
import { readTable } from "../../data/table.js";
import type { CsvTable } from "../../report/table-files.js";
import { poolingCaveat } from "../../store/stored-hub.js";
import { InputError } from "../../support/errors.js";
import { kindOfPath } from "../../support/files.js";
import { groupBy } from "../../support/lists.js";
import type { Reporter } from "../../support/reporter.js";
import { PAPER_COLUMNS, paperTables, type Results, readResults, type StudyResults, upgraded } from "../study/index.js";

const MAX_ROWS = 100_000;
const MAX_DRIFT = 999;

export interface RunTables {
  name: string;
  folder: string;
  /** Of a study of ours. */
  results?: Results;
  swaps: { task: string; step: number; variant: string; accuracy: number | null }[];
  drift: { step: number; attention: number | null; ffn: number | null }[];
  layers: { layer: number; role: string }[];
  correlations: { table: number; x: string; y: string; r: number | null }[];
}

export async function readRuns(folders: string[], reporter: Reporter): Promise<RunTables[]> {
  if (folders.length === 0) throw new InputError("There is nothing to compare. Give at least one study's folder.");
  const seen = new Map<string, string>();
  const runs: RunTables[] = [];
  for (const folder of folders) {
    if ((await kindOfPath(folder)) !== "folder") {
      throw new InputError(`${folder} is not a folder. Give the --out folder of a finished study.`);
    }
    const real = await realpath(folder);
    if (seen.has(real)) throw new InputError(`${seen.get(real)} and ${folder} are the same folder. Give it once.`);
    seen.set(real, folder);
    runs.push(...(await readFolder(folder, reporter)));
  }
  const namesakes = groupBy(runs, (run) => run.name);
  const taken = new Set(namesakes.keys());
  return runs.map((run) => {
    if (namesakes.get(run.name)?.length === 1) return run;
    let name = `${run.name} (${run.folder})`;
    while (taken.has(name)) name += "*";
    taken.add(name);
    return { ...run, name };
  });
}

async function readFolder(folder: string, reporter: Reporter): Promise<RunTables[]> {
  const stored = await storedResults(folder, reporter);
  const results = stored && upgraded(stored);
  const caveat = results && poolingCaveat(results);
  if (caveat) reporter.notice(`${folder}: ${caveat}`);
  const read = rowReader(folder, reporter, stored && paperTables(stored));
  const swaps = await read("swaps", (cells) => [
    { task: cells.name("task"), step: cells.whole("step"), variant: cells.word("variant") },
    { accuracy: cells.figure("accuracy", 0, 1) },
  ]);
  const drift = await read("drift", (cells) => [
    { step: cells.whole("step") },
    { attention: cells.figure("attention", 0, MAX_DRIFT), ffn: cells.figure("ffn", 0, MAX_DRIFT) },
  ]);
  const layers = await read("layers", (cells) => [
    { layer: cells.whole("layer") },
    { role: cells.word("role", ["interface", "hub"]) },
  ]);
  const correlations = await read("correlations", (cells) => [
    { table: cells.whole("table"), x: cells.word("x"), y: cells.name("y") },
    { r: cells.figure("r", -1, 1) },
  ]);
  const swapsPath = join(folder, "swaps.csv");
  // A study may have measured no accuracy.
  if (results && swaps.size === 0) swaps.set(tidied(results.name), []);
  if (swaps.size === 0) throw new InputError(`${swapsPath} has no rows. Give the folder of a finished study.`);
  const models = [...new Set([swaps, drift, layers, correlations].flatMap((table) => [...table.keys()]))];
  refuseLookalikes(folder, "models", models);
  return models.map((name) => {
    const own = swaps.get(name) ?? [];
    if (!swaps.has(name)) reporter.notice(`${swapsPath} has no rows for ${shown(name)}, which other tables list.`);
    refuseLookalikes(swapsPath, "tasks", [...new Set(own.map((row) => row.task))]);
    return {
      name,
      folder,
      results,
      swaps: own,
      drift: drift.get(name) ?? [],
      layers: layers.get(name) ?? [],
      correlations: correlations.get(name) ?? [],
    };
  });
}

async function storedResults(folder: string, reporter: Reporter): Promise<StudyResults | undefined> {
  if ((await kindOfPath(join(folder, "results.json"))) !== "file") return undefined;
  return readResults(folder).catch((error) => {
    if (!(error instanceof InputError)) throw error;
    reporter.notice(
      `Only the tables of ${folder} are read, which hold no losses and no doubts about a hub. ${error.message}`,
    );
    return undefined;
  });
}

type TableName = keyof typeof PAPER_COLUMNS;

/** `parse` gives what identifies a row within its model, and the rest. Rows come back by model. */
type RowReader = <Key, Value>(
  table: TableName,
  parse: (cells: Cells) => [Key, Value],
) => Promise<Map<string, (Key & Value)[]>>;

/** `known` stand in for the files. */
function rowReader(folder: string, reporter: Reporter, known?: Record<TableName, CsvTable>): RowReader {
  const rowsOf = async (table: TableName, path: string): Promise<Row[]> => {
    const columns = PAPER_COLUMNS[table];
    if (known) return known[table].rows.map((row) => Object.fromEntries(columns.map((key, at) => [key, row[at]])));
    if ((await kindOfPath(path)) !== "file") {
      throw new InputError(`${path} is missing. Give the folder of a finished study, or one with the four tables.`);
    }
    const { rows } = await readTable(path, { columns, reporter });
    if (rows.length > MAX_ROWS) throw new InputError(`${path} has ${rows.length} rows; the limit is ${MAX_ROWS}.`);
    return rows;
  };
  return async (table, parse) => {
    const path = join(folder, `${table}.csv`);
    const rows = await rowsOf(table, path);
    const parsed = rows.map((row, index) => {
      const cells = new Cells(row, `${path}, row ${index + 1} below the header`);
      const [key, value] = parse(cells);
      return { model: cells.name("model"), key, value, place: cells.place };
    });
    const distinct = [...groupBy(parsed, ({ model, key }) => JSON.stringify([model, key])).values()].map((same) => {
      const other = same.find(({ value }) => JSON.stringify(value) !== JSON.stringify(same[0].value));
      if (!other) return same[0];
      throw new InputError(
        `${other.place}, gives ${shown(other.value)} for ${shown(other.model)} at ${shown(other.key)}, ` +
          `but an earlier row gives ${shown(same[0].value)}. Remove one, or give the two runs different names.`,
      );
    });
    const byModel = [...groupBy(distinct, ({ model }) => model)];
    return new Map(byModel.map(([model, own]) => [model, own.map(({ key, value }) => ({ ...key, ...value }))]));
  };
}

/** A slip in typing would otherwise split one series in two. */
function refuseLookalikes(place: string, what: string, names: string[]): void {
  for (const same of groupBy(names, (name) => name.normalize("NFKC").toLowerCase().replace(/\.$/, "")).values()) {
    if (same.length === 1) continue;
    throw new InputError(
      `${place} has ${what} named ${same.map(shown).join(" and ")}. Spell them alike, or give them clearly different names.`,
    );
  }
}

const NO_VALUE = /^(|-|–|—|na|n\/a|#n\/a|nan|null|none)$/i;
const DECIMAL = /^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i;
const GROUPED_WHOLE = /^[1-9]\d{0,2}([, '’_]\d{3})+$/;
const MAX_CELL_LENGTH = 1000;

/** As a cell reads. A name from elsewhere needs this too, to be found in the tables. */
export function tidied(text: string): string {
  return text
    .replace(/[\u00A0\u202F]/g, " ")
    .replace(/[\u200B\uFEFF]/g, "")
    .normalize("NFC")
    .trim();
}

class Cells {
  constructor(
    private readonly row: Row,
    /** Names the file and the row. */
    readonly place: string,
  ) {}

  /** Without the apostrophe that keeps a spreadsheet from running the text as a formula. */
  private raw(column: string): string {
    const text = String(this.row[column] ?? "");
    if (text.length > MAX_CELL_LENGTH) throw this.refusal(column, `at most ${MAX_CELL_LENGTH} characters long`);
    return tidied(text.replace(/^\s*'(?=[=+\-@\t\r])/, ""));
  }

  private refusal(column: string, wanted: string): InputError {
    return new InputError(
      `${this.place}: ${column} must be ${wanted}, but it is ${shown(this.row[column])}. Mend or remove the row.`,
    );
  }

  name(column: string): string {
    const text = this.raw(column);
    if (text === "") throw this.refusal(column, "a name");
    return text;
  }

  /** One of our own words, in any case. */
  word(column: string, allowed?: readonly string[]): string {
    const word = this.name(column).normalize("NFKC").toLowerCase();
    if (allowed && !allowed.includes(word)) throw this.refusal(column, `one of ${allowed.join(", ")}`);
    return word;
  }

  whole(column: string): number {
    const text = this.raw(column);
    // `1.000` is one in some countries and a thousand in others.
    if (/^[1-9]\d{0,2}\.\d{3}$/.test(text)) throw this.refusal(column, "written without a point, which is ambiguous");
    const value = GROUPED_WHOLE.test(text) ? Number(text.replace(/\D/g, "")) : decimalOf(text);
    if (!Number.isSafeInteger(value) || value < 0) throw this.refusal(column, "a whole number");
    return value;
  }

  /** Null for an empty cell. None of these figures reaches a thousand, so a comma is a decimal mark. */
  figure(column: string, least: number, most: number): number | null {
    const text = this.raw(column);
    if (NO_VALUE.test(text)) return null;
    const value = text.endsWith("%") ? decimalOf(text.slice(0, -1).trim()) / 100 : decimalOf(text);
    if (!(value >= least && value <= most)) throw this.refusal(column, `a number from ${least} to ${most}`);
    return value;
  }
}

function decimalOf(text: string): number {
  const plain = text.normalize("NFKC").replaceAll("−", "-");
  return DECIMAL.test(plain) ? Number(plain.replace(",", ".")) : Number.NaN;
}
