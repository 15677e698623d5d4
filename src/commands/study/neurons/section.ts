// Where each language's neurons lie, what excites them, and the results of their tests.

import * as Plot from "@observablehq/plot";
import { languageName } from "../../../data/languages.js";
import { hubChart, panelGrid, type Series, stepChart, valueAxis } from "../../../report/charts.js";
import { COUNT, DECIMAL, INDEX, quantity, SIGNED, SIGNIFICANT, show, visibleToken } from "../../../report/numbers.js";
import {
  type Chart,
  type Figure,
  notMeasured,
  paragraph,
  type Section,
  type SectionItem,
  type SeriesStyle,
  type Table,
  tableOf,
} from "../../../report/sections.js";
import { GREY, INK, STYLES, shorten } from "../../../report/styles.js";
import type { CheckpointResult, TargetResults } from "../results.js";
import type { NeuronResults } from "./analysis.js";

const ROUTING_PARTS = {
  total: "Whole change, base to checkpoint",
  fromInput: "Part from the neurons’ input",
  fromGate: "Part from their own gate weights",
  fromAttention: "Lost when the base’s attention makes the input",
  fromFfn: "Lost when the base’s FFN makes the input",
};

export function targetSections(results: TargetResults): Section[] {
  const { neurons, targetLanguage } = results;
  const found = Object.entries(neurons.neurons).filter(([, list]) => list.length > 0);
  if (results.languages.length < 2 || results.experts) return [];
  const hasTarget = found.some(([language]) => language === targetLanguage);
  const content: SectionItem[] = [
    paragraph(
      "Language-specific neurons are the FFN units whose firing depends most on the language (LAPE), found at the " +
        "final checkpoint. The method returns some whatever the text, so check that they are stable and that they matter.",
    ),
  ];
  if (!hasTarget) {
    const advice = "More text, or text in more languages, may find some: add it with --text LANG=FILE.";
    content.push(paragraph(`No neuron is specific to ${languageName(targetLanguage)}, so none was tracked. ${advice}`));
  }
  if (found.length > 0) content.push(layerFigure(results), ...activationFigure(results), ...languageTable(neurons));
  content.push(
    ...tokenTable(results),
    ...silencingTable(results),
    ...routingTable(neurons),
    ...activationTable(results),
  );
  if (hasTarget && results.controls === "basic") {
    content.push(notMeasured("The neurons were not silenced, and their routing was not tested.", "--controls full"));
  }
  return [{ id: "neurons", title: "Neurons", content }];
}

function layerFigure(results: TargetResults): Figure {
  const isTarget = (language: string): boolean => language === results.targetLanguage;
  const languages = Object.entries(results.neurons.countsByLayer).sort(([a], [b]) => +isTarget(b) - +isTarget(a));
  const chart = (width: number): Chart => {
    const grid = panelGrid(
      languages.map(([language]) => `${shorten(languageName(language), 32)}${isTarget(language) ? " (target)" : ""}`),
      1,
    );
    const bars = languages.flatMap(([, counts], panel) =>
      counts.map((count, layer) => ({ from: layer - 0.36, to: layer + 0.36, count, ...grid.at(panel) })),
    );
    return hubChart(results, width, {
      height: Math.max(270, 84 + grid.rows * 80),
      marginTop: 44,
      fx: { axis: null, padding: 0 },
      fy: { axis: null, paddingInner: 0.28 },
      y: valueAxis("Neurons", {
        ticks: 2,
        insetBottom: 0,
        tickFormat: (count: number) => (Number.isInteger(count) ? `${count}` : ""),
      }),
      marks: [
        Plot.rect(bars, { x1: "from", x2: "to", y1: 0, y2: "count", fx: "fx", fy: "fy", fill: STYLES.ffn.colour }),
        grid.titles,
      ],
    });
  };
  return {
    kind: "figure",
    name: "neurons-by-layer",
    title: "Language-specific neurons by layer",
    caption: "One panel for each language, on one scale. A neuron may belong to more than one language.",
    chart,
  };
}

type Tracked = NonNullable<CheckpointResult["neurons"]> & { step: number };

function trackedSteps({ checkpoints }: TargetResults): Tracked[] {
  return checkpoints.flatMap(({ step, neurons }) => (neurons ? [{ step, ...neurons }] : []));
}

function activationFigure(results: TargetResults): Figure[] {
  const tracked = trackedSteps(results);
  if (tracked.length === 0) return [];
  const seriesOf = (style: SeriesStyle, key: keyof Tracked): Series => ({
    style,
    points: tracked.map((each) => ({ x: each.step, y: each[key] })),
  });
  const series = [
    seriesOf({ label: "The language’s neurons", colour: INK, symbol: "circle" }, "activationChange"),
    seriesOf({ ...STYLES.random, label: "Random neurons" }, "controlChange"),
  ];
  const figure: Figure = {
    kind: "figure",
    name: "neuron-activation",
    title: `The neurons’ activation${tracked.length > 1 ? " by step" : ""}`,
    caption:
      "The change from the base model, on the target language’s text. The distance from the random neurons, drawn " +
      "from the same layers, is what is particular to the language’s own.",
    chart: () => stepChart(series, valueAxis("Change in mean activation"), [Plot.ruleY([0], { stroke: GREY })]),
  };
  return [figure];
}

function activationTable(results: TargetResults): Table[] {
  const about = {
    name: "neuron-activation",
    title: "Activation and gate drift by step",
    caption:
      "Changes in mean activation from the base model. Gate drift is the mean absolute change of the neurons’ gate rows.",
    folded: true,
  };
  return tableOf(about, trackedSteps(results), {
    Step: ({ step }) => quantity(step, INDEX),
    "Language’s neurons": ({ activationChange }) => quantity(activationChange, SIGNIFICANT),
    "Random neurons": ({ controlChange }) => quantity(controlChange, SIGNIFICANT),
    "Absolute difference": ({ controlledChange }) => quantity(controlledChange, SIGNIFICANT),
    "Gate drift": ({ gateDrift }) => quantity(gateDrift, SIGNIFICANT),
  });
}

function languageTable({ neurons, tokens, halvesOverlap }: NeuronResults): Table[] {
  const overlaps = new Map(Object.entries(halvesOverlap));
  const about = {
    name: "neuron-stability",
    title: "How many neurons, and how stable",
    caption:
      "Neurons are found again on each half of the text. An overlap (Jaccard) of 1 means the same neurons both " +
      "times; near 0, they are mostly noise. It needs at least two windows of text.",
  };
  return tableOf(about, Object.keys(neurons), {
    Language: languageName,
    Neurons: (language) => quantity(neurons[language].length, COUNT),
    "Tokens read": (language) => quantity(tokens[language], COUNT),
    "Overlap of halves": (language) => quantity(overlaps.get(language), DECIMAL),
  });
}

function tokenTable({ neurons, targetLanguage }: TargetResults): Table[] {
  const about = {
    name: "neuron-tokens",
    title: `Tokens that excite the neurons of ${languageName(targetLanguage)}`,
    caption: "The most specific neurons come first. Each token has its mean activation in parentheses; ␣ is a space.",
    folded: true,
  };
  return tableOf(about, neurons.topTokens, {
    Layer: ({ neuron }) => quantity(neuron[0], INDEX),
    Unit: ({ neuron }) => quantity(neuron[1], INDEX),
    Tokens: ({ tokens }) =>
      tokens
        .map(({ token, activation }) => `${visibleToken(token)}\u00a0(${show(activation, SIGNIFICANT)})`)
        .join("  "),
  });
}

function silencingTable({ neurons, targetLanguage }: TargetResults): Table[] {
  const about = {
    name: "neuron-silencing",
    title: `Silencing the neurons of ${languageName(targetLanguage)}`,
    caption:
      "The rise in bits per byte, with 95% intervals. Neurons that serve one language cost it more than random " +
      "neurons of the same layers do, and spare the others.",
  };
  return tableOf(about, Object.entries(neurons.silencing ?? {}), {
    "Text in": ([language]) => languageName(language),
    "These neurons": ([, rise]) => quantity(rise.neurons, SIGNED),
    "Random neurons": ([, rise]) => quantity(rise.random, SIGNED),
    Difference: ([, rise]) => quantity(rise.difference, SIGNED),
  });
}

function routingTable({ routing }: NeuronResults): Table[] {
  if (!routing) return [];
  const about = {
    name: "neuron-routing",
    title: "What changes the neurons’ activation",
    caption:
      "The parts from the input and from the gate add up to the whole. If attention routes the neurons, most comes " +
      "from the input, and more is lost with the base’s attention than with its FFN. Intervals are 95%.",
  };
  return tableOf(about, Object.keys(ROUTING_PARTS) as (keyof typeof ROUTING_PARTS)[], {
    Part: (part) => ROUTING_PARTS[part],
    "Change in mean activation": (part) => quantity(routing[part], SIGNIFICANT),
  });
}
