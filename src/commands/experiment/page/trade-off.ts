// What leads the page: every arm's gain against its forgetting, and one table of all that was measured.

import * as Plot from "@observablehq/plot";
import { BOTTOM_AXIS, pointAt, seriesMarks, valueAxis } from "../../../report/charts.js";
import { COUNT, DECIMAL, GIGABYTES, MINUTES, quantity, unitsOf } from "../../../report/numbers.js";
import { type Columns, type Figure, paragraph, type Section, type Table, tableOf } from "../../../report/sections.js";
import { numberedStyle, STYLES } from "../../../report/styles.js";
import type { Outcome } from "../../../scoring/kind.js";
import { isAccuracy, languageOf } from "../../../scoring/outcomes.js";
import type { ArmPair, ArmResult, ExperimentResults } from "../results.js";
import { isGuessed, seedsText } from "../results.js";
import { lossesFirst } from "./quality.js";

export function tradeOffSection(results: ExperimentResults): Section {
  const { arms } = results;
  const [targets, others] = [Object.keys(arms[0].gain), Object.keys(arms[0].forgetting)];
  // Every language is drawn, but not against every other.
  const figures = targets.flatMap((target, index) =>
    others.slice(0, index === 0 ? undefined : 1).map((other) => tradeOffFigure(arms, target, other)),
  );
  const content = [
    paragraph(
      "Gain is how far an arm lowered the base model’s loss in a new language, and forgetting how far it raised the " +
        `loss in another. Both are in bits per byte of held-out text, with 95% intervals. ${seedsText(arms)}`,
    ),
    ...figures,
    ...summaryTable(results),
    ...pairsTable(results),
  ];
  return { id: "trade-off", title: "Gain against forgetting", content };
}

function tradeOffFigure(arms: ArmResult[], target: string, other: string): Figure {
  const series = arms.map(({ name, gain, forgetting }, index) => ({
    style: { ...numberedStyle(index, name), markOnly: true },
    points: [pointAt(forgetting[other].value, gain[target], DECIMAL)],
    across: { ...forgetting[other], y: gain[target].value },
  }));
  return {
    kind: "figure",
    name: `gain-${target}-by-forgetting-${other}`,
    title: `Gain in ${target} against forgetting of ${other}`,
    caption: "Up and to the left is better. Bars may overlap where arms do differ: the paired differences decide.",
    wide: true,
    chart: () => ({
      plot: {
        x: { ...valueAxis(`Forgetting of ${other} (bits per byte)`), ...BOTTOM_AXIS, inset: 8 },
        y: valueAxis(`Gain in ${target} (bits per byte)`),
        marks: [
          Plot.ruleX([0], { stroke: STYLES.base.colour, strokeDasharray: STYLES.base.dashes }),
          series.map(({ style, points, across }) => [
            Plot.ruleY([across], { y: "y", x1: "low", x2: "high", stroke: style.colour, strokeOpacity: 0.6 }),
            seriesMarks({ style, points }),
          ]),
        ],
      },
      legend: [...series.map(({ style }) => style), { ...STYLES.base, label: "Nothing forgotten" }],
    }),
  };
}

function headingOf(outcome: Outcome): string {
  return `${outcome.label} (${isAccuracy(outcome) ? "%" : unitsOf(outcome).scoreLabel})`;
}

function summaryTable({ base, arms, outcomes }: ExperimentResults): Table[] {
  type Row = Pick<ArmResult, "name" | "scores"> & Partial<ArmResult>;
  const columns: Columns<Row> = { Arm: ({ name }) => name };
  if (arms.some(({ coversSeeds }) => coversSeeds)) columns.Seeds = ({ runs }) => quantity(runs?.length, COUNT);
  for (const language of Object.keys(arms[0].gain)) {
    columns[`Gain (${language})`] = ({ gain }) => quantity(gain?.[language], DECIMAL);
  }
  for (const language of Object.keys(arms[0].forgetting)) {
    columns[`Forgetting (${language})`] = ({ forgetting }) => quantity(forgetting?.[language], DECIMAL);
  }
  const scored = outcomes.filter((outcome) => !languageOf(outcome));
  for (const outcome of scored) {
    columns[headingOf(outcome)] = ({ scores }) => quantity(scores[outcome.id], unitsOf(outcome).score);
  }
  const guessed = scored.filter((outcome) => isGuessed(outcome, { base, arms }));
  const caption = [
    "Time and memory are those of one run. A repaired arm’s include the training that it repairs.",
    ...guessed.map(({ label }) => `No model clearly beats guessing on ${label}.`),
  ].join(" ");
  return tableOf<Row>(
    { name: "summary", title: "Every arm", caption },
    [{ ...base, name: STYLES.base.label }, ...arms],
    {
      ...columns,
      "Time (min)": ({ cost }) => quantity(cost?.seconds, MINUTES),
      "Processor (min)": ({ cost }) => quantity(cost?.processorSeconds, MINUTES),
      "Memory (GB)": ({ cost }) => quantity(cost?.peakMemory, GIGABYTES),
    },
  );
}

function pairsTable({ armPairs, outcomes }: ExperimentResults): Table[] {
  const columns: Columns<ArmPair> = { Arm: ({ arm }) => arm, Against: ({ against }) => against };
  for (const outcome of lossesFirst(outcomes)) {
    columns[outcome.label] = ({ changes }) => quantity(changes[outcome.id], unitsOf(outcome).change);
  }
  const about = {
    name: "pairs",
    title: "Each arm against each other",
    caption: "The arm’s score minus the other’s, paired by item. A negative change of loss favours the arm.",
    folded: true,
  };
  return tableOf(about, armPairs, {
    ...columns,
    "Intervals cover": ({ coversSeeds }) => (coversSeeds ? "items and seeds" : "items"),
  });
}
