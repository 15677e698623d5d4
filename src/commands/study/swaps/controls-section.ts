// The controls that ask whether it matters where a swap is made: the grid, the windows and the boundary.

import * as Plot from "@observablehq/plot";
import {
  baselineMark,
  hubChart,
  layerAxis,
  outcomeAxisLabel,
  pointAt,
  seriesMarks,
  splitLabel,
  valueAxis,
} from "../../../report/charts.js";
import { COUNT, DECIMAL, quantity, unitsOf } from "../../../report/numbers.js";
import {
  type Columns,
  type Figure,
  notMeasured,
  paragraph,
  type Section,
  type SectionItem,
  type Table,
  tableOf,
} from "../../../report/sections.js";
import { GREY, STYLES } from "../../../report/styles.js";
import type { Outcome } from "../../../scoring/kind.js";
import { outcomesInOrder } from "../gains/changes.js";
import { finalCheckpoint, type StudyResults } from "../results.js";
import { findSwap, scoreIn, statusIn } from "./labels.js";

const GRID = [
  { component: "Attention", inInterface: "attention", inHub: "attention-hub" },
  { component: "FFN", inInterface: "ffn-interface", inHub: "ffn-hub" },
] as const;

const SWEEPS = {
  window: {
    title: "Windows of the hub’s size",
    axis: "First layer of the window",
    style: { label: "Window swapped", colour: "#5b3f94", symbol: "circle" },
    caption:
      "Each point swaps a run of as many layers as the hub has. If others do as well as the hub’s line, " +
      "depth explains the hub swap.",
  },
  boundary: {
    title: "Boundary sweep",
    axis: "First layer swapped",
    style: { label: "From this layer to the last", colour: "#8c6d1f", symbol: "circle" },
    caption:
      "Each point swaps every layer from that one to the last. Where the curve reaches zero, the later layers " +
      "no longer need what training did.",
  },
} as const;

export function controlsSection(results: StudyResults): Section {
  const measured: SectionItem[] = [
    ...gridTable(results),
    ...rankTable(results),
    ...outcomesInOrder(results).flatMap((outcome) => [
      ...sweepFigure(results, outcome, "window"),
      ...sweepFigure(results, outcome, "boundary"),
    ]),
  ];
  const content: SectionItem[] = [];
  if (measured.length > 0) {
    const lead =
      "The hub tends to be a late block of layers, and the paper swaps attention and FFN in different layers. " +
      "These swaps, at the final checkpoint, compare like with like.";
    content.push(paragraph(lead), ...measured);
  } else if (results.controls === "basic") {
    const what = "The grid of attention and FFN, the windows of the hub’s size and the boundary sweep were not run.";
    content.push(notMeasured(what, "--controls full"));
  }
  return { id: "controls", title: "Controls", content };
}

function gridTable(results: StudyResults): Table[] {
  const final = finalCheckpoint(results);
  if (!findSwap(final, "ffn-interface") && !findSwap(final, "ffn-hub")) return [];
  const rows = outcomesInOrder(results).flatMap((outcome) => GRID.map((cells) => ({ outcome, ...cells })));
  type Row = (typeof rows)[number];
  const side = (label: string, key: "inInterface" | "inHub"): Columns<Row> => ({
    [splitLabel(results, `${label}: change`)]: (row) =>
      quantity(scoreIn(findSwap(final, row[key]), row.outcome.id)?.change, unitsOf(row.outcome).change),
    [`${label}: status`]: (row) => statusIn(results, row.outcome, scoreIn(findSwap(final, row[key]), row.outcome.id)),
    [`${label}: parameters`]: (row) => quantity(findSwap(final, row[key])?.parameters, COUNT),
  });
  const about = {
    name: "component-grid",
    title: "Attention and FFN, in the interface and in the hub",
    caption:
      "Change from the checkpoint, in each measure’s own unit (points, for an accuracy). Compare attention with FFN down a " +
      "column, where the layers are the same, and mind how many parameters each one swaps.",
  };
  return tableOf(about, rows, {
    Outcome: ({ outcome }) => outcome.label,
    Component: ({ component }) => component,
    ...side("Interface", "inInterface"),
    ...side("Hub", "inHub"),
  });
}

function rankTable(results: StudyResults): Table[] {
  const rows = Object.entries(results.hubRank ?? {}).map(([id, rank]) => ({ id, ...rank }));
  const about = {
    name: "window-ranks",
    title: "The hub’s rank among windows of its size",
    caption:
      "Rank 1 is the least harmful to swap. A p-value is given only where there are enough windows to reach 0.05.",
  };
  return tableOf(about, rows, {
    Outcome: ({ id }) => results.outcomes.find((outcome) => outcome.id === id)?.label ?? id,
    [splitLabel(results, "Rank")]: ({ rank }) => quantity(rank, COUNT),
    "Out of": ({ of }) => quantity(of, COUNT),
    p: ({ p }) => quantity(p, DECIMAL),
  });
}

function sweepFigure(results: StudyResults, outcome: Outcome, variant: keyof typeof SWEEPS): Figure[] {
  const final = finalCheckpoint(results);
  const { title, axis, style, caption } = SWEEPS[variant];
  const { change: unit, changeLabel, harm } = unitsOf(outcome);
  const points = final.swaps
    .flatMap((swap) => {
      const score = swap.variant === variant && scoreIn(swap, outcome.id);
      return score ? [pointAt(swap.draws[0].layers[0], score.change, unit)] : [];
    })
    .sort((first, second) => first.x - second.x);
  if (points.length === 0) return [];
  const hubChange = variant === "window" ? scoreIn(findSwap(final, "hub"), outcome.id)?.change : undefined;
  const hubLine = { label: STYLES.hub.label, colour: STYLES.hub.colour, dashes: "4 2" };
  const figure: Figure = {
    kind: "figure",
    name: `${variant}-sweep-${outcome.id}`,
    title: `${title}: ${outcome.label}`,
    caption: `${caption} With 95% intervals; ${harm}.`,
    chart(width) {
      const marks = [
        Plot.ruleY([0], { stroke: GREY }),
        hubChange && baselineMark(hubChange.value * unit.scale, hubLine),
        seriesMarks({ style, points }),
      ];
      const [x, y] = [layerAxis(results.layerCount, width, axis), valueAxis(outcomeAxisLabel(outcome, changeLabel))];
      return hubChart(results, width, { height: 240, x, y, marks }, hubChange ? [style, hubLine] : [style]);
    },
  };
  return [figure];
}
