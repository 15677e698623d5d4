// A heat map with a column for each layer and a row for each kind of weight.

import * as Plot from "@observablehq/plot";
import type { Chart } from "./chart.js";
import { type LegendEntry, labelMargin, shorten } from "./legend.js";
import { layerAxis } from "./marks.js";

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

/** GPT-2 has a `c_proj` in both components, so a matrix's name alone won't do. */
export function matrixRow({ component, matrix }: { component: string; matrix: string }): string {
  return `${component === "ffn" ? "FFN" : "attn"} ${shorten(matrix, 20)}`;
}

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
