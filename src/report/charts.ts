// Plot options in, one self-contained SVG out; and the marks, axes, heat map and hub shading that figures share.

import * as Plot from "@observablehq/plot";
import { parseHTML } from "linkedom";
import { HUB_DISPUTED, type Hubs } from "../measure/hubs.js";
import type { RetrievalView } from "../measure/records.js";
import type { Outcome } from "../scoring/kind.js";
import type { HubSplit } from "../stats/hub.js";
import type { Estimate } from "../stats/intervals.js";
import { range } from "../support/lists.js";
import { quantity, SIGNIFICANT, show, type Unit } from "./numbers.js";
import { type Chart, html, type LegendEntry, type Markup, type SeriesStyle } from "./sections.js";
import { drawLegend, fittedText, HUB_SHADE, INK, labelMargin, STYLES, shorten, textWidth } from "./styles.js";

const PADDING = 4;
const NOTE_HEIGHT = 18;
const GEOMETRY = /^(d|transform|[xy][12]?|c[xy]|width|height)$/;

export function drawChart(chart: Chart, width: number, title: string): Markup {
  const { document } = parseHTML("<html></html>");
  const layout = { height: 270, marginTop: 26, marginRight: 16, marginBottom: 40, marginLeft: 58 };
  const plot = Plot.plot({ ...layout, ...chart.plot, width, document, figure: false });
  // An axis's label is centred on the frame, or starts at the figure's edge.
  for (const [axis, room] of Object.entries({ x: width - SIDE_MARGINS, y: width - 2 * PADDING })) {
    const label = plot.querySelector(`[aria-label="${axis}-axis label"] text`);
    if (!label || labelMargin([label.textContent ?? ""]) <= room) continue;
    label.setAttribute("textLength", String(Math.min(room, Math.ceil(textWidth(label.textContent ?? "")))));
    label.setAttribute("lengthAdjust", "spacingAndGlyphs");
  }
  const legend = drawLegend(chart.legend, width - 2 * PADDING);
  const top = PADDING + legend.height + (chart.note ? NOTE_HEIGHT : 0);
  const height = top + Math.ceil(Number(plot.getAttribute("height")));
  return html`<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}" role="img" aria-label="${title}" font-family="Helvetica, Arial, sans-serif" font-size="12" color="${INK}" fill="${INK}">
<path d="M0,0H${width}V${height}H0z" fill="#fff"/>
<g transform="translate(${PADDING},${PADDING})">${legend.markup}</g>
${chart.note && html`<g transform="translate(0,${top - 11})" font-style="italic">${fittedText(chart.note, PADDING, width - 2 * PADDING)}</g>`}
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

export interface Point {
  x: number;
  y: number;
  low?: number;
  high?: number;
}

export interface Series {
  style: SeriesStyle;
  points: Point[];
}

/** More intervals than this are drawn as a band. */
const MOST_BARS = 12;

export function pointAt(x: number, estimate: Estimate, { scale }: Unit): Point {
  return { x, y: estimate.value * scale, low: estimate.low * scale, high: estimate.high * scale };
}

/** A line with its symbols and intervals, moved `dx` pixels so that the intervals of several series stand apart. */
export function seriesMarks({ style, points }: Series, dx = 0): Plot.Markish[] {
  const { colour: stroke, dashes, symbol } = style;
  const ranged = points.filter(({ low }) => low !== undefined);
  const title = ({ x, y }: Point): string => `${style.label} at ${x}: ${quantity(y, SIGNIFICANT).text}`;
  const r = points.length > 40 ? 1.6 : points.length > MOST_BARS ? 2.4 : 3;
  return [
    points.length > MOST_BARS
      ? Plot.areaY(ranged, { x: "x", y1: "low", y2: "high", fill: stroke, fillOpacity: 0.14 })
      : Plot.ruleX(ranged, { x: "x", y1: "low", y2: "high", stroke, strokeOpacity: 0.6, dx }),
    Plot.line(points, { x: "x", y: "y", stroke, strokeDasharray: dashes, strokeLinecap: "butt", dx }),
    symbol && Plot.dot(points, { x: "x", y: "y", fill: stroke, symbol, r, dx, title }),
  ];
}

export function baselineMark(value: number, { colour, dashes }: SeriesStyle): Plot.Markish {
  return Plot.ruleY([value], { stroke: colour, strokeDasharray: dashes, strokeWidth: 1.2 });
}

export function valueAxis(label: string, options: Plot.ScaleOptions = {}): Plot.ScaleOptions {
  return {
    label,
    labelArrow: "none",
    grid: true,
    nice: true,
    ticks: 5,
    tickSize: 0,
    insetBottom: 6,
    tickFormat: tickText,
    ...options,
  };
}

/** Names the outcome, since a saved figure has no caption to do it. */
export function outcomeAxisLabel({ label }: Outcome, measure: string, longest = 32): string {
  return `${shorten(label, longest)}: ${measure.toLowerCase()}`;
}

/** All the ticks of an axis take one form, and a short one. */
function tickText(value: number, _: number, ticks: number[] = [value]): string {
  // An axis of one value has that as its only tick.
  const tidy = (tick: number): number => Number(tick.toPrecision(ticks.length > 1 ? 8 : 3));
  const placesOf = (tick: number): number => range(13).findIndex((count) => Number(tick.toFixed(count)) === tidy(tick));
  const places = Math.max(0, ...ticks.map(placesOf));
  const largest = Math.max(...ticks.map(Math.abs));
  const exponential = largest >= 1e5 || (largest < 0.01 && places > 4) || largest < 1e-9;
  const text = exponential ? tidy(value).toExponential() : value.toFixed(places);
  return value === 0 ? "0" : text.replaceAll("-", "−");
}

/** The left and right margins of a chart together, in pixels. */
export const SIDE_MARGINS = 74;
const NARROWEST_STEP_AXIS = 262;
export const BOTTOM_AXIS = { labelAnchor: "center", labelArrow: "none", labelOffset: 34, line: true } as const;

/** Ticks at the steps themselves where their labels fit a phone, and always at whole numbers. */
export function stepAxis(steps: number[]): Plot.ScaleOptions {
  const distinct = [...new Set(steps)];
  const span = (distinct.at(-1) ?? 0) - distinct[0];
  const tickFormat = (step: number): string => (Number.isInteger(step) ? step.toLocaleString("en-US") : "");
  const fit = distinct.every(
    (step, index) =>
      index === 0 || ((step - distinct[index - 1]) / span) * NARROWEST_STEP_AXIS >= textWidth(tickFormat(step)) + 6,
  );
  return { ...BOTTOM_AXIS, label: "Training step", inset: 14, ticks: fit ? distinct : 4, tickFormat };
}

export function layerAxis(layerCount: number, width: number, label = "Layer"): Plot.ScaleOptions {
  const axisWidth = width - SIDE_MARGINS;
  const stride = [1, 2, 4, 5, 10, 20].find((each) => axisWidth / (layerCount / each) >= 26) ?? 50;
  const ticks = range(layerCount).filter((layer) => layer % stride === 0);
  return { ...BOTTOM_AXIS, label, type: "linear", domain: [-0.5, layerCount - 0.5], ticks, tickFormat: "d" };
}

/** Series of one point make bars. */
export function stepChart(series: Series[], y: Plot.ScaleOptions, under: Plot.Markish[] = []): Chart {
  if (series.every(({ points }) => points.length === 1)) {
    return barChart(
      series.map(({ style, points }) => ({ ...style, ...points[0] })),
      String(y.label),
    );
  }
  const { points } = series[0];
  const dodge = points[0].low !== undefined && points.length <= MOST_BARS ? 4 : 0;
  const lines = series.map((each, index) => seriesMarks(each, dodge * (index - (series.length - 1) / 2)));
  return {
    plot: { x: stepAxis(points.map(({ x }) => x)), y, marks: [under, lines] },
    legend: series.map(({ style }) => style),
  };
}

/** A model as one mark, in the units of the axes. */
interface Spot {
  style: SeriesStyle;
  x: number | Estimate;
  y: number | Estimate;
}

/** Each model with its intervals. `baseline` is a level or upright rule, with its entry in the legend. */
export function scatterChart(
  spots: Spot[],
  axes: Record<"x" | "y", string>,
  baseline?: { style: SeriesStyle; x?: number; y?: number },
): Chart {
  const marks = spots.map(({ style: { colour: stroke, symbol, label }, ...place }) => {
    const [x, y] = [place.x, place.y].map((own) =>
      typeof own === "number" ? { value: own, low: own, high: own } : own,
    );
    const title = `${label}: ${show(x.value, SIGNIFICANT)}, ${show(y.value, SIGNIFICANT)}`;
    return [
      Plot.ruleY([y.value], { x1: x.low, x2: x.high, stroke, strokeOpacity: 0.6 }),
      Plot.ruleX([x.value], { y1: y.low, y2: y.high, stroke, strokeOpacity: 0.6 }),
      Plot.dot([[x.value, y.value]], { fill: stroke, symbol, r: 4.5, title: [title] }),
    ];
  });
  const look = { stroke: baseline?.style.colour, strokeDasharray: baseline?.style.dashes };
  const rules = [Plot.ruleX([baseline?.x ?? []].flat(), look), Plot.ruleY([baseline?.y ?? []].flat(), look)];
  return {
    plot: {
      x: { ...valueAxis(axes.x, { zero: true }), ...BOTTOM_AXIS, inset: 10 },
      y: valueAxis(axes.y, { insetTop: 8 }),
      marks: [rules, marks],
    },
    legend: [...spots.map(({ style }) => ({ ...style, markOnly: true })), ...(baseline ? [baseline.style] : [])],
  };
}

/** What each model gained for what it forgot. Each of `languages` names one, or several. */
export function tradeOffChart(spots: Spot[], languages: Record<"gained" | "forgotten", string>): Chart {
  const axes = {
    x: `Forgetting of ${languages.forgotten} (bits per byte)`,
    y: `Gain in ${languages.gained} (bits per byte)`,
  };
  return scatterChart(spots, axes, { style: { ...STYLES.base, label: "Nothing forgotten" }, x: 0 });
}

/** Level bars from zero, with their intervals. */
export function barChart(bars: (Pick<SeriesStyle, "label" | "colour"> & Omit<Point, "x">)[], label: string): Chart {
  const labels = bars.map((bar) => shorten(bar.label, 24));
  const rows = bars.map((bar, row) => ({ ...bar, row }));
  const title = (bar: (typeof rows)[number]): string => `${bar.label}: ${quantity(bar.y, SIGNIFICANT).text}`;
  return {
    plot: {
      height: 56 + 24 * bars.length,
      marginTop: 12,
      marginRight: 30,
      marginLeft: labelMargin(labels),
      x: { ...valueAxis(label, { ticks: 3, zero: true }), ...BOTTOM_AXIS, labelAnchor: "right" },
      y: { type: "band", label: null, tickSize: 0, padding: 0.25, tickFormat: (row: number) => labels[row] },
      color: { type: "identity" },
      marks: [
        Plot.barX(rows, { x: "y", y: "row", fill: "colour", fillOpacity: 0.8, title }),
        Plot.ruleY(
          rows.filter(({ low }) => low !== undefined),
          { x1: "low", x2: "high", y: "row" },
        ),
        Plot.ruleX([0]),
      ],
    },
    legend: [],
  };
}

/** Small multiples, wrapped into rows. Marks place themselves with `at(panel)`. */
export function panelGrid(
  titles: string[],
  columns: number,
): { rows: number; at(panel: number): { fx: number; fy: number }; titles: Plot.Markish } {
  const at = (panel: number): { fx: number; fy: number } => ({ fx: panel % columns, fy: Math.floor(panel / columns) });
  const placed = titles.map((title, panel) => ({ title, ...at(panel) }));
  const position = { fx: "fx", fy: "fy", frameAnchor: "top-left", lineAnchor: "bottom", dy: -6 } as const;
  return {
    rows: Math.ceil(titles.length / columns),
    at,
    titles: Plot.text(placed, { ...position, text: "title", fontWeight: "bold" }),
  };
}

/** A colour for each number from 0 to 1. */
export function colourRamp(scheme: Plot.ColorScheme, span: [number, number]): (position: number) => string {
  return Plot.scale({ color: { type: "linear", scheme, domain: [0, 1], range: span } }).apply;
}

interface MapCell {
  layer: number;
  row: string;
  fill: string;
  /** Shown on hovering. */
  value: string;
}

interface LayerMap {
  cells: MapCell[];
  rows: string[];
  layerCount: number;
  /** Where rows are not labelled by their names. */
  labelOf?(row: string): string;
  rowHeight?: number;
}

const MAP_ROW_HEIGHT = 21;

export function layerMap(
  { cells, rows, layerCount, labelOf = String, rowHeight = MAP_ROW_HEIGHT }: LayerMap,
  width: number,
  { legend, note, over }: { legend: LegendEntry[]; note?: string; over?: Plot.Markish },
): Chart {
  const marginLeft = labelMargin(rows.map(labelOf));
  return {
    plot: {
      height: 52 + rows.length * rowHeight,
      marginTop: 12,
      marginLeft,
      x: { ...layerAxis(layerCount, width - marginLeft / 2), line: false },
      y: { type: "band", domain: rows, label: null, tickSize: 0, padding: 0.06, tickFormat: labelOf },
      color: { type: "identity" },
      marks: [
        Plot.barX(cells, {
          x1: ({ layer }: MapCell) => layer - 0.5,
          x2: ({ layer }: MapCell) => layer + 0.5,
          y: "row",
          fill: "fill",
          title: ({ layer, row, value }: MapCell) => `Layer ${layer} ${row}: ${value}`,
          insetRight: width / layerCount > 8 ? 1 : -0.3,
          shapeRendering: "crispEdges",
        }),
        over,
      ],
    },
    legend,
    note,
  };
}

/** A model's layers, split into hub and interface. */
export interface SplitLayers {
  layerCount: number;
  hub: HubSplit;
  hubs?: Hubs;
  parallel: { pairs: number };
}

export const VIEW_LABELS: Record<RetrievalView, string> = {
  mean: "All tokens (the paper)",
  "without-sinks": "Without sinks",
  centred: "Centred",
  cosine: "Plain cosine",
  backward: "Backward",
  mexa: "MEXA",
  "last-token": "Last token",
  "position-weighted": "Position-weighted",
};

export function pointsOf(curve: number[] = []): Point[] {
  return curve.map((share, layer) => ({ x: layer, y: 100 * share }));
}

/** A chart by layer, with the hub shaded behind its marks. */
export function hubChart(
  split: SplitLayers,
  width: number,
  { marks = [], ...plot }: Plot.PlotOptions,
  legend: LegendEntry[] = [],
): Chart {
  const { hub, hubFound } = split.hub;
  const starts = hub.filter((layer) => !hub.includes(layer - 1));
  const ends = hub.filter((layer) => !hub.includes(layer + 1));
  const runs = starts.map((start, index) => ({ from: start - 0.5, to: ends[index] + 0.5 }));
  const shade = Plot.rectX(runs, { x1: "from", x2: "to", fill: STYLES.hub.colour, fillOpacity: 0.12, facet: null });
  const key = { label: hubFound ? "Hub" : "Higher cluster (no hub found)", fill: HUB_SHADE };
  return {
    plot: { x: layerAxis(split.layerCount, width), ...plot, marks: runs.length > 0 ? [shade, ...marks] : marks },
    legend: runs.length > 0 ? [...legend, key] : legend,
    note: hubNote(split),
  };
}

/** For every figure that rests on the split into hub and interface. */
export function hubNote({ hub, hubs, parallel }: SplitLayers): string | undefined {
  if (parallel.pairs === 0) return undefined;
  if (hub.hubFound) return hubs?.disputedBy.length ? HUB_DISPUTED : undefined;
  return hub.hub.length > 0 ? "No hub found: “hub” is only the higher cluster of layers." : "No hub found.";
}

/** For a label that rests on the split into hub and interface, wherever it may be read alone. */
export function splitLabel({ hub, hubs }: SplitLayers, label: string): string {
  if (!hub.hubFound) return `${label} (no hub found)`;
  return hubs?.disputedBy.length ? `${label} (poolings disagree)` : label;
}

/** A line over the hub's layers, for a map. */
export function hubLine({ hub }: SplitLayers): { over: Plot.Markish; legend: LegendEntry[] } {
  const { colour } = STYLES.hub;
  const over = Plot.ruleY(hub.hub, {
    x1: (layer: number) => layer - 0.5,
    x2: (layer: number) => layer + 0.5,
    y: null,
    render(index, scales, values, { marginTop, ...sizes }, context, next) {
      // A rule without a y lies in the middle of the frame, so the frame is shrunk to a strip above the map.
      const strip = { ...sizes, marginTop: marginTop - 5, marginBottom: sizes.height - marginTop + 5 };
      return next?.(index, scales, values, strip, context) ?? null;
    },
    stroke: colour,
    strokeWidth: 3,
  });
  return { over, legend: hub.hub.length > 0 ? [{ label: hub.hubFound ? "Hub" : "Higher cluster", colour }] : [] };
}
