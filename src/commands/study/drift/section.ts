// Drift by layer, matrix and step, and its correlations with the scores.

import type { MatrixDrift } from "../../../measure/records.js";
import {
  colourRamp,
  hubChart,
  hubLine,
  hubNote,
  layerMap,
  type Series,
  seriesMarks,
  splitLabel,
  stepChart,
  valueAxis,
} from "../../../report/charts.js";
import { COUNT, DECIMAL, INDEX, quantity, SIGNIFICANT, show } from "../../../report/numbers.js";
import {
  caution,
  type Figure,
  paragraph,
  type Section,
  type SectionItem,
  type SeriesStyle,
  type Table,
  tableOf,
} from "../../../report/sections.js";
import { matrixRow, STYLES } from "../../../report/styles.js";
import { type DriftWay, layerDrift } from "../../../stats/drift-groups.js";
import { groupBy } from "../../../support/lists.js";
import type { Results } from "../results.js";
import type { DriftGroup } from "./analysis.js";

const WAYS: Record<DriftWay, string> = {
  weighted: "Weighted by parameters",
  mean: "Mean of matrices",
  maximum: "Largest matrix",
  relative: "Relative, ‖ΔW‖ / ‖W‖",
};

const GROUPS: Record<DriftGroup, string> = {
  attention: "Attention",
  ffn: "FFN",
  interface: "Interface",
  hub: "Hub",
  interfaceAttention: "Interface attention",
};

const CORRELATED = new Map([
  ["interface_drift", "Interface drift"],
  ["attention_drift", "Interface attention drift"],
  ["lsn_drift", "Drift of the neurons’ gates"],
  ["lsn_activation", "Change in the neurons’ activation"],
]);

const DRIFT_AXIS = valueAxis("Mean absolute change of a weight", { zero: true });

export function sections(results: Results): Section[] {
  const { drift } = results.final;
  const cautions = [
    drift.orderDependsOnWay && "Whether attention or FFN moved more depends on how drift is averaged: see the table.",
    drift.roundingDrift !== null &&
      `The checkpoint is stored in a coarser type than the base. Rounding alone gives a drift of ${show(drift.roundingDrift, SIGNIFICANT)}.`,
  ];
  const content = [
    paragraph(
      "Drift is how far the weights moved from the base model. It shows where training acted, not whether that mattered.",
    ),
    ...cautions.filter((text) => text !== false).map(caution),
    profileFigure(results),
    ...groupFigure(results, ["attention", "ffn"], "Counterpart of the paper’s Figure 5."),
    ...groupFigure(results, ["interface", "hub"], "The paper sets these two against accuracy in its Table 3."),
    ...waysTable(results),
    driftMap(results, "meanAbs"),
    driftMap(results, "relative"),
    ...stepTable(results),
    ...correlationContent(results),
  ];
  return [{ id: "drift", title: "Drift", content }];
}

function profileFigure(results: Results): Figure {
  const { step, drift } = results.final;
  const series = (["attention", "ffn"] as const).map((component) => {
    const own = drift.matrices.filter((matrix) => matrix.component === component);
    const points = [...groupBy(own, ({ layer }) => layer)].map(([x, matrices]) => ({
      x,
      y: layerDrift(matrices, "weighted"),
    }));
    return { style: { ...STYLES[component], label: GROUPS[component] }, points };
  });
  const legend = series.map(({ style }) => style);
  return {
    kind: "figure",
    name: "drift-by-layer",
    title: `Drift by layer, at step ${step}`,
    caption: "Each layer’s matrices are weighted by their parameters.",
    wide: true,
    chart(width) {
      const plot = { height: 220, marginLeft: 62, y: DRIFT_AXIS, marks: series.map((each) => seriesMarks(each)) };
      return hubChart(results, width, plot, legend);
    },
  };
}

function groupFigure(results: Results, groups: (DriftGroup & keyof typeof STYLES)[], remark: string): Figure[] {
  const series = groups.map((group): Series => {
    const style: SeriesStyle = { ...STYLES[group], label: GROUPS[group] };
    const points = results.checkpoints.flatMap(({ step, drift }) => {
      const y = drift.groups[group].weighted;
      return y === null ? [] : [{ x: step, y }];
    });
    return { style, points };
  });
  if (series.some(({ points }) => points.length === 0)) return [];
  const figure: Figure = {
    kind: "figure",
    name: `drift-${groups.join("-")}`,
    title: `Drift${results.checkpoints.length > 1 ? " by step" : ""}: ${groups.map((group) => GROUPS[group]).join(" and ")}`,
    caption: `Weighted by parameters within a layer, then averaged over layers. ${remark}`,
    chart: () => ({
      ...stepChart(series, DRIFT_AXIS),
      note: groups.includes("hub") ? hubNote(results) : undefined,
    }),
  };
  return [figure];
}

function waysTable(results: Results): Table[] {
  const { step, drift } = results.final;
  const about = {
    name: "drift-ways",
    title: `Four ways to average drift, at step ${step}`,
    caption:
      "Each way combines a layer’s matrices, then takes the mean over layers. A ratio above 1 means that attention " +
      "moved more. Taking the largest matrix favours the component that has more of them.",
  };
  return tableOf(about, Object.keys(WAYS) as DriftWay[], {
    Way: (way) => WAYS[way],
    "Attention / FFN": (way) => {
      const [attention, ffn] = [drift.groups.attention[way], drift.groups.ffn[way]];
      return attention !== null && ffn ? quantity(attention / ffn, DECIMAL) : null;
    },
    ...Object.fromEntries(
      (Object.keys(GROUPS) as DriftGroup[]).map((group) => [
        group === "hub" ? splitLabel(results, GROUPS.hub) : GROUPS[group],
        (way: DriftWay) => quantity(drift.groups[group][way], SIGNIFICANT),
      ]),
    ),
  });
}

function stepTable(results: Results): Table[] {
  const about = {
    name: "drift-by-step",
    title: "Drift by step, with the embeddings",
    caption:
      "Mean absolute change. Embedding rows are paired by token; new rows have no partner and are not counted in.",
    folded: true,
  };
  return tableOf(about, results.checkpoints, {
    Step: ({ step }) => quantity(step, INDEX),
    Attention: ({ drift }) => quantity(drift.groups.attention.weighted, SIGNIFICANT),
    FFN: ({ drift }) => quantity(drift.groups.ffn.weighted, SIGNIFICANT),
    Interface: ({ drift }) => quantity(drift.groups.interface.weighted, SIGNIFICANT),
    [splitLabel(results, "Hub")]: ({ drift }) => quantity(drift.groups.hub.weighted, SIGNIFICANT),
    Embeddings: ({ drift }) => quantity(drift.embeddings.meanAbs, SIGNIFICANT),
    "Paired rows": ({ drift }) => quantity(drift.embeddings.pairedRows, COUNT),
    "New rows": ({ drift }) => quantity(drift.embeddings.newRows, COUNT),
  });
}

function correlationContent(results: Results): SectionItem[] {
  const { correlations, outcomes, checkpoints } = results;
  if (correlations.every(({ r }) => r === null)) {
    const reason = checkpoints.length < 3 ? "at least three checkpoints" : "series that vary between checkpoints";
    return [paragraph(`There are no correlations over checkpoints: they need ${reason}.`)];
  }
  const labelOf = (id: string): string =>
    outcomes.find((outcome) => outcome.id === id)?.label ?? CORRELATED.get(id) ?? id;
  const about = {
    name: "correlations",
    title: "Correlations over checkpoints (descriptive)",
    caption:
      "Pearson’s r, as in the paper’s Tables 3 and 5. Any two rising series correlate, so these are descriptive and " +
      "test nothing. Be wary of an r no larger than that of y with log step, or one that fades in the differences " +
      "from one checkpoint to the next (which needs four checkpoints).",
    folded: true,
  };
  return tableOf(about, correlations, {
    x: ({ x }) => (x === "hub_drift" ? splitLabel(results, "Hub drift") : (CORRELATED.get(x) ?? x)),
    y: ({ y }) => labelOf(y),
    n: ({ n }) => quantity(n, COUNT),
    r: ({ r }) => quantity(r, DECIMAL),
    "r of y with log step": ({ rLogStep }) => quantity(rLogStep, DECIMAL),
    "r of differences": ({ rDifferences }) => quantity(rDifferences, DECIMAL),
    "Paper’s table": ({ table }) => quantity(table, INDEX),
  });
}

const MEASURES = {
  meanAbs: { name: "absolute", label: "Mean |ΔW|", meaning: "the mean absolute change of its weights" },
  relative: { name: "relative", label: "‖ΔW‖ / ‖W‖", meaning: "the size of its change against its own size" },
};

function keyOf(cell: MatrixDrift): string {
  return `${cell.layer} ${matrixRow(cell)}`;
}

function driftMap(results: Results, measure: keyof typeof MEASURES): Figure {
  const { name, label, meaning } = MEASURES[measure];
  const { step: finalStep, drift } = results.final;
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
  const { over, legend } = hubLine(results);
  const { fills, values } = frames[frames.length - 1];
  const drawn = cells.map((cell, at) => ({
    layer: cell.layer,
    row: matrixRow(cell),
    fill: fills[at],
    value: values[at],
  }));

  return {
    kind: "figure",
    name: `drift-map-${name}`,
    title: `Drift by layer and matrix, ${name}`,
    caption:
      `Each cell is one weight matrix, and its colour is ${meaning}. All steps have one ` +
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
