// CSV and TSV as spreadsheets, scripts and editors write them. Finds the separator, the header and the quoting.
import { parse } from "csv-parse/sync";
import { InputError } from "../support/errors.js";
import { groupBy } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { columnKey, findColumn, shown, TEXT_COLUMNS } from "./columns.js";
import { isBlank } from "./text-file.js";

const SEPARATORS = ["\t", ",", ";", "|"];
const LINES_SEARCHED = 50;
const MAX_COLUMNS = 1000;

export interface GridOptions {
  /** Required columns. They are matched in any case or spacing, and a table has them in this spelling. */
  columns?: string[];
  /** For rows that pair up by position. In a table of one column, an empty row among the others is then a cell. */
  keepsBlankCells?: boolean;
  /** For running text. In TSV, quotes that no writer would have added are then speech. pandas drops them. */
  keepsNeedlessQuotes?: boolean;
  reporter?: Reporter;
}

interface GridLayout {
  separator: string;
  /** Index of the first line of the table, below any title. */
  start: number;
}

interface GridRow {
  number: number;
  cells: string[];
}

/** Rows of equal width, the header first. Titles, empty rows and repeats of the header are left out. */
export function parseGrid(path: string, lines: string[], options: GridOptions): string[][] {
  const { separator, start } = findLayout(lines, options.columns ?? []);
  const title = lines.slice(0, start).find((line) => /[\p{L}\p{N}]/u.test(line) && !/^sep=/i.test(line));
  if (title) options.reporter?.notice(`${path}: the table starts on line ${start + 1}; skipped ${shown(title)}.`);
  const body = lines.slice(start);
  const all = separator === "\t" ? splitTabs(path, body, options) : splitCsv(path, body, separator);
  const filled = all.filter(({ cells }) => !cells.every(isBlank));
  if (filled.length === 0) return [];
  const header = filled[0].cells;
  const width = filledWidth(header);
  const [first, last] = [filled[0], filled[filled.length - 1]].map((record) => all.indexOf(record));
  const records = width === 1 && options.keepsBlankCells ? all.slice(first, last + 1) : filled;
  if (width > MAX_COLUMNS) throw new InputError(`${path} has ${width} columns; the limit is ${MAX_COLUMNS}.`);
  const grid: string[][] = [];
  for (const { number, cells } of records) {
    if (cells.length < width || filledWidth(cells) > width) {
      throw new InputError(
        `${path}, line ${start + number}, has ${cells.length} cells where line ${start + 1} has ${width}: ` +
          `${shown(cells.join(separator))}. Remove the line, or put quotes around cells that hold ${shown(separator)} ` +
          "or a line break.",
      );
    }
    const row = cells.slice(0, width);
    if (grid.length === 0 || row.some((cell, column) => cell !== header[column])) grid.push(row);
  }
  return grid;
}

function filledWidth(cells: string[]): number {
  return cells.findLastIndex((cell) => !isBlank(cell)) + 1;
}

function cellsOnLine(line: string, delimiter: string): string[] {
  try {
    return parse(line, { delimiter, relax_quotes: true, ltrim: delimiter !== "\t" })[0] ?? [];
  } catch {
    return line.split(delimiter);
  }
}

function findLayout(lines: string[], columns: string[]): GridLayout {
  const head = lines.slice(0, LINES_SEARCHED).map((line) => (/^sep=.$/i.test(line) ? "" : line.slice(0, 100_000)));
  const candidates = SEPARATORS.map((separator) => {
    const rows = head.map((line) => cellsOnLine(line, separator));
    const filled = rows.filter((cells) => !cells.every(isBlank));
    const [usual = []] = [...groupBy(filled, (cells) => cells.length).values()]
      .filter((group) => group[0].length > 1)
      .sort((a, b) => b.length - a.length || b[0].length - a[0].length);
    const named = rows.findIndex((cells) => columns.length > 0 && columns.every((name) => findColumn(cells, [name])));
    const start = named >= 0 ? named : firstTableRow(rows, usual);
    // Commas are common in sentences, so they must split the header too; tabs need only be in half the lines.
    const agreeing = start < 0 ? 0 : rows.filter((cells) => cells.length === rows[start].length).length;
    const share = start < 0 || rows[start].length < 2 ? 0 : Math.max(agreeing, usual.length) / filled.length;
    const score = (named >= 0 ? 4 : 0) + share + (separator === "\t" && share >= 0.5 ? 1 : 0);
    return { separator, start, score };
  });
  const best = candidates.reduce((leader, candidate) => (candidate.score > leader.score ? candidate : leader));
  const first = Math.max(
    0,
    head.findIndex((line) => !isBlank(line)),
  );
  const isOneColumn = best.score < 4 && TEXT_COLUMNS.includes(columnKey(head[first]?.replace(/"|[,;|]+$/g, "") ?? ""));
  // A spreadsheet that once had more columns still writes their separators.
  const trailing = /[,;|]$/.exec(head[first] ?? "")?.[0];
  return best.start < 0 || isOneColumn ? { separator: trailing ?? "\t", start: first } : best;
}

/** Titles have fewer filled cells than the table, start with `#`, or stand apart above an empty line. */
function firstTableRow(rows: string[][], usual: string[][]): number {
  const filledCount = (cells: string[]): number => cells.filter((cell) => !isBlank(cell)).length;
  const width = Math.max(0, ...usual.map(filledWidth));
  const isBlankAt = (index: number): boolean => index < rows.length && rows[index].every(isBlank);
  const isDoubleSpaced = rows.filter((_, index) => isBlankAt(index)).length * 3 > rows.length && rows.length > 6;
  const fits = (cells: string[]): boolean =>
    filledCount(cells) >= Math.max(2, width - 1) && filledWidth(cells) >= width && !/^#\s/.test(cells[0]);
  const first = rows.findIndex(fits);
  if (first < 0) return rows.findIndex((cells) => filledCount(cells) >= 2);
  const next = rows.findIndex((cells, index) => index > first && fits(cells));
  const isLabels = (cells: string[]): boolean =>
    cells.every((cell) => /^\s*(\p{L}[\p{L}\p{N}_ -]{0,23})?$/u.test(cell));
  return next > 0 && isBlankAt(first + 1) && !isDoubleSpaced && isLabels(rows[next]) ? next : first;
}

function parseQuoted(lines: string[], delimiter: string, lenient: boolean): GridRow[] | Error {
  const records: GridRow[] = [];
  let number = 1;
  try {
    parse(lines.join("\n"), {
      delimiter,
      record_delimiter: "\n",
      relax_column_count: true,
      relax_quotes: lenient,
      // A header typed as `a, b, c` shows that the space belongs to the separator.
      ltrim: delimiter !== "\t" && lines[0].includes(`${delimiter} `),
      on_record: (cells, { lines: lastLine }) => {
        records.push({ number, cells });
        number = lastLine + 1;
        return null;
      },
    });
    return records;
  } catch (error) {
    return error as Error;
  }
}

function splitCsv(path: string, lines: string[], separator: string): GridRow[] {
  const strict = parseQuoted(lines, separator, false);
  if (!(strict instanceof Error)) return strict;
  // Stray quotes are text, as long as none of them swallowed a line.
  const lenient = parseQuoted(lines, separator, true);
  if (!(lenient instanceof Error || spansLines(lenient))) return lenient;
  // The strict reading's complaint says where the trouble starts.
  throw new InputError(
    `${path} has a stray quote (${strict.message.slice(0, 160)}). Put that cell in quotes and double the quotes in it.`,
  );
}

function spansLines(rows: GridRow[]): boolean {
  return rows.some(({ cells }) => cells.some((cell) => cell.includes("\n")));
}

/** Some writers quote every cell of a column, and Excel quotes each cell that has a comma. */
function isQuotedByRule(rows: GridRow[]): boolean {
  const isQuoted = (cell = ""): boolean => cell.startsWith('"');
  const isAlways = rows[0].cells.map((_, column) => rows.every(({ cells }) => isQuoted(cells[column])));
  return rows.every(({ cells }) =>
    cells.every((cell, column) => isQuoted(cell) === cell.includes(",") || isAlways[column]),
  );
}

/** TSV comes with CSV's quoting (SIB-200, Excel) and without (Tatoeba), and nothing in the file says which. */
function splitTabs(path: string, lines: string[], { reporter, keepsNeedlessQuotes }: GridOptions): GridRow[] {
  const plain = lines.map((line, index) => ({ number: index + 1, cells: line.split("\t") }));
  if (!lines.some((line) => line.includes('"'))) return plain;
  const filled = (records: GridRow[]): GridRow[] => records.filter(({ cells }) => !cells.every(isBlank));
  const width = plain[0].cells.length;
  const quoted = parseQuoted(lines, "\t", false);
  // Where every line is a whole row, quotes that span lines are two strays.
  const linesAreRows = width > 1 && filled(plain).every(({ cells }) => cells.length === width);
  if (!(quoted instanceof Error || (linesAreRows && spansLines(quoted)))) {
    const neededQuotes = quoted.some(({ cells }) => cells.some((cell) => /["\t\n]/.test(cell)));
    if (!neededQuotes && !lines[0].includes('"')) {
      if (keepsNeedlessQuotes) return isQuotedByRule(filled(plain).slice(1)) ? quoted : plain;
      reporter?.notice(`${path}: quotes around whole cells were read as CSV quoting, not as part of the text.`);
    }
    return quoted;
  }
  if (!plain.some(({ cells }) => cells.some(isEscaped))) return plain;
  reporter?.notice(`${path} mixes CSV quoting with bare quotes. Only cells with doubled quotes were unquoted.`);
  return plain.map(({ number, cells }) => ({
    number,
    cells: cells.map((cell) => (isEscaped(cell) ? unquoted(cell) : cell)),
  }));
}

/** In quotes, with doubled quotes inside and no others: only CSV's quoting gives that. */
export function isEscaped(cell: string): boolean {
  return /^".*"".*"$/s.test(cell) && !cell.slice(1, -1).replaceAll('""', "").includes('"');
}

export function unquoted(cell: string): string {
  return cell.slice(1, -1).replaceAll('""', '"');
}
