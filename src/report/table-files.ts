import { stringify } from "csv-stringify/sync";
import { type Cell, hasIntervals, isNumeric, type Table } from "./exhibits.js";
import { oneLine } from "./markup.js";
import { textOf } from "./numbers.js";

type CsvCell = string | number | null;

/** Text that a spreadsheet would run as a formula gets an apostrophe. */
export function formatCsv({ columns, rows }: { columns: string[]; rows: CsvCell[][] }): string {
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

const LATEX_SPELLINGS: Record<string, string> = {
  "\\": "\\textbackslash{}",
  "~": "\\textasciitilde{}",
  "^": "\\textasciicircum{}",
  "<": "\\textless{}",
  ">": "\\textgreater{}",
  "|": "\\textbar{}",
  // At the start of a row, these would be read as arguments of the rule or line break before it.
  "[": "{[}",
  "]": "{]}",
  "*": "{*}",
  "−": "$-$",
  "×": "$\\times$",
  "‖": "$\\|$",
  Δ: "$\\Delta$",
  "␣": "\\textvisiblespace{}",
};

function escapeLatex(text: string): string {
  return oneLine(text).replace(/[\\~^<>|[\]*−×‖Δ␣&%$#_{}]/g, (found) => LATEX_SPELLINGS[found] ?? `\\${found}`);
}

/** A bare `tabular`, for `\input` inside the paper's own float. */
export function tableAsLatex(table: Table): string {
  const text = (cell: Cell): string => (cell === null ? "--" : typeof cell === "string" ? cell : textOf(cell));
  const line = (cells: Cell[]): string => `${cells.map((cell) => escapeLatex(text(cell))).join(" & ")} \\\\`;
  return [
    `% ${oneLine(`${table.title}. ${table.caption}`)}`,
    "% Needs \\usepackage{booktabs}.",
    `\\begin{tabular}{${table.columns.map((_, column) => (isNumeric(table, column) ? "r" : "l")).join("")}}`,
    "\\toprule",
    line(table.columns),
    "\\midrule",
    ...table.rows.map(line),
    "\\bottomrule",
    "\\end{tabular}\n",
  ].join("\n");
}
