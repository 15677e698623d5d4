// Retrieval's curves, and how firm the split into hub and interface is.

import * as Plot from "@observablehq/plot";
import { languageName } from "../../../data/languages.js";
import { HUB_RULES, placeOf } from "../../../measure/hubs.js";
import type { RetrievalView } from "../../../measure/records.js";
import type { RetrievalCurves } from "../../../measure/retrieval.js";
import {
  baselineMark,
  colourRamp,
  hubChart,
  layerAxis,
  panelGrid,
  pointsOf,
  SIDE_MARGINS,
  seriesMarks,
  VIEW_LABELS,
  valueAxis,
} from "../../../report/charts.js";
import { counted, INDEX, PERCENT, quantity } from "../../../report/numbers.js";
import {
  type Chart,
  caution,
  type Figure,
  type LegendEntry,
  paragraph,
  type Section,
  type SectionItem,
  type Table,
  tableOf,
} from "../../../report/sections.js";
import { GREY, INK, STYLES } from "../../../report/styles.js";
import { formatRanges, listText, range } from "../../../support/lists.js";
import type { TargetResults } from "../results.js";

const MOST_LISTED_STEPS = 5;

type CurveOf = (curves: RetrievalCurves) => number[] | undefined;

export function targetSections(results: TargetResults): Section[] {
  const { hub, parallel } = results;
  if (parallel.pairs === 0) return [];
  const { final } = results;
  const views = (Object.keys(VIEW_LABELS) as RetrievalView[]).filter((view) => final.retrieval.views[view]);
  const content: SectionItem[] = [
    paragraph(
      `Retrieval asks, at each layer, how often the nearest sentence in the other language is the translation ` +
        `(${listText(parallel.names.map(languageName))}, ${counted(parallel.pairs, "pair")}). The final checkpoint’s layers are split ` +
        "into a higher cluster, the semantic hub, and a lower one, the interface." +
        (results.splitHalf
          ? " The split was made on half of the sentences, and swaps are judged on the rest; the curves here use them all."
          : ""),
    ),
    hub.hubFound
      ? paragraph(`Hub layers: ${formatRanges(hub.hub)}. Interface layers: ${formatRanges(hub.interface)}.`)
      : caution(`No hub found: ${hub.reason}.`),
    ...hubsTable(results),
    {
      kind: "figure",
      name: "retrieval-by-layer",
      title: results.checkpoints.length > 1 ? "Retrieval by layer and step" : "Retrieval by layer",
      caption:
        "One line for each checkpoint, in a stronger colour as training goes on. Where the lines rise above the base model’s, " +
        "training brought the two languages closer.",
      wide: true,
      chart: (width) => curvesChart(results, ({ accuracy }) => accuracy, "Retrieval accuracy (%)", width),
    },
    ...(views.includes("centred") ? [centredFigure(results)] : []),
    ...(views.length > 0 ? [viewsFigure(results, views)] : []),
    ...layerTable(results, views),
  ];
  return [{ id: "retrieval", title: "Retrieval", content }];
}

function hubsTable({ hubs }: TargetResults): Table[] {
  if (!hubs) return [];
  const about = {
    name: "hub-by-pooling",
    title: "The hub under each way of pooling",
    caption:
      "Real models put a huge vector, an attention sink, on the first token. It is alike in every sentence, and can " +
      "drown the paper’s mean over all tokens. Centring takes away each language’s mean vector.",
  };
  return tableOf(about, [...HUB_RULES], {
    Pooling: (rule) => VIEW_LABELS[rule],
    Hub: (rule) => placeOf(hubs.rules[rule]),
    "Lead (points)": (rule) => (hubs.rules[rule].hubFound ? quantity(hubs.rules[rule].gap, PERCENT) : null),
    "Against the study’s hub": (rule) => (hubs.disputedBy.includes(rule) ? "disagrees" : "agrees"),
  });
}

function curvesChart(results: TargetResults, curveOf: CurveOf, axisLabel: string, width: number): Chart {
  const earlier = results.checkpoints.slice(0, -1);
  const { final } = results;
  const colourAt = colourRamp("purples", [0.35, 0.9]);
  const [first, last] = [earlier[0]?.step, earlier.at(-1)?.step ?? 0];
  const between = earlier.map(({ step, retrieval }) => ({
    style: { label: `Step ${step}`, colour: colourAt(last > first ? (step - first) / (last - first) : 0.5) },
    points: pointsOf(curveOf(retrieval)),
  }));
  const series = [
    ...between,
    { style: STYLES.base, points: pointsOf(curveOf(results.base.retrieval)) },
    { style: { ...STYLES.cpt, label: `Step ${final.step} (final)` }, points: pointsOf(curveOf(final.retrieval)) },
  ];
  const steps: LegendEntry[] =
    earlier.length > MOST_LISTED_STEPS
      ? [{ label: "Step", from: `${first}`, to: `${last}`, colourAt }]
      : between.map(({ style }) => style);
  const chance = results.outcomes.find(({ id }) => id === "retrieval")?.chance;
  const marks = [chance ? baselineMark(100 * chance, STYLES.chance) : null, series.map((each) => seriesMarks(each))];
  const legend = [STYLES.base, ...steps, series[series.length - 1].style, ...(chance ? [STYLES.chance] : [])];
  const y = valueAxis(axisLabel, { zero: true });
  return hubChart(results, width, { height: width > 600 ? 340 : 270, y, marks }, legend);
}

function centredFigure(results: TargetResults): Figure {
  return {
    kind: "figure",
    name: "retrieval-centred",
    title: "Centred retrieval",
    caption:
      "The same, after each language’s mean vector is taken away. A dip that goes away here came from an offset " +
      "between the languages, not from lost meaning.",
    chart: (width) => curvesChart(results, ({ views }) => views.centred, "Centred retrieval accuracy (%)", width),
  };
}

function viewsFigure(results: TargetResults, views: RetrievalView[]): Figure {
  const final = results.final.retrieval;
  const own = { label: "Checkpoint, as the study scores it", colour: "#b4b9bf" };
  const chart = (width: number): Chart => {
    const columns = width > 600 ? 3 : 2;
    const grid = panelGrid(
      views.map((view) => VIEW_LABELS[view]),
      columns,
    );
    const lines = (curveOf: (view: RetrievalView) => number[] | undefined, options: Plot.LineOptions): Plot.Markish => {
      const points = views.flatMap((view, panel) =>
        pointsOf(curveOf(view)).map((point) => ({ ...point, ...grid.at(panel) })),
      );
      return Plot.line(points, { x: "x", y: "y", fx: "fx", fy: "fy", strokeLinecap: "butt", ...options });
    };
    const plot = {
      height: 84 + grid.rows * 145,
      marginTop: 44,
      fx: { axis: null, padding: 0.08 },
      fy: { axis: null, paddingInner: 0.22 },
      x: layerAxis(results.layerCount, SIDE_MARGINS + (width - SIDE_MARGINS) / columns),
      y: valueAxis("Accuracy (%)", { zero: true, ticks: 3 }),
      marks: [
        lines(() => final.accuracy, { stroke: own.colour, strokeWidth: 3 }),
        lines((view) => results.base.retrieval.views[view], { stroke: GREY, strokeDasharray: STYLES.base.dashes }),
        lines((view) => final.views[view], { stroke: INK }),
        grid.titles,
      ],
    };
    return hubChart(results, width, plot, [{ label: "Checkpoint", colour: INK }, STYLES.base, own]);
  };
  return {
    kind: "figure",
    name: "retrieval-views",
    title: "Other ways to score retrieval",
    caption:
      "The final checkpoint and the base model, with one thing changed in each panel: the similarity, the direction " +
      "or the pooling. MEXA counts a pair only if it wins both ways. A hub that shows in one panel alone is fragile. " +
      "The mean over all tokens and the position-weighted one keep attention sinks, which can drown the middle layers.",
    wide: true,
    chart,
  };
}

function layerTable(results: TargetResults, views: RetrievalView[]): Table[] {
  const { retrieval } = results.final;
  const { hub, hubFound, frequency } = results.hub;
  const [higher, lower] = hubFound ? ["hub", "interface"] : ["higher (no hub found)", "lower (no hub found)"];
  const about = {
    name: "retrieval-by-layer",
    title: "Retrieval by layer, and how firmly each layer belongs to the hub",
    caption:
      "“In hub” is how often the layer falls in the hub when the split is made again on resampled sentences: 0 or " +
      "100 is settled. Accuracies are in percent, and the other ways of scoring are those of the final checkpoint.",
    folded: true,
  };
  return tableOf(about, range(results.layerCount), {
    Layer: (layer) => quantity(layer, INDEX),
    Role: (layer) => (hub.includes(layer) ? higher : lower),
    "In hub (%)": (layer) => quantity(frequency[layer], PERCENT),
    "Base model": (layer) => quantity(results.base.retrieval.accuracy[layer], PERCENT),
    "Final checkpoint": (layer) => quantity(retrieval.accuracy[layer], PERCENT),
    ...Object.fromEntries(
      views.map((view) => [VIEW_LABELS[view], (layer: number) => quantity(retrieval.views[view]?.[layer], PERCENT)]),
    ),
  });
}
