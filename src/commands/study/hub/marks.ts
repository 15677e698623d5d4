// How retrieval and the hub show on the page, and the doubts that go with them into every figure and label.

import * as Plot from "@observablehq/plot";
import { HUB_DISPUTED } from "../../../measure/hubs.js";
import type { RetrievalView } from "../../../measure/records.js";
import type { LegendEntry } from "../../../report/legend.js";
import type { Point } from "../../../report/marks.js";
import { HUB_SHADE, STYLES } from "../../../report/palette.js";
import type { StudyResults } from "../results.js";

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

export function hubShading({ hub }: Pick<StudyResults, "hub">): { mark: Plot.Markish; legend: LegendEntry[] } {
  const starts = hub.hub.filter((layer) => !hub.hub.includes(layer - 1));
  const ends = hub.hub.filter((layer) => !hub.hub.includes(layer + 1));
  const runs = starts.map((start, index) => ({ from: start - 0.5, to: ends[index] + 0.5 }));
  if (runs.length === 0) return { mark: null, legend: [] };
  return {
    mark: Plot.rectX(runs, { x1: "from", x2: "to", fill: STYLES.hub.colour, fillOpacity: 0.12, facet: null }),
    legend: [{ label: hub.hubFound ? "Hub" : "Higher cluster (no hub found)", fill: HUB_SHADE }],
  };
}

/** For every figure that rests on the split into hub and interface. */
export function hubNote({
  hub,
  hubs,
  parallel,
}: Pick<StudyResults, "hub" | "hubs"> & { parallel: { pairs: number } }): string | undefined {
  if (parallel.pairs === 0) return undefined;
  if (hub.hubFound) return hubs?.disputedBy.length ? HUB_DISPUTED : undefined;
  return hub.hub.length > 0 ? "No hub found: “hub” is only the higher cluster of layers." : "No hub found.";
}

/** For a label that rests on the split into hub and interface, wherever it may be read alone. */
export function splitLabel({ hub, hubs }: StudyResults, label: string): string {
  if (!hub.hubFound) return `${label} (no hub found)`;
  return hubs?.disputedBy.length ? `${label} (poolings disagree)` : label;
}

/** A line over the hub's layers, for a map. */
export function hubLine({ hub }: StudyResults): { over: Plot.Markish; legend: LegendEntry[] } {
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
