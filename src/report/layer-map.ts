// A heat map with a column for each layer and a row for each kind of weight.
import * as Plot from "@observablehq/plot";
import type { StudyResults } from "../study/results.js";
import type { Chart } from "./chart.js";
import { type LegendEntry, shorten, textWidth } from "./legend.js";
import { layerAxis } from "./marks.js";
import { STYLES } from "./palette.js";

export interface MapCell {
  layer: number;
  row: string;
  fill: string;
  /** Shown on hovering. */
  value: string;
}

const MAP_ROW_HEIGHT = 21;

/** GPT-2 has a `c_proj` in both components, so a matrix's name alone won't do. */
export function matrixRow({ component, matrix }: { component: string; matrix: string }): string {
  return `${component === "ffn" ? "FFN" : "attn"} ${shorten(matrix, 20)}`;
}

export function layerMap(
  { cells, rows, layerCount }: { cells: MapCell[]; rows: string[]; layerCount: number },
  width: number,
  { legend, note, over }: { legend: LegendEntry[]; note?: string; over?: Plot.Markish },
): Chart {
  const marginLeft = Math.ceil(Math.max(0, ...rows.map(textWidth))) + 12;
  return {
    plot: {
      height: 52 + rows.length * MAP_ROW_HEIGHT,
      marginTop: 12,
      marginLeft,
      x: { ...layerAxis(layerCount, width - marginLeft / 2), line: false },
      y: { type: "band", domain: rows, label: null, tickSize: 0, padding: 0.06 },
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

/** A line over the hub's layers, for a map of so many rows. */
export function hubLine({ hub }: StudyResults, rowCount: number): { over: Plot.Markish; legend: LegendEntry[] } {
  const { colour } = STYLES.hub;
  const over = Plot.ruleY(hub.hub, {
    x1: (layer: number) => layer - 0.5,
    x2: (layer: number) => layer + 0.5,
    y: null,
    dy: -5 - (rowCount * MAP_ROW_HEIGHT) / 2,
    stroke: colour,
    strokeWidth: 3,
  });
  return { over, legend: hub.hub.length > 0 ? [{ label: hub.hubFound ? "Hub" : "Higher cluster", colour }] : [] };
}
