// Tables as files: CSV, and LaTeX that fits an A4 article with no package but booktabs.
import { stringify } from "csv-stringify/sync";
import { groupBy, range, sum } from "../support/lists.js";
import { type Cell, intervalsIn, isNumeric, oneLine, type Table } from "./sections.js";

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
  const ranged = columns.map((_, index) => intervalsIn(table, index).some(Boolean));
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

/** In points: the line of an A4 article, a digit of its \footnotesize, and the gap between two columns. */
const [LINE, DIGIT, GAP] = [345, 4.3, 6];
const [LONGEST_WORD, WIDEST_COLUMN, MOST_LINES] = [16, 34, 48];

interface LatexColumn {
  /** The header first, as words. */
  cells: string[][];
  isNumeric: boolean;
  /** In digits: its longest word, and its longest cell. */
  least: number;
  most: number;
}

function latexColumn(table: Table, column: number): LatexColumn {
  const wordsOf = (cell: Cell): string[] => {
    if (cell === null) return ["--"];
    return typeof cell === "string"
      ? oneLine(cell).split(" ")
      : [cell.text, ...(cell.interval ? [cell.interval.text] : [])];
  };
  const cells = [table.columns[column], ...table.rows.map((row) => row[column])].map(wordsOf);
  const numeric = isNumeric(table, column);
  const widest = (texts: string[]): number => texts.reduce((most, text) => Math.max(most, digitsIn(text)), 1);
  const least = Math.min(numeric ? Infinity : LONGEST_WORD, widest(cells.flat()));
  const most = Math.min(WIDEST_COLUMN, widest(cells.map((words) => words.join(" "))));
  return { cells, isNumeric: numeric, least, most: Math.max(least, most) };
}

/** Roughly, and rather too wide. */
function digitsIn(text: string): number {
  return sum(
    [...text].map((own) => (/[\p{Lu}mw%&@=+−×‖<>]/u.test(own) ? 1.7 : /[ .,:()[\]ijl]/.test(own) ? 0.65 : 1.1)),
  );
}

/** As few groups as fit the line. Each starts with the column that names the rows. */
function groupsOf([names, ...others]: LatexColumn[]): LatexColumn[][] {
  const groups = [[names]];
  for (const column of others) {
    const last = groups[groups.length - 1];
    if (last.length === 1 || sum([...last, column].map(({ least }) => least * DIGIT + GAP)) <= LINE) last.push(column);
    else groups.push([names, column]);
  }
  return groups;
}

function tabulars(columns: LatexColumn[]): string[] {
  const spare = (LINE - GAP * columns.length) / DIGIT - sum(columns.map(({ least }) => least));
  const stretch = Math.min(1, spare / (sum(columns.map(({ least, most }) => most - least)) || 1));
  const widths = columns.map(({ least, most }) => least + stretch * (most - least));
  // Digests and selectors may break anywhere.
  const word = (text: string, width: number): string =>
    digitsIn(text) <= width + 0.01
      ? escapeLatex(text).replaceAll(" ", "~")
      : [...text].map(escapeLatex).join("\\allowbreak{}");
  const line = (row: number): string => {
    const cells = columns.map(({ cells, isNumeric }, index) => {
      const words = cells[row].map((text) => word(text, widths[index]));
      return `\\ragged${isNumeric ? "left" : "right"} ${words.join(" ")}`;
    });
    return `${cells.join(" & ")} \\tabularnewline`;
  };
  const linesIn = (row: number): number =>
    Math.max(...columns.map(({ cells }, index) => Math.ceil((digitsIn(cells[row].join(" ")) - 0.01) / widths[index])));
  let lines = 0;
  const pages = groupBy(range(columns[0].cells.length).slice(1), (row) => {
    lines += linesIn(row);
    return Math.floor(lines / MOST_LINES);
  });
  const layout = widths.map((width) => `p{${(width * DIGIT).toFixed(1)}pt}`).join("");
  return [...pages.values()].map((rows) =>
    [
      `\\noindent\\begin{tabular}{@{}${layout}@{}}`,
      "\\toprule",
      line(0),
      "\\midrule",
      ...rows.map(line),
      "\\bottomrule",
      "\\end{tabular}",
    ].join("\n"),
  );
}

/** For `\input` in an A4 article. What is too wide or too long for its page goes on in another `tabular`. */
export function tableAsLatex(table: Table): string {
  const parts = groupsOf(table.columns.map((_, column) => latexColumn(table, column))).flatMap(tabulars);
  return [
    `% ${oneLine(`${table.title}. ${table.caption}`)}`,
    "% Needs \\usepackage{booktabs}.",
    `{\\fontsize{8}{9.5}\\selectfont\\setlength{\\tabcolsep}{${GAP / 2}pt}%`,
    `${parts.join("\n\\par\\medskip\n")}\\par}\n`,
  ].join("\n");
}
