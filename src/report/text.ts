// Sections as text for the terminal, or as Markdown. Figures are left out, and whatever users wrote stays on its line, inert.

import {
  type Cell,
  type Columns,
  intervalsIn,
  isNumeric,
  linesOf,
  Markup,
  oneLine,
  type SectionItem,
  type Table,
  tableOf,
} from "./sections.js";

/** A string is a line of prose. What is empty or false is left out. */
export type Content = readonly (Block | string | false | null | undefined)[];

/** A page's section is one. */
type Block = SectionItem | { title: string; content: Content };

/** Blank lines part sections, tables and lists from what is around them. */
export function renderText(content: Content): string {
  const blocks: string[][] = [];
  let prose: string[] | undefined;
  for (const item of content.filter((own) => !!own) as (Block | string)[]) {
    if (typeof item !== "string") blocks.push(blockOf(item));
    else if (prose && prose === blocks.at(-1)) prose.push(oneLine(item));
    else {
      prose = [oneLine(item)];
      blocks.push(prose);
    }
  }
  return blocks.flatMap((lines) => (lines.length > 0 ? lines.join("\n") : [])).join("\n\n");
}

function blockOf(item: Block): string[] {
  if (item instanceof Markup) return [...item.lines];
  if ("kind" in item) return item.kind === "table" ? tableLines(item) : [];
  const body = renderText(item.content);
  return body ? [oneLine(item.title), body] : [];
}

/** Numbers are set flush right. Intervals have a column of their own, so that the values line up. */
function tableLines(table: Table): string[] {
  const { title, caption, rows } = table;
  const columns = table.columns.flatMap((label, index) => {
    const values = padded([label, ...rows.map((row) => wordsOf(row[index]))], isNumeric(table, index));
    const intervals = intervalsIn(table, index);
    return intervals.some(Boolean) ? [values, padded(["", ...intervals])] : [values];
  });
  const lines = columns[0].map((_, row) =>
    columns
      .map((column) => column[row])
      .join("  ")
      .trimEnd(),
  );
  return [oneLine(title), ...lines, oneLine(caption)].filter(Boolean);
}

function wordsOf(cell: Cell): string {
  return typeof cell === "string" ? cell : (cell?.text ?? "–");
}

function padded(texts: string[], isFlushRight = false): string[] {
  const cells = texts.map(oneLine);
  const width = cells.reduce((widest, { length }) => Math.max(widest, length), 0);
  return cells.map((cell) => (isFlushRight ? cell.padStart(width) : cell.padEnd(width)));
}

/** GitHub's Markdown, as a CI job's summary takes it. */
export function renderMarkdown(content: Content): string {
  const blocks = (content.filter((own) => !!own) as (Block | string)[]).map((item) => {
    if (typeof item === "string") return inert(item);
    if (item instanceof Markup) {
      if (item.source.startsWith('<div class="listing"')) return item.lines.map((line) => `    ${line}`).join("\n");
      if (!item.source.startsWith("<ul")) return item.lines.map(inert).join("\n\n");
      return item.lines.map((line) => `- ${inert(line.slice("- ".length))}`).join("\n");
    }
    if ("kind" in item) return item.kind === "table" ? markdownTable(item) : "";
    const body = renderMarkdown(item.content);
    return body && `## ${inert(item.title)}\n\n${body}`;
  });
  return blocks.filter(Boolean).join("\n\n");
}

function markdownTable(table: Table): string {
  const textOf = (cell: Cell): string =>
    inert(`${wordsOf(cell)} ${(typeof cell === "object" && cell?.interval?.text) || ""}`);
  const rule = table.columns.map((_, index) => (isNumeric(table, index) ? "---:" : "---"));
  const rows = [table.columns, ...table.rows].map((row) => row.map(textOf)).toSpliced(1, 0, rule);
  const lines = rows.map((row) => `| ${row.join(" | ")} |`).join("\n");
  return [table.title && `### ${inert(table.title)}`, lines, inert(table.caption)].filter(Boolean).join("\n\n");
}

/** No markup, link, formula or list starts in it. GitHub finds mentions after it has read escapes, so those are split. */
export function inert(text: string): string {
  return oneLine(text)
    .trim()
    .replace(/[\\`*_[\]<>|&~#$]|:(?=\S)|(?<=www)\.|^[-+=]|(?<=^\d+)[.)](?= |$)/gi, "\\$&")
    .replaceAll("@", "@&#8288;");
}

/** A table that is on no page. */
export function terminalTable<Row>(rows: readonly Row[], columns: Columns<Row>, title = "", caption = ""): Table[] {
  return tableOf({ name: title, title, caption }, rows, columns);
}

/** Lines that keep their indentation, so that they can be run. */
export function verbatim(code: string): Markup {
  return new Markup("", linesOf(code));
}
