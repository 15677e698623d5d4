// The swaps' scores, outcome by outcome, and then the controls that ask whether it matters where a swap is made.

import * as Plot from "@observablehq/plot";
import {
  baselineMark,
  hubChart,
  hubNote,
  layerAxis,
  outcomeAxisLabel,
  pointAt,
  type Series,
  seriesMarks,
  splitLabel,
  stepChart,
  valueAxis,
} from "../../../report/charts.js";
import {
  COUNT,
  counted,
  DECIMAL,
  PERCENT,
  POINTS,
  quantity,
  SIGNIFICANT,
  show,
  unitsOf,
  WHOLE_PERCENT,
} from "../../../report/numbers.js";
import {
  type Columns,
  caution,
  type Figure,
  notMeasured,
  paragraph,
  type Section,
  type SectionItem,
  type SeriesStyle,
  subheading,
  type Table,
  tableOf,
} from "../../../report/sections.js";
import { GREY, STYLES } from "../../../report/styles.js";
import type { SwapScore } from "../../../scoring/comparison.js";
import type { Outcome, Score } from "../../../scoring/kind.js";
import { metricTitle } from "../../../scoring/kinds/task.js";
import { beatsGuessing, isAccuracy, languageOf, traitsOf } from "../../../scoring/outcomes.js";
import { guessingLevels, statusText } from "../../../scoring/wording.js";
import { entryOf } from "../../../support/lists.js";
import { movedOutcomes, trainingBenefit } from "../gains.js";
import type { CheckpointResult, Results } from "../results.js";
import type { ScoredSwap } from "./analysis.js";
import { SWAP_KINDS, type SwapKind } from "./kinds.js";
import { fractionOf, rankedSwaps } from "./ranking.js";
import { rankingFigure, swapName } from "./ranking-figure.js";

export function sections(results: Results): Section[] {
  const [better, worse] = movedOutcomes(results);
  const ranking = rankedSwaps(results.final, better, worse);
  const swaps = ranking.rows.map(({ swap }) => swap);
  if (results.pending && swaps.length === 0) return [];
  const content: SectionItem[] = [
    paragraph(
      "A swap puts parts of the base model back into a checkpoint. If the score holds, what training did to those " +
        "parts was not needed for it. A score counts as preserved only when its interval rules out harm beyond the " +
        `margin, ${show(results.margin, PERCENT)}% of the checkpoint’s own score. All intervals are 95%.`,
    ),
    ...noHubCautions(results),
    ...(swaps.length > 0 ? [rankingFigure(results, ranking)] : []),
    ...definitionsTable(results, swaps),
    ...results.outcomes.flatMap((outcome) => [
      subheading(outcome.label),
      ...(results.checkpoints.length > 1 ? curveFigures(results, outcome) : []),
      ...finalTable(results, outcome, swaps),
    ]),
    ...(results.tasks.length === 0 ? [notMeasured("No task was scored.", "--task TASK")] : []),
    ...(results.outcomes.some(languageOf)
      ? []
      : [notMeasured("Bits per byte needs held-out text.", "--text LANG=FILE")]),
  ];
  return [{ id: "swaps", title: "Swaps", content }, controlsSection(results)];
}

/** The first target's. */
function findSwap({ swaps }: CheckpointResult, kind: SwapKind): ScoredSwap | undefined {
  return swaps.find((swap) => swap.variant === kind && !swap.target);
}

function scoreIn(swap: ScoredSwap | undefined, { id }: Outcome): SwapScore | undefined {
  return swap && entryOf(swap.scores, id);
}

/** The name, with any doubt about the hub behind it. */
function swapLabel(results: Results, swap: ScoredSwap): string {
  const chooser = results.targets.find(({ targetLanguage }) => targetLanguage === swap.target) ?? results;
  const name = swapName(results, swap);
  return SWAP_KINDS[swap.variant].chosenBy === "hub" ? splitLabel(chooser, name) : name;
}

function noHubCautions({ hub, parallel }: Results): SectionItem[] {
  if (hub.hubFound || parallel.pairs === 0) return [];
  if (hub.hub.length === 0)
    return [caution("No hub found, and no layer scores above the rest, so there is no hub to swap.")];
  return [
    caution(
      "No hub found. Below, “hub” and “interface” name only the higher and lower clusters of layers, " +
        "and these swaps are no evidence for a hub.",
    ),
  ];
}

function definitionsTable(results: Results, swaps: ScoredSwap[]): Table[] {
  const about = {
    name: "swap-definitions",
    title: "What each swap takes from the base model",
    caption:
      "Give a selector to “cptscope swap --take” to export that model. Random swaps report the mean of their draws.",
    folded: true,
  };
  return tableOf(about, swaps, {
    Swap: (swap) => swapLabel(results, swap),
    Takes: ({ variant }) => SWAP_KINDS[variant].takes,
    Selector: ({ draws }) => draws.map(({ take }) => take).join("\n"),
    Parameters: ({ parameters }) => quantity(parameters, COUNT),
    "Of the model (%)": ({ parameters }) => quantity(parameters / results.parameters.total, PERCENT),
    "Worst judged task": ({ worstTask }) => results.outcomes.find(({ id }) => id === worstTask)?.label ?? worstTask,
  });
}

/** How these swaps were measured, if not as their checkpoint was. */
function samplingText(swaps: ScoredSwap[], outcome: Outcome, where = ""): string {
  const sampled = swaps.map((swap) => entryOf(swap.scores, outcome.id)?.sampled).findLast(Boolean);
  if (!sampled) return "";
  const shots = sampled.shotSets ? ` that share ${sampled.shotSets} sets of shots` : "";
  const items = counted(sampled.n, unitsOf(outcome).item);
  return ` ${where ? `${where}, a` : "A"} swap’s score is the checkpoint’s plus their difference on ${items}${shots}.`;
}

function curveFigures(results: Results, whole: Outcome): Figure[] {
  const trend = results.trends?.find(({ of }) => of === whole.id);
  const outcome = trend ?? whole;
  const earlier = results.checkpoints.slice(0, -1).flatMap(({ swaps }) => swaps);
  const sampling = trend
    ? " Retrieval is easier in this sample than in the table, where each sentence is sought among all the pairs."
    : samplingText(earlier, outcome, "Before the last step");
  const { score: unit, scoreLabel, item, harm } = unitsOf(outcome);
  const { meanOver } = traitsOf(outcome);
  const seriesOf = (kind: SwapKind & keyof typeof STYLES): Series => ({
    style: STYLES[kind],
    points: results.checkpoints.flatMap((checkpoint) => {
      const score = scoreIn(findSwap(checkpoint, kind), outcome);
      return score ? [pointAt(checkpoint.step, score, unit)] : [];
    }),
  });
  const own: Series = {
    style: STYLES.cpt,
    points: results.checkpoints.flatMap(({ step, scores }) =>
      // A deleted step may be from before there was a trend.
      Object.hasOwn(scores, outcome.id) ? pointAt(step, scores[outcome.id], unit) : [],
    ),
  };
  const levels: [SeriesStyle, number | null][] = [
    [STYLES.base, results.base.scores[outcome.id].value],
    [STYLES.chance, outcome.chance],
    [STYLES.majority, outcome.majority],
  ];
  const baselines = levels.flatMap(([style, value]) => (value === null ? [] : [{ style, value: value * unit.scale }]));
  const layers = [seriesOf("hub"), seriesOf("random")].filter(({ points }) => points.length > 0);
  const components = [seriesOf("attention"), seriesOf("ffn")].filter(({ points }) => points.length > 0);
  // An invisible mark over every interval gives both figures the same axis.
  const ends = [...layers, ...components].flatMap(({ points }) => points.flatMap(({ low, high }) => [low, high]));
  const sharedAxis = (): Plot.Markish => Plot.ruleY(ends, { render: () => null });

  const figure = (name: string, title: string, reading: string, swapped: Series[]): Figure => ({
    kind: "figure",
    name: `${name}-${whole.id}`,
    title: `${title}: ${outcome.label}`,
    caption: `With 95% intervals over ${counted(outcome.n, item)}; ${harm}.${sampling} ${reading}`,
    chart: () => {
      const under = [sharedAxis(), ...baselines.map(({ style, value }) => baselineMark(value, style))];
      const { plot, legend } = stepChart(
        [own, ...swapped],
        valueAxis(outcomeAxisLabel(outcome, meanOver ? `${scoreLabel}, mean over ${meanOver}` : scoreLabel)),
        under,
      );
      return { plot, legend: [...legend, ...baselines.map(({ style }) => style)], note: hubNote(results) };
    },
  });
  const inPaper = (figures: string): string => (isAccuracy(outcome) ? ` As in the paper’s ${figures}.` : "");
  const layerReading = `A swap that stays with the checkpoint lost nothing.${inPaper("Figures 1 to 4")}`;
  const componentReading = `The further a swap is from the checkpoint, the more that component’s training mattered. The two may take different layers.${inPaper("Figure 6")}`;
  return [
    layers.length > 0
      ? figure("layer-swaps", "Layer swaps", layerReading, layers)
      : figure("score", "Score by step", "The distance from the base model’s line is what training changed.", []),
    ...(components.length > 0 ? [figure("component-swaps", "Component swaps", componentReading, components)] : []),
  ];
}

interface ModelRow {
  label: string;
  score: Score & Partial<SwapScore>;
  swap?: ScoredSwap;
}

function finalTable(results: Results, outcome: Outcome, swaps: ScoredSwap[]): Table[] {
  const { final } = results;
  const units = unitsOf(outcome);
  const rows: ModelRow[] = [
    { label: STYLES.base.label, score: results.base.scores[outcome.id] },
    { label: STYLES.cpt.label, score: final.scores[outcome.id] },
    ...swaps.flatMap((swap) => {
      const score = scoreIn(swap, outcome);
      return score ? [{ label: swapLabel(results, swap), score, swap }] : [];
    }),
  ];
  const benefit = trainingBenefit(results, outcome);
  const isJudged = beatsGuessing(final.scores[outcome.id], outcome);
  const caption = [
    traitsOf(outcome).meanOver && `Accuracy is the mean over ${traitsOf(outcome).meanOver}.`,
    `Change is from the checkpoint, paired over ${counted(outcome.n, units.item)}; ${units.harm}.`,
    benefit > 0 && "Gain kept is 100% at the checkpoint’s score and 0% at the base model’s.",
    benefit < 0 && "Forgetting undone is 0% at the checkpoint’s score and 100% at the base model’s.",
    benefit === 0 && "Training made no clear change, so there is no gain to keep or forgetting to undo.",
    ...guessingLevels(outcome),
    final.scores[outcome.id].mostPredictedShare !== undefined &&
      "Top choice is the fraction of items given the most predicted answer.",
  ];
  const about = {
    name: `final-swaps-${outcome.id}`,
    title: `Swaps at step ${final.step}: ${outcome.label}`,
    caption: caption.filter(Boolean).join(" ") + samplingText(swaps, outcome),
  };
  return tableOf(about, rows, {
    Model: ({ label }) => label,
    [units.scoreLabel]: ({ score }) => quantity(score, units.score),
    [units.changeLabel]: ({ score }) => quantity(score.change, units.change),
    // Where the checkpoint only guesses, a swap changes no more than which answer it favours.
    Status: ({ score }) => (score.status && !isJudged ? "not judged" : statusText(outcome, score)),
    "Relative change (%)": ({ score }) => quantity(score.relativeChange, POINTS),
    [benefit > 0 ? "Gain kept (%)" : "Forgetting undone (%)"]: ({ swap }: ModelRow) =>
      swap && benefit !== 0
        ? quantity(fractionOf(final, swap, outcome, benefit > 0 ? "kept" : "undone"), WHOLE_PERCENT)
        : null,
    "Normalised accuracy (%)": ({ score }) => quantity(score.normalizedAccuracy, PERCENT),
    "Centred accuracy (%)": ({ score }) => quantity(score.centredAccuracy, PERCENT),
    ...Object.fromEntries(
      Object.keys(final.scores[outcome.id].metrics ?? {})
        .slice(1)
        .map((name) => [metricTitle(name), ({ score }: ModelRow) => quantity(score.metrics?.[name], SIGNIFICANT)]),
    ),
    "Macro-F1": ({ score }) => quantity(score.macroF1, DECIMAL),
    "Top choice (%)": ({ score }) => quantity(score.mostPredictedShare, PERCENT),
  });
}

const GRID = [
  { component: "Attention", inInterface: "attention", inHub: "attention-hub" },
  { component: "FFN", inInterface: "ffn-interface", inHub: "ffn-hub" },
] as const;

const SWEEPS = {
  window: {
    title: "Spans of the hub’s size",
    axis: "First layer of the span",
    style: { label: "Span swapped", colour: "#5b3f94", symbol: "circle" },
    caption:
      "Each point swaps a span: as many adjacent layers as the hub has. If others do as well as the hub’s line, " +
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

function controlsSection(results: Results): Section {
  const measured: SectionItem[] = [
    ...gridTable(results),
    ...rankTable(results),
    ...results.outcomes.flatMap((outcome) => [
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
    const what = "The grid of attention and FFN, the spans of the hub’s size and the boundary sweep were not run.";
    content.push(notMeasured(what, "--controls full"));
  }
  return { id: "controls", title: "Controls", content };
}

function gridTable(results: Results): Table[] {
  const { final } = results;
  if (!findSwap(final, "ffn-interface") && !findSwap(final, "ffn-hub")) return [];
  const rows = results.outcomes.flatMap((outcome) => GRID.map((cells) => ({ outcome, ...cells })));
  type GridRow = (typeof rows)[number];
  const side = (label: string, key: "inInterface" | "inHub"): Columns<GridRow> => ({
    [splitLabel(results, `${label}: change`)]: (row) =>
      quantity(scoreIn(findSwap(final, row[key]), row.outcome)?.change, unitsOf(row.outcome).change),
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

function rankTable(results: Results): Table[] {
  const rows = Object.entries(results.hubRank ?? {}).map(([id, rank]) => ({ id, ...rank }));
  const about = {
    name: "window-ranks",
    title: "The hub’s rank among spans of its size",
    caption: "Rank 1 is the least harmful to swap. A p-value is given only where there are enough spans to reach 0.05.",
  };
  return tableOf(about, rows, {
    Outcome: ({ id }) => results.outcomes.find((outcome) => outcome.id === id)?.label ?? id,
    [splitLabel(results, "Rank")]: ({ rank }) => quantity(rank, COUNT),
    "Out of": ({ of }) => quantity(of, COUNT),
    p: ({ p }) => quantity(p, DECIMAL),
  });
}

function sweepFigure(results: Results, outcome: Outcome, kind: keyof typeof SWEEPS): Figure[] {
  const { final } = results;
  const { title, axis, style, caption } = SWEEPS[kind];
  const { change: unit, changeLabel, harm } = unitsOf(outcome);
  const points = final.swaps
    .flatMap((swap) => {
      const score = swap.variant === kind && scoreIn(swap, outcome);
      return score ? [pointAt(swap.draws[0].layers[0], score.change, unit)] : [];
    })
    .sort((first, second) => first.x - second.x);
  if (points.length === 0) return [];
  const hubChange = kind === "window" ? scoreIn(findSwap(final, "hub"), outcome)?.change : undefined;
  const hubLine = { label: STYLES.hub.label, colour: STYLES.hub.colour, dashes: "4 2" };
  const figure: Figure = {
    kind: "figure",
    name: `${kind}-sweep-${outcome.id}`,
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
