// Figures and tables as they stand on the page, and as files.

import { drawChart } from "./chart.js";
import { tableAsCsv } from "./csv.js";
import { type Cell, type Figure, hasIntervals, isNumeric, type Table } from "./exhibits.js";
import { tableAsLatex } from "./latex.js";
import { embedJson, html, type Markup } from "./markup.js";

/** In pixels. Each figure is drawn again for phones, where scaling it down would make its text too small. */
const WIDTHS = { wide: 960, half: 440, phone: 360 };
const LONGEST_UNWRAPPED_TEXT = 22;
const LONGEST_PHRASE = 80;
const MOST_ROWS_WITHOUT_SCROLLING = 24;
const STATUSES = ["improved", "preserved", "harmed", "inconclusive", "supported", "contradicted", "better", "worse"];

const FORMATS = {
  svg: { label: "SVG", type: "image/svg+xml", folder: "figures" },
  csv: { label: "CSV", type: "text/csv", folder: "tables" },
  tex: { label: "LaTeX", type: "application/x-tex", folder: "tables" },
};

/** Contents by path, from the folder of the page. */
export type ExhibitFiles = Map<string, string>;

/** Adds the file to `files`. The link holds it too, so that it works in a page that was sent alone. */
function offerFile(files: ExhibitFiles, name: string, format: keyof typeof FORMATS, content: string): Markup {
  const { label, type, folder } = FORMATS[format];
  files.set(`${folder}/${name}.${format}`, content);
  return html`<a download="${name}.${format}" href="data:${type};base64,${Buffer.from(content).toString("base64")}">${label}</a>`;
}

function drawFigure(figure: Figure, width = figure.wide ? WIDTHS.wide : WIDTHS.half): Markup {
  return drawChart(figure.chart(width), width, figure.title);
}

export function figureMarkup(figure: Figure, number: number, files: ExhibitFiles): Markup {
  const { name, title, caption, wide, frames } = figure;
  const drawing = drawFigure(figure);
  const slider =
    frames &&
    html`<label class="frames"><input type="range" min="0" max="${frames.length - 1}" value="${frames.length - 1}" aria-label="Checkpoint shown" autocomplete="off"> <output>${frames[frames.length - 1].label}</output></label>${embedJson(frames)}`;
  return html`<figure id="figure-${name}" class="${wide ? "wide" : "half"}">
<div class="for-laptop">${drawing}</div><div class="for-phone">${drawFigure(figure, WIDTHS.phone)}</div>
${slider}
<figcaption><b>Figure ${number}. ${title}.</b> ${caption} ${offerFile(files, name, "svg", `${drawing.source}\n`)}</figcaption>
</figure>`;
}

export function tableMarkup(table: Table, number: number, files: ExhibitFiles): Markup {
  const { name, title, caption, columns, rows, folded, half } = table;
  const classes = columns.map((_, column) => (isNumeric(table, column) ? "number" : "text"));
  // Intervals have a cell of their own, so that the values line up.
  const ranged = columns.map((_, column) => hasIntervals(table, column));
  const headerOf = (label: string, column: number): Markup =>
    ranged[column]
      ? html`<th scope="col" colspan="2" class="ranged">${label}</th>`
      : html`<th scope="col" class="${classes[column]}">${label}</th>`;
  const cellsOf = (cell: Cell, column: number): Markup[] => [
    cellOf(cell, classes[column]),
    ...(ranged[column] ? [html`<td class="interval">${typeof cell === "object" && cell?.interval?.text}</td>`] : []),
  ];
  const heading = html`<b>Table ${number}. ${title}.</b>`;
  const explanation = html`${caption} ${offerFile(files, name, "csv", tableAsCsv(table))}&nbsp;${offerFile(files, name, "tex", tableAsLatex(table))}`;
  const body = html`<div class="scroller${rows.length > MOST_ROWS_WITHOUT_SCROLLING && " tall"}" tabindex="0" role="region" aria-label="${title}"><table>
<thead><tr>${columns.map(headerOf)}</tr></thead>
<tbody>${rows.map((row) => html`<tr>${row.map(cellsOf)}</tr>\n`)}</tbody>
</table></div>`;
  return folded
    ? html`<details id="table-${name}" class="table"><summary>${heading}</summary><p class="caption">${explanation}</p>${body}</details>`
    : html`<div id="table-${name}" class="table${half && " half"}"><p class="caption">${heading} ${explanation}</p>${body}</div>`;
}

function cellOf(cell: Cell, columnClass: string): Markup {
  if (cell === null) return html`<td class="${columnClass} empty">–</td>`;
  if (typeof cell !== "string") return html`<td class="number">${cell.text}</td>`;
  if (STATUSES.includes(cell)) return html`<td class="${cell}">${cell}</td>`;
  if (/^[0-9a-f]{32,}$/.test(cell)) return html`<td class="hash">${cell}</td>`;
  if (cell.length > LONGEST_PHRASE) return html`<td class="long prose">${cell}</td>`;
  const own = cell.length > LONGEST_UNWRAPPED_TEXT ? "long" : "text";
  return html`<td class="${own}${columnClass === "number" && " number"}">${cell}</td>`;
}
