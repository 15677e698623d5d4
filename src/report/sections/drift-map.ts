import * as Plot from "@observablehq/plot";
import type { MatrixDrift } from "../../measure/records.js";
import type { StudyResults } from "../../study/results.js";
import type { Figure } from "../exhibits.js";
import { shorten, textWidth } from "../legend.js";
import { finalCheckpoint } from "../lookup.js";
import { colourRamp, hubNote, layerAxis } from "../marks.js";
import { SIGNIFICANT, show } from "../numbers.js";
import { STYLES } from "../palette.js";

const MEASURES = {
  meanAbs: { name: "absolute", label: "Mean |ΔW|", meaning: "the mean absolute change of its weights" },
  relative: { name: "relative", label: "‖ΔW‖ / ‖W‖", meaning: "the size of its change against its own size" },
};
const ROW_HEIGHT = 21;

function keyOf({ layer, component, matrix }: MatrixDrift): string {
  return `${layer} ${rowOf({ component, matrix })}`;
}

/** GPT-2 has a `c_proj` in both components, so a matrix's name alone won't do. */
function rowOf({ component, matrix }: Pick<MatrixDrift, "component" | "matrix">): string {
  return `${component === "ffn" ? "FFN" : "attn"} ${shorten(matrix, 20)}`;
}

export function driftMap(results: StudyResults, measure: keyof typeof MEASURES): Figure {
  const { name, label, meaning } = MEASURES[measure];
  const { step: finalStep, drift } = finalCheckpoint(results);
  const cells = drift.matrices;
  const rows = [...new Set(cells.toSorted((a, b) => a.component.localeCompare(b.component)).map(rowOf))];
  const highest = results.checkpoints
    .flatMap((checkpoint) => checkpoint.drift.matrices)
    .reduce((most, matrix) => Math.max(most, matrix[measure]), 0);
  const colourAt = colourRamp("viridis", [0, 1]);
  const fillOf = (value: number): string => colourAt(highest > 0 ? value / highest : 0);

  const frames = results.checkpoints.map((checkpoint) => {
    const valueByKey = new Map(checkpoint.drift.matrices.map((matrix) => [keyOf(matrix), matrix[measure]]));
    const values = cells.map((cell) => valueByKey.get(keyOf(cell)));
    return {
      label: `Step ${checkpoint.step}`,
      fills: values.map((value) => (value === undefined ? "none" : fillOf(value))),
      values: values.map((value) => (value === undefined ? "not measured" : show(value, SIGNIFICANT))),
    };
  });
  const hubKey = { label: results.hub.hubFound ? "Hub" : "Higher cluster", colour: STYLES.hub.colour };
  const marginLeft = Math.ceil(Math.max(0, ...rows.map(textWidth))) + 12;

  return {
    kind: "figure",
    name: `drift-map-${name}`,
    title: `Drift by layer and matrix, ${name}`,
    caption:
      `Each cell is one weight matrix, and its colour is ${meaning}: brighter moved more. All steps share one ` +
      `scale. The saved figure shows step ${finalStep}.`,
    wide: true,
    frames: frames.length > 1 ? frames : undefined,
    chart: (width) => ({
      plot: {
        height: 52 + rows.length * ROW_HEIGHT,
        marginTop: 12,
        marginLeft,
        x: { ...layerAxis(results.layerCount, width - marginLeft / 2), line: false },
        y: { type: "band", domain: rows, label: null, tickSize: 0, padding: 0.06 },
        color: { type: "identity" },
        marks: [
          Plot.barX(cells, {
            x1: ({ layer }: MatrixDrift) => layer - 0.5,
            x2: ({ layer }: MatrixDrift) => layer + 0.5,
            y: rowOf,
            fill: (cell: MatrixDrift) => fillOf(cell[measure]),
            title: (cell: MatrixDrift) => `Layer ${keyOf(cell)}: ${show(cell[measure], SIGNIFICANT)}`,
            insetRight: width / results.layerCount > 8 ? 1 : -0.3,
            shapeRendering: "crispEdges",
          }),
          Plot.ruleY(results.hub.hub, {
            x1: (layer: number) => layer - 0.5,
            x2: (layer: number) => layer + 0.5,
            y: null,
            dy: -5 - (rows.length * ROW_HEIGHT) / 2,
            stroke: hubKey.colour,
            strokeWidth: 3,
          }),
        ],
      },
      legend: [
        { label, from: "0", to: show(highest, SIGNIFICANT), colourAt },
        ...(results.hub.hub.length > 0 ? [hubKey] : []),
      ],
      note: hubNote(results),
    }),
  };
}
