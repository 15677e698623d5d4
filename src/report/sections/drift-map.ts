import type { MatrixDrift } from "../../measure/records.js";
import type { StudyResults } from "../../study/results.js";
import type { Figure } from "../exhibits.js";
import { hubLine, layerMap, matrixRow } from "../layer-map.js";
import { finalCheckpoint } from "../lookup.js";
import { colourRamp, hubNote } from "../marks.js";
import { SIGNIFICANT, show } from "../numbers.js";

const MEASURES = {
  meanAbs: { name: "absolute", label: "Mean |ΔW|", meaning: "the mean absolute change of its weights" },
  relative: { name: "relative", label: "‖ΔW‖ / ‖W‖", meaning: "the size of its change against its own size" },
};

function keyOf(cell: MatrixDrift): string {
  return `${cell.layer} ${matrixRow(cell)}`;
}

export function driftMap(results: StudyResults, measure: keyof typeof MEASURES): Figure {
  const { name, label, meaning } = MEASURES[measure];
  const { step: finalStep, drift } = finalCheckpoint(results);
  const cells = drift.matrices;
  const rows = [...new Set(cells.toSorted((a, b) => a.component.localeCompare(b.component)).map(matrixRow))];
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
  const { over, legend } = hubLine(results, rows.length);
  const drawn = cells.map((cell) => ({
    layer: cell.layer,
    row: matrixRow(cell),
    fill: fillOf(cell[measure]),
    value: show(cell[measure], SIGNIFICANT),
  }));

  return {
    kind: "figure",
    name: `drift-map-${name}`,
    title: `Drift by layer and matrix, ${name}`,
    caption:
      `Each cell is one weight matrix, and its colour is ${meaning}: brighter moved more. All steps share one ` +
      `scale. The saved figure shows step ${finalStep}.`,
    wide: true,
    frames: frames.length > 1 ? frames : undefined,
    chart: (width) =>
      layerMap({ cells: drawn, rows, layerCount: results.layerCount }, width, {
        legend: [{ label, from: "0", to: show(highest, SIGNIFICANT), colourAt }, ...legend],
        note: hubNote(results),
        over,
      }),
  };
}
