import * as Plot from "@observablehq/plot";
import {
  barChart,
  baselineMark,
  hubNote,
  outcomeAxisLabel,
  pointAt,
  type Series,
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
  caution,
  type Figure,
  notMeasured,
  paragraph,
  type Section,
  type SectionItem,
  subheading,
  type Table,
  tableOf,
} from "../../../report/sections.js";
import { type SeriesStyle, STYLES } from "../../../report/styles.js";
import type { SwapScore } from "../../../scoring/comparison.js";
import type { Outcome, Score } from "../../../scoring/kind.js";
import { metricTitle } from "../../../scoring/kinds/task.js";
import { isAccuracy, languageOf, traitsOf } from "../../../scoring/outcomes.js";
import { benefitOf } from "../../../scoring/wording.js";
import { outcomesInOrder } from "../gains/changes.js";
import { finalCheckpoint, type StudyResults } from "../results.js";
import { controlsSection } from "./controls-section.js";
import { isSweep } from "./kinds.js";
import { findSwap, scoreIn, statusIn, swapLabel, swapName, VARIANT_LABELS } from "./labels.js";
import { partOf, rankedSwaps } from "./ranking.js";
import type { ScoredSwap } from "./schema.js";

type TrackedSwap = "hub" | "random" | "attention" | "ffn";

const MEANINGS: Partial<Record<ScoredSwap["variant"], string>> = {
  hub: "The hub layers",
  random: "As many layers, at random",
  attention: "Attention in the interface layers",
  ffn: "FFN in the layers rich in the target language’s neurons",
  "all-layers": "Every layer",
  embeddings: "Embeddings and head",
  interface: "The interface layers",
  "attention-hub": "Attention in the hub layers",
  "ffn-interface": "FFN in the interface layers",
  "ffn-hub": "FFN in the hub layers",
  "all-attention": "Attention in every layer",
  "all-ffn": "FFN in every layer",
  custom: "What you selected",
};

export function sections(results: StudyResults): Section[] {
  const swaps = finalCheckpoint(results).swaps.filter(({ variant }) => !isSweep(variant));
  if (results.pending && swaps.length === 0) return [];
  const content: SectionItem[] = [
    paragraph(
      "A swap puts parts of the base model back into a checkpoint. If the score holds, what training did to those " +
        "parts was not needed for it. A swap counts as preserved only when its interval rules out a loss of more " +
        `than ${show(results.margin, PERCENT)}% of the checkpoint’s own score. All intervals are 95%.`,
    ),
    ...noHubCautions(results),
    ...rankedSwaps(results),
    ...definitionsTable(results, swaps),
    ...outcomesInOrder(results).flatMap((outcome) => [
      subheading(outcome.label),
      ...(results.checkpoints.length > 1 ? curveFigures(results, outcome) : [changeFigure(results, outcome, swaps)]),
      ...finalTable(results, outcome, swaps),
    ]),
    ...(results.tasks.length === 0 ? [notMeasured("No task was scored.", "--task TASK")] : []),
    ...(results.outcomes.some(languageOf)
      ? []
      : [notMeasured("Bits per byte needs held-out text.", "--text LANG=FILE")]),
  ];
  return [{ id: "swaps", title: "Swaps", content }, controlsSection(results)];
}

function noHubCautions({ hub, parallel }: StudyResults): SectionItem[] {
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

function definitionsTable(results: StudyResults, swaps: ScoredSwap[]): Table[] {
  const about = {
    name: "swap-definitions",
    title: "What each swap takes from the base model",
    caption:
      "Give a selector to “cptscope swap --take” to export that model. Random swaps report the mean of their draws.",
    folded: true,
  };
  return tableOf(about, swaps, {
    Swap: (swap) => swapLabel(results, swap),
    Takes: ({ variant }) => MEANINGS[variant] ?? null,
    Selector: ({ draws }) => draws.map(({ take }) => take).join("\n"),
    Parameters: ({ parameters }) => quantity(parameters, COUNT),
    "Share (%)": ({ parameters }) => quantity(parameters / results.parameters.total, PERCENT),
    "Worst judged task": ({ worstTask }) => results.outcomes.find(({ id }) => id === worstTask)?.label ?? worstTask,
  });
}

function paperFigureFor(outcome: Outcome): string {
  const { id, kind } = outcome;
  if (!isAccuracy(outcome)) return "The paper has no such figure.";
  if (kind === "retrieval") return "Counterpart of the paper’s Figure 1.";
  const position = [/belebele/i, /irishqa/i, /sib-?200/i].findIndex((pattern) => pattern.test(id));
  return `Counterpart of the paper’s ${position < 0 ? "Figures 2 to 4" : `Figure ${position + 2}`}.`;
}

function curveFigures(results: StudyResults, outcome: Outcome): Figure[] {
  const { score: unit, scoreLabel, item, harm } = unitsOf(outcome);
  const seriesOf = (variant: TrackedSwap): Series => ({
    style: STYLES[variant],
    points: results.checkpoints.flatMap((checkpoint) => {
      const score = scoreIn(findSwap(checkpoint, variant), outcome.id);
      return score ? [pointAt(checkpoint.step, score, unit)] : [];
    }),
  });
  const own: Series = {
    style: STYLES.cpt,
    points: results.checkpoints.map(({ step, scores }) => pointAt(step, scores[outcome.id], unit)),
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
    name: `${name}-${outcome.id}`,
    title: `${title}: ${outcome.label}`,
    caption: `With 95% intervals over ${counted(outcome.n, item)}; ${harm}. ${reading}`,
    chart: () => {
      const under = [sharedAxis(), ...baselines.map(({ style, value }) => baselineMark(value, style))];
      const { plot, legend } = stepChart(
        [own, ...swapped],
        valueAxis(
          outcomeAxisLabel(
            outcome,
            [scoreLabel, traitsOf(outcome).meanOver && `mean over ${traitsOf(outcome).meanOver}`]
              .filter(Boolean)
              .join(", "),
          ),
        ),
        under,
      );
      return { plot, legend: [...legend, ...baselines.map(({ style }) => style)], note: hubNote(results) };
    },
  });
  const layerReading = `A swap that stays with the checkpoint lost nothing. ${paperFigureFor(outcome)}`;
  const componentReading = `The further a swap is from the checkpoint, the more that component’s training mattered. The two may take different layers.${outcome.kind === "retrieval" ? " Counterpart of the paper’s Figure 6." : ""}`;
  return [
    layers.length > 0
      ? figure("layer-swaps", "Layer swaps", layerReading, layers)
      : figure("score", "Score by step", "The distance from the base model’s line is what training changed.", []),
    ...(components.length > 0 ? [figure("component-swaps", "Component swaps", componentReading, components)] : []),
  ];
}

/** For a single checkpoint. */
function changeFigure(results: StudyResults, outcome: Outcome, swaps: ScoredSwap[]): Figure {
  const { change: unit, changeLabel, item, harm } = unitsOf(outcome);
  const { value, low, high } = finalCheckpoint(results).gains[outcome.id];
  const bars = [
    { ...STYLES.base, ...pointAt(0, { value: -value, low: -high, high: -low }, unit) },
    ...swaps.flatMap((swap) => {
      const score = scoreIn(swap, outcome.id);
      return score
        ? { label: swapName(results, swap), colour: partOf(swap).fill, ...pointAt(0, score.change, unit) }
        : [];
    }),
  ];
  return {
    kind: "figure",
    name: `swaps-${outcome.id}`,
    title: `Change from the checkpoint: ${outcome.label}`,
    caption: `With 95% intervals over ${counted(outcome.n, item)}; ${harm}. The base model’s bar undoes all of training.`,
    wide: true,
    chart: () => ({ ...barChart(bars, outcomeAxisLabel(outcome, changeLabel)), note: hubNote(results) }),
  };
}

interface Row {
  label: string;
  score: Score & Partial<SwapScore>;
  parameters?: number;
}

function finalTable(results: StudyResults, outcome: Outcome, swaps: ScoredSwap[]): Table[] {
  const final = finalCheckpoint(results);
  const units = unitsOf(outcome);
  const rows: Row[] = [
    { label: VARIANT_LABELS.base, score: results.base.scores[outcome.id] },
    { label: VARIANT_LABELS.cpt, score: final.scores[outcome.id] },
    ...swaps.flatMap((swap) => {
      const score = scoreIn(swap, outcome.id);
      return score ? [{ label: swapLabel(results, swap), score, parameters: swap.parameters }] : [];
    }),
  ];
  const gain = final.gains[outcome.id];
  const withheld = rows.some(({ score }) => score.gainRetained === null);
  const caption = [
    traitsOf(outcome).meanOver && `Accuracy is the mean over ${traitsOf(outcome).meanOver}.`,
    `Change is from the checkpoint, paired by ${units.item}.`,
    gain && `Training itself moved the score by ${show(gain, units.change)}${isAccuracy(outcome) ? " points" : ""}.`,
    withheld
      ? `That is ${gain && benefitOf(outcome, gain) < 0 ? "a clear worsening" : "no clear gain"}, so no share of a gain is given.`
      : "Gain retained is 100% at the checkpoint’s score and 0% at the base model’s.",
    outcome.chance !== null && `Chance is ${show(outcome.chance, PERCENT)}%.`,
    outcome.majority !== null && `The majority class scores ${show(outcome.majority, PERCENT)}%.`,
    outcome.kind === "choice" && "Top choice is the share of items given the most predicted answer.",
  ];
  const about = {
    name: `final-swaps-${outcome.id}`,
    title: `Swaps at step ${final.step}: ${outcome.label}`,
    caption: caption.filter(Boolean).join(" "),
  };
  return tableOf(about, rows, {
    Model: ({ label }) => label,
    [units.scoreLabel]: ({ score }) => quantity(score, units.score),
    [units.changeLabel]: ({ score }) => quantity(score.change, units.change),
    Status: ({ score }) => statusIn(results, outcome, score),
    "Relative change (%)": ({ score }) => quantity(score.relativeChange, POINTS),
    "Gain retained (%)": ({ score }) => quantity(score.gainRetained, WHOLE_PERCENT),
    "Forgetting undone (%)": ({ score }) => quantity(score.forgettingUndone, WHOLE_PERCENT),
    "Parameters swapped": ({ parameters }) => quantity(parameters, COUNT),
    "Normalised accuracy (%)": ({ score }) => quantity(score.normalizedAccuracy, PERCENT),
    "Centred accuracy (%)": ({ score }) => quantity(score.centredAccuracy, PERCENT),
    ...Object.fromEntries(
      Object.keys(final.scores[outcome.id].metrics ?? {})
        .slice(1)
        .map((name) => [
          metricTitle(name),
          ({ score }: (typeof rows)[number]) => quantity(score.metrics?.[name], SIGNIFICANT),
        ]),
    ),
    "Macro-F1": ({ score }) => quantity(score.macroF1, DECIMAL),
    "Top choice (%)": ({ score }) => quantity(score.mostPredictedShare, PERCENT),
    n: () => quantity(outcome.n, COUNT),
  });
}
