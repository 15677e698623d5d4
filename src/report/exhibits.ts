// What a section holds. The page, the SVG files and the table files are three renderings of these.
import type { Chart } from "./chart.js";
import type { Markup } from "./markup.js";
import type { Quantity } from "./numbers.js";

interface Exhibit {
  /** Becomes the file's name, once made safe. */
  name: string;
  title: string;
  /** How to read it. */
  caption: string;
}

export interface Figure extends Exhibit {
  kind: "figure";
  /** Takes the whole width of the page, and not half. */
  wide?: boolean;
  chart(width: number): Chart;
  /** A slider's positions, the last being the one drawn. Each gives a colour and a value to the chart's `rect` marks. */
  frames?: { label: string; fills: string[]; values: string[] }[];
}

export type Cell = string | Quantity | null;

export interface Table extends Exhibit {
  kind: "table";
  columns: string[];
  rows: Cell[][];
  /** Closed until the reader opens it. */
  folded?: boolean;
  /** Stands beside a figure or another table. */
  half?: boolean;
}

export type SectionItem = Figure | Table | Markup;

export interface Section {
  id: string;
  title: string;
  content: SectionItem[];
}

export type Columns<Row> = Record<string, (row: Row) => Cell>;

/** Columns with nothing in them are left out, and so is a table without rows. */
export function tableOf<Row>(
  about: Exhibit & Pick<Table, "folded" | "half">,
  rows: readonly Row[],
  columns: Columns<Row>,
): Table[] {
  if (rows.length === 0) return [];
  const filled = Object.entries(columns).filter(([, cellOf]) => rows.some((row) => cellOf(row) !== null));
  const cells = rows.map((row) => filled.map(([, cellOf]) => cellOf(row)));
  return [{ kind: "table", ...about, columns: filled.map(([label]) => label), rows: cells }];
}

export function isNumeric(table: Table, column: number): boolean {
  return table.rows.some((row) => row[column] !== null && typeof row[column] !== "string");
}

export function hasIntervals(table: Table, column: number): boolean {
  return table.rows.some((row) => typeof row[column] === "object" && row[column]?.interval);
}

/** Gives each figure and table a file name that is safe everywhere, and distinct even where case is ignored. */
export function withFileNames(sections: Section[]): Section[] {
  const taken = new Set<string>();
  const rename = (item: SectionItem): SectionItem => {
    if (!("kind" in item)) return item;
    const stem = (item.name.toLowerCase().match(/[a-z0-9]+/g) ?? []).join("-").slice(0, 64);
    let name = stem;
    for (let copy = 2; taken.has(`${item.kind}/${name}`); copy++) name = `${stem}-${copy}`;
    taken.add(`${item.kind}/${name}`);
    return { ...item, name };
  };
  return sections.map((section) => ({ ...section, content: section.content.map(rename) }));
}
