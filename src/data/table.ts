// A whole table in memory, from CSV, TSV, JSON, JSON Lines, Parquet or Arrow.
import { stat } from "node:fs/promises";
import { isTypedArray } from "node:util/types";
import { InputError, messageOf } from "../support/errors.js";
import { isRecord, parsePythonJson } from "../support/files.js";
import { mapValues } from "../support/lists.js";
import { streamArrow, streamParquet } from "./columnar.js";
import { CHAT_COLUMNS, columnKey, findColumn, missingColumns, type Row, shown } from "./columns.js";
import { type GridOptions, parseGrid } from "./delimited.js";
import { formatOf, isBlank, MEBI, readLines } from "./text-file.js";

const WHOLE_FILE_LIMITS = { maxBytes: 128 * MEBI, maxRows: 5_000_000 };
const MAX_DEPTH = 32;
/** Each JSON string, and after a key, the start of a float or of a list that holds one. */
const TEXT_BEFORE_FLOAT = /("[^"\\]*(?:\\.[^"\\]*)*")(\s*:[-\d\s,[]*\d[.eE])?/g;

export interface Table {
  columns: string[];
  /** Cells of CSV and TSV files are strings, as written. */
  rows: Row[];
  /** The fields, at any depth, that the file types as floats. JavaScript cannot tell 1.0 from 1. */
  floats?: ReadonlySet<string>;
}

interface TableOptions extends GridOptions {
  /** For CSV and TSV files that may lack a header. Their columns are then named `1`, `2` and so on. */
  isHeader?: (cells: string[]) => boolean;
}

export async function readTable(path: string, options: TableOptions = {}): Promise<Table> {
  const format = await formatOf(path);
  let table: Table;
  const floats = new Set<string>();
  if (format === "parquet" || format === "arrow") {
    const batches =
      format === "arrow" ? streamArrow(path, floats) : streamParquet(path, { ...WHOLE_FILE_LIMITS, floats });
    table = fromObjects(path, await allRows(path, batches));
  } else if (format === "json") {
    const lines = await readLines(path);
    table = fromObjects(path, parseJsonRows(path, lines));
    for (const [, key, float] of lines.join("").matchAll(TEXT_BEFORE_FLOAT)) if (float) floats.add(JSON.parse(key));
  } else table = fromGrid(path, parseGrid(path, await readLines(path), options), options);
  if (table.columns.length === 0) throw new InputError(`${path} is empty. Check that this is the right file.`);
  return { ...withColumns(path, table, options.columns ?? []), ...(floats.size > 0 && { floats }) };
}

/** Gives the required columns the caller's spelling, in every row. */
function withColumns(path: string, table: Table, required: string[]): Table {
  const missing = required.find((name) => findColumn(table.columns, [name]) === undefined);
  if (missing !== undefined) throw missingColumns(path, [missing], table.columns);
  const spell = (column: string, beside: string[]): string =>
    required.find((name) => columnKey(name) === columnKey(column) && !beside.includes(name)) ?? column;
  if (table.columns.every((column) => spell(column, [column]) === column)) return table;
  const rows = table.rows.map((row) => {
    const own = Object.keys(row);
    return Object.fromEntries(own.map((column) => [spell(column, own), row[column]]));
  });
  const columns = rows.length > 0 ? rows.flatMap(Object.keys) : table.columns.map((own) => spell(own, table.columns));
  return { columns: [...new Set(columns)], rows };
}

function fromGrid(path: string, grid: string[][], { isHeader = () => true }: TableOptions): Table {
  if (grid.length === 0) return { columns: [], rows: [] };
  const hasHeader = isHeader(grid[0]);
  const columns = grid[0].map((cell, index) => (hasHeader && cell.trim()) || `${index + 1}`);
  const repeated = columns.find((column, index) => columns.indexOf(column) < index);
  if (repeated !== undefined) throw new InputError(`${path} has two columns named ${shown(repeated)}. Rename one.`);
  const rows = grid
    .slice(hasHeader ? 1 : 0)
    .map((cells) => Object.fromEntries(columns.map((column, index) => [column, cells[index]])));
  return { columns, rows };
}

function fromObjects(path: string, objects: Row[]): Table {
  const plain = (value: unknown, depth: number): unknown => {
    if (depth > MAX_DEPTH) throw new InputError(`${path} nests more than ${MAX_DEPTH} levels deep, the limit.`);
    if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
    if (value instanceof Date) return value.toJSON();
    const inner = (item: unknown): unknown => plain(item, depth + 1);
    if (Array.isArray(value) || isTypedArray(value)) return Array.from(value as unknown[], inner);
    return isRecord(value) ? mapValues(value, inner) : value;
  };
  const columns = new Set<string>();
  for (const row of objects) for (const column of Object.keys(row)) columns.add(column);
  return { columns: [...columns], rows: objects.map((row) => plain(row, 0) as Row) };
}

async function allRows(path: string, batches: AsyncIterable<Row[]>): Promise<Row[]> {
  const { maxBytes } = WHOLE_FILE_LIMITS;
  if ((await stat(path)).size > maxBytes)
    throw new InputError(`${path} is past the limit of ${maxBytes} bytes. Use a part of it.`);
  const groups: Row[][] = [];
  for await (const rows of batches) groups.push(rows);
  return groups.flat();
}

/** The object on a line, or why there is none. */
export function objectOnLine(line: string): Row | string {
  try {
    const value: unknown = parsePythonJson(line);
    return isRecord(value) ? value : `it holds ${shown(value)}`;
  } catch (error) {
    return messageOf(error);
  }
}

export function parseJsonLine(path: string, line: string, number: number): Row {
  const row = objectOnLine(line);
  if (isRecord(row)) return row;
  throw new InputError(`${path}, line ${number}, is not a JSON object (${row}). Put one whole object on each line.`);
}

/** JSON Lines, an array of objects, or such an array under a single key, whatever the file's name says. */
function parseJsonRows(path: string, lines: string[]): Row[] {
  const filled = lines.filter((line) => !isBlank(line));
  if (filled.length === 0) return [];
  if (filled.length > 1 && isRecord(objectOnLine(filled[0]))) {
    return lines.flatMap((line, index) => (isBlank(line) ? [] : [parseJsonLine(path, line, index + 1)]));
  }
  let value: unknown;
  try {
    value = parsePythonJson(lines.join("\n"));
  } catch (error) {
    throw new InputError(
      `${path} is neither JSON nor JSON Lines (${messageOf(error)}). Give an array of objects, or one object a line.`,
    );
  }
  const holdsRows = (list: unknown): list is Row[] => Array.isArray(list) && list.every(isRecord);
  const holder = isRecord(value) && !["text", ...CHAT_COLUMNS].some((column) => column in value) ? value : {};
  const named = holder.data ?? holder.rows;
  const wrapped = named ?? Object.values(holder)[0];
  const lists = Object.entries(holder).filter(([, list]) => holdsRows(list) && list.length > 0);
  if (!named && holdsRows(wrapped) && lists.length > 1) {
    const keys = shown(lists.map(([key]) => key));
    throw new InputError(
      `${path} holds several lists of rows, under ${keys}. Save the one to use in a file of its own.`,
    );
  }
  const rows: unknown[] = holdsRows(wrapped) ? wrapped : [value].flat();
  if (rows.every(isRecord)) return rows;
  const stray = rows.findIndex((row) => !isRecord(row));
  throw new InputError(`${path}, row ${stray + 1}, is not a JSON object. Write each row in braces, with named fields.`);
}
