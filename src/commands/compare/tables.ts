// A comparison as tables, one row for each run. The terminal shows them all, and the page the first.

import { COUNT, DECIMAL, PERCENT, type Quantity, quantity } from "../../report/numbers.js";
import { type Columns, type Table, tableOf } from "../../report/sections.js";
import { type Content, terminalTable } from "../../report/text.js";
import { type Estimate, sideOfZero } from "../../stats/intervals.js";
import { entryOf, formatRanges } from "../../support/lists.js";
import type { Main } from "../declarations.js";
import { mainOf } from "../run.js";
import { type Comparison, type CorrelationTable, compare, type RunSummary } from "./index.js";

type NamedRun = [name: string, summary: RunSummary];

export const main: Main = mainOf(
  ({ directories, out }: { directories: string[]; out?: string }, options) => compare(directories, { ...options, out }),
  (result) => [...comparisonContent(result), result.reportPath && `Report: ${result.reportPath}`],
);

export function scoresTable(named: NamedRun[]): Table[] {
  const rows = named.flatMap(([run, { scores }]) =>
    Object.entries(scores).map(([id, score]) => ({
      run,
      ...score,
      unit: id.startsWith("loss:") || score.metric ? DECIMAL : PERCENT,
    })),
  );
  const about = {
    name: "scores",
    title: "Base against final",
    caption: "Loss is in bits per byte, and accuracy in percent.",
  };
  return tableOf(about, rows, {
    Run: ({ run }) => run,
    Measure: ({ label }) => label,
    Base: ({ base, unit }) => quantity(base, unit),
    Final: ({ final, unit }) => quantity(final, unit),
  });
}

export function comparisonContent({ runs: byName, correlations, methods }: Comparison): Content {
  const runs = Object.entries(byName).map(([name, run]) => ({ ...run, name }));
  const swaps = runs.flatMap(({ name, swaps: own }) =>
    Object.entries(own).map(([variant, swap]) => ({ ...swap, name, variant })),
  );
  const tests = runs.flatMap(({ name, tests: { cptAgainstRandom, hubAgainstRandom, cptAgainstHub } }) =>
    Object.entries({
      "cpt > random": cptAgainstRandom,
      "hub > random": hubAgainstRandom,
      "cpt > hub": cptAgainstHub,
    }).flatMap(([contrast, test]) => (test ? { ...test, name, contrast } : [])),
  );
  const ofRun = { Run: ({ name }: { name: string }) => name };
  const ofSwap: Columns<(typeof swaps)[number]> = { ...ofRun, Swap: ({ variant }) => variant };
  const byTask = { ...ofSwap };
  for (const task of swaps.flatMap(({ tasks }) => Object.keys(tasks))) {
    // The space keeps a task apart from a column of the same name.
    byTask[`${task} `] = ({ tasks }) => signed(entryOf(tasks, task)?.points, 2);
  }
  const changes = terminalTable(
    swaps,
    {
      ...ofSwap,
      Tasks: ({ tasks }) => quantity(Object.keys(tasks).length, COUNT),
      Final: ({ final }) => signedPercent(final, 3),
      "Mean of ratios": ({ meanOfRatios }) => signedPercent(meanOfRatios, 3),
      "Ratio of means": ({ ratioOfMeans }) => signedPercent(ratioOfMeans, 3),
      "Worst task": ({ worstTask, tasks }) =>
        worstTask && `${worstTask} ${signedPercent(tasks[worstTask].final, 1)?.text ?? "–"}`,
    },
    "Relative change in accuracy after a swap",
  );
  const ways = [
    `Final: ${methods.final}`,
    `Mean of ratios: ${methods.meanOfRatios}`,
    `Ratio of means: ${methods.ratioOfMeans}`,
  ];
  const caution = "Any two rising series correlate, so read these as descriptive.";
  return [
    ...scoresTable(Object.entries(byName)),
    ...terminalTable(
      runs.filter(({ gain }) => gain !== null),
      { ...ofRun, Gain: ({ gain }) => signed(gain, 3), Forgetting: ({ forgetting }) => signed(forgetting, 3) },
      "Gain in the new languages against forgetting of the others, in bits per byte",
    ),
    ...terminalTable(
      runs,
      {
        ...ofRun,
        Hub: ({ hub, hubFound }) => `${formatRanges(hub) || "–"}${hubFound === false ? " (not found)" : ""}`,
        Layers: (run) => quantity(run.hub.length + run.interface.length, COUNT),
        "Attention drift": ({ drift }) => digits(drift?.attention, 4),
        "FFN drift": ({ drift }) => digits(drift?.ffn, 4),
        Excess: ({ drift }) => signedPercent(drift?.attentionOverFfn, 1),
        "Attention leads": ({ drift }) => drift && `${drift.attentionLeads} of ${drift.checkpoints}`,
      },
      "Runs",
    ),
    ...(swaps.length > 0 ? [...changes, ...ways] : []),
    ...terminalTable(swaps, byTask, "Points gained or lost at the last checkpoint"),
    ...terminalTable(
      tests,
      {
        ...ofRun,
        Contrast: ({ contrast }) => contrast,
        Tasks: ({ degreesOfFreedom }) => quantity(degreesOfFreedom + 1, COUNT),
        t: ({ t }) => signed(t, 2),
        "Two-sided p": ({ pTwoSided }) => digits(pTwoSided, 3),
        "One-sided p": ({ pOneSided }) => digits(pOneSided, 3),
      },
      `Swaps within each run: ${methods.tests}`,
    ),
    ...correlations.flatMap(correlationContent),
    correlations.length > 0 && {
      title: "Methods for the correlations",
      content: [`t: ${methods.pairedT}`, `BCa: ${methods.bca}`, caution],
    },
  ];
}

function correlationContent({ table, x, y, runs, averages, firstLeads, pairedT, bca }: CorrelationTable): Content {
  const rows = [...Object.entries(runs), ["average", averages] as const];
  const span = ({ low, high }: Estimate): string => `${low.toFixed(4)} to ${high.toFixed(4)}`;
  return [
    ...terminalTable(
      rows,
      { Run: ([name]) => name, [x[0]]: ([, pair]) => signed(pair[0], 4), [x[1]]: ([, pair]) => signed(pair[1], 4) },
      `Correlation with ${y} over checkpoints (as the paper's Table ${table})`,
    ),
    `${x[0]} is higher in ${firstLeads} of ${rows.length - 1}, by ${signed(averages[0] - averages[1], 4)?.text} on average.`,
    pairedT
      ? `t: one-sided p = ${pairedT.pOneSided.toPrecision(2)}, two-sided p = ${pairedT.pTwoSided.toPrecision(2)}, 95% interval ${span(pairedT.interval)}`
      : "t: needs two runs with unequal differences",
    bca ? `BCa: 95% interval ${span(bca)}` : "BCa: needs three runs with unequal differences",
    bca &&
      pairedT &&
      sideOfZero(bca) !== sideOfZero(pairedT.interval) &&
      "The two intervals disagree about zero. With few runs, the bootstrap's tends to be too narrow.",
  ];
}

function digits(value: number | undefined, count: number): Quantity | null {
  return quantity(value, { scale: 1, format: (own) => own.toPrecision(count) });
}

function signed(value: number | null | undefined, decimals: number, scale = 1, suffix = ""): Quantity | null {
  return quantity(value, { scale, format: (own) => `${own > 0 ? "+" : ""}${own.toFixed(decimals)}${suffix}` });
}

function signedPercent(share: number | null | undefined, decimals: number): Quantity | null {
  return signed(share, decimals, 100, "%");
}
