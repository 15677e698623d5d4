// What a section holds: figures, tables and prose. The page, its files and the terminal are renderings of these.
// Markup is made only by the `html` tag, which escapes whatever is not already markup. It serves SVG too.
import type { PlotOptions } from "@observablehq/plot";
import type { Quantity } from "./numbers.js";

export class Markup {
  /** `lines` are its words for the terminal. Without them it is for the page alone. */
  constructor(
    readonly source: string,
    readonly lines: readonly string[] = [],
  ) {}
}

type Content = Markup | string | number | null | undefined | false | readonly Content[];

export function html(literals: TemplateStringsArray, ...values: Content[]): Markup {
  return new Markup(literals.reduce((source, literal, index) => source + sourceOf(values[index - 1]) + literal));
}

function sourceOf(content: Content): string {
  if (content instanceof Markup) return content.source;
  if (content === null || content === undefined || content === false) return "";
  if (typeof content === "object") return content.map(sourceOf).join("");
  return printable(String(content)).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

/**
 * Spells out what would drive a terminal, break XML or reorder the text around it: control characters other than tab
 * and newline, lone surrogates, and bidirectional overrides.
 */
export function printable(text: string): string {
  return text.replace(
    /(?![\t\n])[\p{Cc}\p{Cs}\u202A-\u202E\u2066-\u2069\uFFFE\uFFFF]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

export function oneLine(text: string): string {
  return printable(text).replace(/[\t\n\u2028\u2029]+/g, " ");
}

export function linesOf(code: string): string[] {
  return printable(code).trimEnd().split("\n");
}

/** Data for the page's script. With `<` escaped, no text in it can close the element. */
export function embedJson(value: unknown): Markup {
  return new Markup(`<script type="application/json">${JSON.stringify(value).replaceAll("<", "\\u003c")}</script>`);
}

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

export interface Chart {
  plot: PlotOptions;
  legend: LegendEntry[];
  /** A warning that must travel with the figure. */
  note?: string;
}

export type LegendEntry =
  | SeriesStyle
  | { label: string; fill: string }
  /** `colourAt` takes 0 to 1. */
  | { label: string; from: string; to: string; colourAt(position: number): string };

export interface SeriesStyle {
  label: string;
  colour: string;
  symbol?: "circle" | "square" | "triangle" | "diamond" | "cross" | "star";
  dashes?: string;
  /** Its legend shows the symbol without a line. */
  markOnly?: boolean;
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

/** One text for each row, which is empty where its cell has no interval. */
export function intervalsIn({ rows }: Table, column: number): string[] {
  return rows.map(({ [column]: cell }) => (typeof cell === "object" && cell?.interval?.text) || "");
}

/**
 * Gives each figure and table a file name that is safe everywhere, and distinct even where case is ignored. Letters lose
 * their accents, and those of other scripts become their code points: `loss-4e2d-6587` for `loss-中文`.
 */
export function withFileNames(sections: Section[]): Section[] {
  const taken = new Set<string>();
  const rename = (item: SectionItem): SectionItem => {
    if (!("kind" in item)) return item;
    const plain = item.name
      .normalize("NFKD")
      .toLowerCase()
      .replace(/(?<=[a-z])\p{M}+/gu, "")
      .replace(/(?![a-z0-9])[\p{L}\p{M}\p{N}]/gu, (letter) => ` ${letter.codePointAt(0)?.toString(16)} `);
    const stem = (plain.match(/[a-z0-9]+/g) ?? []).join("-").slice(0, 64);
    let name = stem;
    for (let copy = 2; taken.has(`${item.kind}/${name}`); copy++) name = `${stem}-${copy}`;
    taken.add(`${item.kind}/${name}`);
    return { ...item, name };
  };
  return sections.map((section) => ({ ...section, content: section.content.map(rename) }));
}

function worded({ source }: Markup, ...lines: string[]): Markup {
  return new Markup(source, lines.map(oneLine));
}

export function paragraph(text: string): Markup {
  return worded(html`<p>${text}</p>`, text);
}

export function subheading(text: string): Markup {
  return worded(html`<h3>${text}</h3>`, text);
}

export function caution(text: string): Markup {
  return worded(html`<p class="caution">${text}</p>`, text);
}

export function bulletList(kind: "findings" | "caution", items: readonly (string | Markup)[]): Markup {
  const lines = items.flatMap((item) => (item instanceof Markup ? item.lines : item)).map((line) => `- ${line}`);
  return worded(html`<ul class="${kind}">${items.map((item) => html`<li>${item}</li>`)}</ul>`, ...lines);
}

/** Says what is missing and what to add to the `study` command to get it. */
export function notMeasured(what: string, option: string): Markup {
  const markup = html`<p class="absent">${what} Run the study with <code>${option}</code> to measure this.</p>`;
  return worded(markup, `${what} Run the study with ${option} to measure this.`);
}

/** With a button that copies it. */
export function listing(title: string, code: string): Markup {
  // Lines wrap between words, and never at the hyphens of an option.
  const words = code
    .trimEnd()
    .split(/(\S+)/)
    .map((part, index) => (index % 2 === 1 ? html`<span class="word">${part}</span>` : part));
  const { source } =
    html`<div class="listing"><h4>${title}</h4><button type="button" class="copy" hidden>Copy</button><pre><code>${words}</code></pre></div>`;
  return new Markup(source, [`# ${oneLine(title)}`, ...linesOf(code)]);
}
