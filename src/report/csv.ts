// Tables as CSV files.
import { stringify } from "csv-stringify/sync";
import { type Cell, hasIntervals, type Table } from "./exhibits.js";

type CsvCell = string | number | null;

export interface CsvTable {
  columns: string[];
  rows: CsvCell[][];
}

/** Text that a spreadsheet would run as a formula gets an apostrophe. */
export function formatCsv({ columns, rows }: CsvTable): string {
  const guard = (cell: CsvCell): CsvCell => (typeof cell === "string" && /^[=+\-@\t\r]/.test(cell) ? `'${cell}` : cell);
  return stringify(
    [columns, ...rows].map((row) => row.map(guard)),
    { quoted_match: /[\r;\t]/ },
  );
}

/** Numbers are unrounded, and an interval takes two more columns. */
export function tableAsCsv(table: Table): string {
  const { columns, rows } = table;
  const ranged = columns.map((_, index) => hasIntervals(table, index));
  const spread = (cell: Cell, index: number): CsvCell[] => {
    const measured = typeof cell === "string" ? null : cell;
    const value = typeof cell === "string" ? cell : (measured?.value ?? null);
    return ranged[index] ? [value, measured?.interval?.low ?? null, measured?.interval?.high ?? null] : [value];
  };
  return formatCsv({
    columns: columns.flatMap((label, index) => (ranged[index] ? [label, `${label} low`, `${label} high`] : [label])),
    rows: rows.map((row) => row.flatMap(spread)),
  });
}
