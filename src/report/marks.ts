// The few marks and axes that the figures share.

import * as Plot from "@observablehq/plot";
import type { Outcome } from "../scoring/kind.js";
import type { Estimate } from "../stats/intervals.js";
import { range } from "../support/lists.js";
import type { Chart } from "./chart.js";
import { labelMargin, shorten, textWidth } from "./legend.js";
import { quantity, SIGNIFICANT, type Unit } from "./numbers.js";
import type { SeriesStyle } from "./palette.js";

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
  const tidy = (tick: number): number => Number(tick.toPrecision(8));
  const places = Math.max(
    ...ticks.map((tick) =>
      Math.max(
        0,
        range(13).findIndex((count) => Number(tick.toFixed(count)) === tidy(tick)),
      ),
    ),
  );
  const largest = Math.max(...ticks.map(Math.abs));
  const exponential = largest >= 1e5 || (largest < 0.01 && places > 4) || largest < 1e-9;
  const text = exponential ? tidy(value).toExponential() : value.toFixed(places);
  return value === 0 ? "0" : text.replaceAll("-", "−");
}

/** The left and right margins of a chart together, in pixels. */
export const SIDE_MARGINS = 70;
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

/** Level bars from zero, with their intervals. */
export function barChart(bars: (Pick<SeriesStyle, "label" | "colour"> & Omit<Point, "x">)[], label: string): Chart {
  const labels = bars.map((bar) => shorten(bar.label, 24));
  const rows = bars.map((bar, row) => ({ ...bar, row }));
  const title = (bar: (typeof rows)[number]): string => `${bar.label}: ${quantity(bar.y, SIGNIFICANT).text}`;
  return {
    plot: {
      height: 56 + 24 * bars.length,
      marginTop: 12,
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
