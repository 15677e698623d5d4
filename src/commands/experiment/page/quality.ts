// Each outcome against what the arms cost.

import {
  BOTTOM_AXIS,
  baselineMark,
  outcomeAxisLabel,
  pointAt,
  seriesMarks,
  valueAxis,
} from "../../../report/charts.js";
import {
  counted,
  GIGABYTES,
  MINUTES,
  PERCENT,
  quantity,
  show,
  unitsOf,
  WHOLE_PERCENT,
} from "../../../report/numbers.js";
import { type Figure, paragraph, type Section, subheading, type Table, tableOf } from "../../../report/sections.js";
import { numberedStyle, STYLES } from "../../../report/styles.js";
import type { Outcome } from "../../../scoring/kind.js";
import { languageOf } from "../../../scoring/outcomes.js";
import { statusText } from "../../../scoring/wording.js";
import type { ArmResult, ExperimentResults } from "../results.js";
import { isGuessed } from "../results.js";

interface Cost {
  name: string;
  label: string;
  of(arm: ArmResult): number | null;
}

const COSTS: Cost[] = [
  { name: "parameters", label: "Trained parameters (millions)", of: (arm) => arm.trainedParameters / 1e6 },
  { name: "time", label: "Training time (min)", of: ({ cost }) => cost && cost.seconds * MINUTES.scale },
  { name: "memory", label: "Peak memory (GB)", of: ({ cost }) => cost && cost.peakMemory * GIGABYTES.scale },
];

/** They are what a short run moves. */
export function lossesFirst(outcomes: Outcome[]): Outcome[] {
  return outcomes.toSorted((a, b) => Number(!languageOf(a)) - Number(!languageOf(b)));
}

export function qualitySection(results: ExperimentResults): Section {
  const { outcomes, arms, margin } = results;
  const content = [
    paragraph(
      `Each arm is held against ${arms[0].name}, item by item. It counts as preserved only when its interval rules out ` +
        `a loss of more than ${show(margin, PERCENT)}% of that arm’s score, which says little unless the base model counts as harmed. All intervals are 95%.`,
    ),
    ...lossesFirst(outcomes).flatMap((outcome) => [
      subheading(outcome.label),
      ...scoreTable(results, outcome),
      ...COSTS.flatMap((cost) => costFigure(results, outcome, cost)),
    ]),
  ];
  return { id: "quality", title: "Quality against cost", content };
}

function scoreTable({ base, arms }: ExperimentResults, outcome: Outcome): Table[] {
  const { id, n, chance, majority } = outcome;
  const units = unitsOf(outcome);
  const first = arms[0].name;
  const guessed = isGuessed(outcome, { base, arms });
  const caption = [
    `On ${counted(n, units.item)}; ${units.harm}.`,
    `Gain retained is 100% at the score of ${first} and 0% at the base model’s, and is withheld where ${first} did not clearly gain.`,
    chance !== null && `Chance is ${show(chance, PERCENT)}%.`,
    majority !== null && `The majority class scores ${show(majority, PERCENT)}%.`,
    guessed && "No model clearly beats guessing, so these scores do not rank the arms.",
  ];
  const about = { name: `scores-${id}`, title: `Scores: ${outcome.label}`, caption: caption.filter(Boolean).join(" ") };
  const rows: Pick<ArmResult, "name" | "scores" | "gains">[] = [
    { name: STYLES.base.label, scores: base.scores, gains: {} },
    ...arms,
  ];
  return tableOf(about, rows, {
    Model: ({ name }) => name,
    [units.scoreLabel]: ({ scores }) => quantity(scores[id], units.score),
    "Change from the base": ({ gains }) => quantity(Object.hasOwn(gains, id) ? gains[id] : null, units.change),
    [`Change from ${first}`]: ({ scores }) => quantity(scores[id].change, units.change),
    Status: ({ scores }) => (guessed && scores[id].status ? "not judged" : statusText(outcome, scores[id])),
    "Gain retained (%)": ({ scores }) =>
      quantity(scores === base.scores ? null : scores[id].gainRetained, WHOLE_PERCENT),
    "Top choice (%)": ({ scores }) => quantity(scores[id].mostPredictedShare, PERCENT),
  });
}

function costFigure({ base, arms }: ExperimentResults, outcome: Outcome, cost: Cost): Figure[] {
  const { score: unit, scoreLabel, harm } = unitsOf(outcome);
  const series = arms.flatMap((arm, index) => {
    const x = cost.of(arm);
    const style = { ...numberedStyle(index, arm.name), markOnly: true };
    return x === null ? [] : [{ style, points: [pointAt(x, arm.scores[outcome.id], unit)] }];
  });
  if (series.length === 0) return [];
  return [
    {
      kind: "figure",
      name: `${outcome.id}-by-${cost.name}`,
      title: `${outcome.label} against ${cost.name}`,
      caption: `Left is cheaper; ${harm}. Bars may overlap where arms do differ: the table’s paired changes decide.`,
      chart: () => ({
        plot: {
          x: { ...BOTTOM_AXIS, label: cost.label, zero: true, nice: true, ticks: 5, insetRight: 8 },
          y: valueAxis(outcomeAxisLabel(outcome, scoreLabel)),
          marks: [
            baselineMark(base.scores[outcome.id].value * unit.scale, STYLES.base),
            series.map((each) => seriesMarks(each)),
          ],
        },
        legend: [...series.map(({ style }) => style), STYLES.base],
      }),
    },
  ];
}
