import { groupBy, mean, sum } from "../support/lists.js";
import { meanOrNull } from "./descriptive.js";

/**
 * How a layer's matrices become one figure: their mean absolute drift `weighted` by parameters, its unweighted `mean`
 * or its `maximum`; or ‖ΔW‖ / ‖W‖ of all of them together, which is `relative`.
 */
export const DRIFT_WAYS = ["weighted", "mean", "maximum", "relative"] as const;
export type DriftWay = (typeof DRIFT_WAYS)[number];

interface DriftRow {
  layer: number;
  parameters: number;
  meanAbs: number;
  relative: number;
  baseNorm: number;
}

/** The mean over layers of each layer's figure. Null for no matrices. */
export function groupDrift(matrices: readonly DriftRow[], way: DriftWay): number | null {
  return meanOrNull([...groupBy(matrices, (row) => row.layer).values()].map((rows) => layerDrift(rows, way)));
}

export function layerDrift(rows: readonly DriftRow[], way: DriftWay): number {
  switch (way) {
    case "weighted":
      return sum(rows.map((row) => row.meanAbs * row.parameters)) / sum(rows.map((row) => row.parameters));
    case "mean":
      return mean(rows.map((row) => row.meanAbs));
    case "maximum":
      return Math.max(...rows.map((row) => row.meanAbs));
    case "relative": {
      const baseNorm = Math.hypot(...rows.map((row) => row.baseNorm));
      return baseNorm === 0 ? 0 : Math.hypot(...rows.map((row) => row.relative * row.baseNorm)) / baseNorm;
    }
  }
}

/** Whether the first of each pair leads in some and trails in others, by more than rounding. */
export function orderVaries(pairs: readonly [number | null, number | null][]): boolean {
  const ratios = pairs.map(([first, second]) => (first ?? Number.NaN) / (second ?? Number.NaN));
  return ratios.some((ratio) => ratio > 1 + 1e-9) && ratios.some((ratio) => ratio < 1 - 1e-9);
}
