// Plot options in, one self-contained SVG out: a white ground, the legend, and attributes in place of a style sheet.

import * as Plot from "@observablehq/plot";
import { parseHTML } from "linkedom";
import { drawLegend, fittedText, type LegendEntry } from "./legend.js";
import { html, type Markup } from "./markup.js";
import { INK } from "./palette.js";

export interface Chart {
  plot: Plot.PlotOptions;
  legend: LegendEntry[];
  /** A warning that must travel with the figure. */
  note?: string;
}

const PADDING = 4;
const NOTE_HEIGHT = 18;
const GEOMETRY = /^(d|transform|[xy][12]?|c[xy]|width|height)$/;

export function drawChart(chart: Chart, width: number, title: string): Markup {
  const { document } = parseHTML("<html></html>");
  const layout = { height: 270, marginTop: 26, marginRight: 16, marginBottom: 40, marginLeft: 54 };
  const plot = Plot.plot({ ...layout, ...chart.plot, width, document, figure: false });
  const legend = drawLegend(chart.legend, width - 2 * PADDING);
  const top = PADDING + legend.height + (chart.note ? NOTE_HEIGHT : 0);
  const height = top + Math.ceil(Number(plot.getAttribute("height")));
  return html`<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}" role="img" aria-label="${title}" font-family="Helvetica, Arial, sans-serif" font-size="12" color="${INK}" fill="${INK}">
<path d="M0,0H${width}V${height}H0z" fill="#fff"/>
<g transform="translate(${PADDING},${PADDING})">${legend.markup}</g>
${chart.note && html`<g transform="translate(0,${top - 11})" font-style="italic">${fittedText(chart.note, PADDING)}</g>`}
<g transform="translate(0,${top})" text-anchor="middle">${[...plot.childNodes].map(serialise)}</g>
</svg>`;
}

/** linkedom writes HTML, whose escaping is too loose for an SVG file. */
function serialise(node: Node): Markup {
  if (!isElement(node)) return html`${node.textContent}`;
  if (node.localName === "style") return html``;
  const attributes = [...node.attributes].map(({ name, value }) => {
    const text = String(value);
    return html` ${name}="${GEOMETRY.test(name) ? text.replace(/(\.\d\d)\d+(?![\de])/g, "$1") : text}"`;
  });
  return html`<${node.localName}${attributes}>${[...node.childNodes].map(serialise)}</${node.localName}>`;
}

function isElement(node: Node): node is Element {
  return node.nodeType === node.ELEMENT_NODE;
}
