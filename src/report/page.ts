// Sections as one page that opens offline, with its figures and tables as files beside it.

import { createHash } from "node:crypto";
import { readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { leastBy } from "../stats/descriptive.js";
import { InputError } from "../support/errors.js";
import { jsonText, kindOfPath, readJsonObject, writeAtomically } from "../support/files.js";
import type { drawChart } from "./charts.js";
import { PAGE_SCRIPT } from "./script.js";
import {
  bulletList,
  type Cell,
  embedJson,
  type Figure,
  html,
  intervalsIn,
  isNumeric,
  Markup,
  type Section,
  type SectionItem,
  type Table,
  withFileNames,
} from "./sections.js";
import { textWidth } from "./styles.js";
import { tableAsCsv, tableAsLatex } from "./table-files.js";

/** Lists the figures and tables that the last report wrote, so that the next can remove those and no others. */
const MANIFEST = ".report-files.json";
const MANIFEST_FORMAT_VERSION = 1;
const EXHIBIT_PATH = /^(figures\/[a-z0-9-]+\.svg|tables\/[a-z0-9-]+\.(csv|tex))$/;

/** `otherFiles` are contents by name. Returns the path of the page. */
export async function writePage(
  masthead: Masthead,
  content: Section[],
  directory: string,
  otherFiles: [name: string, content: string][] = [],
): Promise<string> {
  for (const folder of [directory, join(directory, "figures"), join(directory, "tables")]) {
    if ((await kindOfPath(folder)) === "file") {
      throw new InputError(`${folder} is a file, but the report needs a folder of that name. Move it away.`);
    }
  }
  const { page, files } = await renderPage(masthead, content);
  const exhibitPaths = [...files.keys()];
  for (const [name, text] of otherFiles) files.set(name, text);

  // In this order, a run that is cut short leaves none of our files unlisted.
  for (const path of await readManifest(directory)) {
    if (!files.has(path)) await rm(join(directory, path), { force: true });
  }
  const manifest = { formatVersion: MANIFEST_FORMAT_VERSION, files: exhibitPaths };
  await writeAtomically(join(directory, MANIFEST), jsonText(manifest));
  await Promise.all([...files].map(([path, content]) => writeAtomically(join(directory, path), content)));
  await writeAtomically(join(directory, "report.html"), page);
  return join(directory, "report.html");
}

/** A missing or damaged list removes nothing. */
async function readManifest(directory: string): Promise<string[]> {
  try {
    const { formatVersion, files } = await readJsonObject(join(directory, MANIFEST));
    if (formatVersion !== MANIFEST_FORMAT_VERSION || !Array.isArray(files)) return [];
    return files.filter((path) => typeof path === "string" && EXHIBIT_PATH.test(path));
  } catch (error) {
    if (error instanceof InputError) return [];
    throw error;
  }
}

export interface Masthead {
  /** What kind of report this is. */
  kicker: string;
  name: string;
  /** To the command's question, in one sentence. */
  answer: string;
  isAlarming?: boolean;
  facts: Record<string, string>;
  /** The release that made the results. */
  version: string;
  /** They close the page. */
  notices?: readonly string[];
}

const STYLE_SHEET = new URL("../../assets/report/page.css", import.meta.url);

/** Browsers hash the text after turning CRLF into LF. */
function allowed(source: string): string {
  return `'sha256-${createHash("sha256").update(source.replaceAll("\r\n", "\n")).digest("base64")}'`;
}

/** `page` is the whole report, and needs none of `files`. */
export async function renderPage(
  masthead: Masthead,
  allSections: Section[],
): Promise<{ page: string; files: ExhibitFiles }> {
  const style = await readFile(STYLE_SHEET, "utf8");
  const { kicker, name, answer, isAlarming, facts, version, notices = [] } = masthead;
  const policy = `default-src 'none'; style-src ${allowed(style)}; script-src ${allowed(PAGE_SCRIPT)}; img-src data:; base-uri 'none'; form-action 'none'`;
  const closing = {
    id: "notices",
    title: "Notices",
    content: notices.length > 0 ? [bulletList("caution", notices)] : [],
  };
  const sections = withFileNames([...allSections, closing]).filter(({ content }) => content.length > 0);
  const counts = { figure: 0, table: 0 };
  const files: ExhibitFiles = new Map();
  // The libraries that draw take most of a second to load.
  const { drawChart: draw } = await import("./charts.js");
  const render = (item: SectionItem): Markup => {
    if (item instanceof Markup) return item;
    return item.kind === "figure"
      ? figureMarkup(item, ++counts.figure, files, draw)
      : tableMarkup(item, ++counts.table, files);
  };
  const page = html`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${new Markup(policy)}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${name} · cptscope</title>
<link rel="icon" href="data:,">
<style>${new Markup(style)}</style>
</head>
<body>
<header>
<p class="kicker">${kicker}</p>
<h1>${name}</h1>
<p class="answer${isAlarming && " alarming"}">${answer}</p>
<dl>${Object.entries(facts).map(([term, value]) => html`<div><dt>${term}</dt> <dd>${value}</dd></div>`)}</dl>
</header>
${sections.length > 1 && html`<nav aria-label="Sections">${sections.map(({ id, title }) => html`<a href="#${id}">${title}</a>`)}</nav>`}
<main>
${sections.map(({ id, title, content }) => html`<section id="${id}"><h2>${title}</h2>\n${content.map(render)}</section>\n`)}
</main>
<footer>Made by cptscope ${version}. “The paper” is “Disentangling Continued Pre-Training” by Tran, Tran, O’Sullivan and Nguyen. Layers count from 0.</footer>
<script>${new Markup(PAGE_SCRIPT)}</script>
</body>
</html>
`.source;
  return { page, files };
}

/** In pixels. Each figure is drawn again for phones, where scaling it down would make its text too small. */
const WIDTHS = { wide: 960, half: 440, phone: 360 };
const LONGEST_UNWRAPPED_TEXT = 22;
const LONGEST_PHRASE = 80;
/** Cells that are coloured, by their class. */
const TONES = {
  good: /^(improved|preserved|supported|better)$/,
  bad: /^(harmed|contradicted|worse|broken)$|^broken[ :]/,
  unsure: /^(inconclusive|unclear)$/,
};

const FORMATS = {
  svg: { label: "SVG", type: "image/svg+xml", folder: "figures" },
  csv: { label: "CSV", type: "text/csv", folder: "tables" },
  tex: { label: "LaTeX", type: "application/x-tex", folder: "tables" },
};

/** Contents by path, from the folder of the page. */
type ExhibitFiles = Map<string, string>;

/** Adds the file to `files`. The link holds it too, so that it works in a page that was sent alone. */
function offerFile(files: ExhibitFiles, name: string, format: keyof typeof FORMATS, content: string): Markup {
  const { label, type, folder } = FORMATS[format];
  files.set(`${folder}/${name}.${format}`, content);
  return html`<a download="${name}.${format}" href="data:${type};base64,${Buffer.from(content).toString("base64")}">${label}</a>`;
}

function figureMarkup(figure: Figure, number: number, files: ExhibitFiles, draw: typeof drawChart): Markup {
  const { name, title, caption, wide, frames } = figure;
  const drawnAt = (width: number): Markup => draw(figure.chart(width), width, title);
  const drawing = drawnAt(wide ? WIDTHS.wide : WIDTHS.half);
  const slider =
    frames &&
    html`<label class="frames"><input type="range" min="0" max="${frames.length - 1}" value="${frames.length - 1}" aria-label="Checkpoint shown" autocomplete="off"> <output>${frames[frames.length - 1].label}</output></label>${embedJson(frames)}`;
  return html`<figure id="figure-${name}" class="${wide ? "wide" : "half"}">
<div class="for-laptop">${drawing}</div><div class="for-phone">${drawnAt(WIDTHS.phone)}</div>
${slider}
<figcaption><b>Figure ${number}. ${title}.</b> ${caption} ${offerFile(files, name, "svg", `${drawing.source}\n`)}</figcaption>
</figure>`;
}

function tableMarkup(table: Table, number: number, files: ExhibitFiles): Markup {
  const { name, title, caption, columns, rows, folded, half } = table;
  const classes = columns.map((_, column) => (isNumeric(table, column) ? "number" : "text"));
  // Each interval takes the room of its column's widest, so that the values line up.
  const widest = columns.map((_, column) => leastBy(intervalsIn(table, column), (text) => -textWidth(text)));
  const headerOf = (label: string, column: number): Markup =>
    html`<th scope="col" class="${widest[column] ? "ranged" : classes[column]}">${label}</th>`;
  const cellOf = (cell: Cell, column: number): Markup => {
    const [text, interval] = typeof cell === "string" ? [cell] : [cell?.text ?? "–", cell?.interval?.text];
    const after = widest[column] && html`<span class="interval" data-widest="${widest[column]}">${interval}</span>`;
    return html`<td class="${classOf(cell, classes[column])}" data-column="${columns[column]}">${text}${after}</td>`;
  };
  const heading = html`<b>Table ${number}. ${title}.</b>`;
  const explanation = html`${caption} ${offerFile(files, name, "csv", tableAsCsv(table))}&nbsp;${offerFile(files, name, "tex", tableAsLatex(table))}`;
  const body = html`<div class="rows"><table aria-label="${title}">
<thead><tr>${columns.map(headerOf)}</tr></thead>
<tbody>${rows.map((row) => html`<tr>${row.map(cellOf)}</tr>\n`)}</tbody>
</table></div>`;
  return folded
    ? html`<details id="table-${name}" class="table"><summary>${heading}</summary><p class="caption">${explanation}</p>${body}</details>`
    : html`<div id="table-${name}" class="table${half && " half"}"><p class="caption">${heading} ${explanation}</p>${body}</div>`;
}

function classOf(cell: Cell, ofColumn: string): string {
  if (cell === null) return `${ofColumn} empty`;
  const text = typeof cell === "string" ? cell : cell.text;
  const tones = Object.entries(TONES).flatMap(([tone, words]) => (words.test(text) ? tone : []));
  if (/^[0-9a-f]{32,}$/.test(text)) return "hash";
  const kind = text.length > LONGEST_PHRASE ? "prose" : text.length > LONGEST_UNWRAPPED_TEXT ? "long" : ofColumn;
  return [kind, ...tones].join(" ");
}
