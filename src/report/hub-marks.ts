// How retrieval and the hub show on the page, and the doubts that go with them into every figure and label.

import * as Plot from "@observablehq/plot";
import type { Hubs } from "../measure/hubs.js";
import { HUB_DISPUTED } from "../measure/hubs.js";
import type { RetrievalView } from "../measure/records.js";
import type { HubSplit } from "../stats/hub.js";
import type { Chart } from "./chart.js";
import type { LegendEntry } from "./legend.js";
import type { Point } from "./marks.js";
import { layerAxis } from "./marks.js";
import { HUB_SHADE, STYLES } from "./palette.js";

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
