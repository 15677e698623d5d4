// A comparison as plain tables for the terminal, one row for each run.

import { oneLine } from "../../report/sections.js";
import type { PairedT } from "../../stats/intervals.js";
import { type Estimate, sideOfZero } from "../../stats/intervals.js";
import { formatRanges, textTable } from "../../support/lists.js";
import type { Comparison, CorrelationTable, RunSummary } from "./index.js";

type Run = [name: string, summary: RunSummary];
const NONE = "-";

export function describeComparison({ runs: byName, correlations, methods }: Comparison): string {
  const runs = Object.entries(byName);
  const sections = [
    [
      "Scores: loss in bits per byte, and accuracy",
      ...table(["run", "measure", "base", "final"], runs.flatMap(scoreRows)),
    ],
    [
      "Gain in the new languages against forgetting of the others, in bits per byte",
      ...table(
        ["run", "gain", "forgetting"],
        runs.flatMap(([name, { gain, forgetting }]) =>
          gain === null ? [] : [[name, signed(gain, 3), signed(forgetting, 3)]],
        ),
      ),
    ],
    [
      "Runs",
      ...table(["run", "hub", "layers", "attention drift", "FFN drift", "excess", "attention leads"], runs.map(runRow)),
    ],
    [
      "Relative change in accuracy after a swap",
      ...table(
        ["run", "swap", "tasks", "final", "mean of ratios", "ratio of means", "worst task"],
        runs.flatMap(swapRows),
      ),
      `final: ${methods.final}`,
      `mean of ratios: ${methods.meanOfRatios}`,
      `ratio of means: ${methods.ratioOfMeans}`,
    ],
    ["Points gained or lost at the last checkpoint", ...pointsTable(runs)],
    [
      `Swaps within each run: ${methods.tests}`,
      ...table(["run", "contrast", "tasks", "t", "two-sided p", "one-sided p"], runs.flatMap(testRows)),
    ],
    ...correlations.map(correlationSection),
  ];
  if (correlations.length > 0) {
    sections.push([
      "Methods for the correlations",
      `t: ${methods.pairedT}`,
      `BCa: ${methods.bca}`,
      "Any two rising series correlate, so read these as descriptive.",
    ]);
  }
  return sections
    .filter((lines) => lines.length > 1)
    .map((lines) => lines.map(oneLine).join("\n  "))
    .join("\n\n");
}

function scoreRows([name, { scores }]: Run): string[][] {
  return Object.entries(scores).map(([id, { label, base, final, metric }]) => {
    const text = (value: number): string =>
      id.startsWith("loss:") || metric ? value.toFixed(3) : `${(100 * value).toFixed(1)}%`;
    return [name, label, base === null ? NONE : text(base), text(final)];
  });
}

function runRow([name, { hub, interface: others, hubFound, drift }]: Run): string[] {
  return [
    name,
    `${formatRanges(hub) || NONE}${hubFound === false ? " (not found)" : ""}`,
    String(hub.length + others.length),
    drift?.attention.toPrecision(4) ?? NONE,
    drift?.ffn.toPrecision(4) ?? NONE,
    signedPercent(drift?.attentionOverFfn ?? null, 1),
    drift ? `${drift.attentionLeads} of ${drift.checkpoints}` : NONE,
  ];
}

function swapRows([name, { swaps }]: Run): string[][] {
  return Object.entries(swaps).map(([variant, { tasks, final, meanOfRatios, ratioOfMeans, worstTask }]) => [
    name,
    variant,
    String(Object.keys(tasks).length),
    ...[final, meanOfRatios, ratioOfMeans].map((change) => signedPercent(change, 3)),
    worstTask === null ? NONE : `${worstTask} ${signedPercent(tasks[worstTask].final, 1)}`,
  ]);
}

function pointsTable(runs: Run[]): string[] {
  const swaps = runs.flatMap(([name, run]) =>
    Object.entries(run.swaps).map(([variant, { tasks }]) => ({ name, variant, tasks: new Map(Object.entries(tasks)) })),
  );
  const taskNames = [...new Set(swaps.flatMap(({ tasks }) => [...tasks.keys()]))];
  return table(
    ["run", "swap", ...taskNames],
    swaps.map(({ name, variant, tasks }) => [
      name,
      variant,
      ...taskNames.map((task) => signed(tasks.get(task)?.points ?? null, 2)),
    ]),
  );
}

function testRows([name, { tests }]: Run): string[][] {
  const contrasts: [string, PairedT | null][] = [
    ["cpt > random", tests.cptAgainstRandom],
    ["hub > random", tests.hubAgainstRandom],
    ["cpt > hub", tests.cptAgainstHub],
  ];
  return contrasts.flatMap(([label, test]) =>
    test
      ? [
          [
            name,
            label,
            String(test.degreesOfFreedom + 1),
            test.t.toFixed(2),
            test.pTwoSided.toPrecision(3),
            test.pOneSided.toPrecision(3),
          ],
        ]
      : [],
  );
}

function correlationSection({
  table: number,
  x,
  y,
  runs,
  averages,
  firstLeads,
  pairedT,
  bca,
}: CorrelationTable): string[] {
  const rows = [...Object.entries(runs), ["average", averages] as const];
  const span = ({ low, high }: Estimate): string => `${low.toFixed(4)} to ${high.toFixed(4)}`;
  const lines = [
    `Correlation with ${y} over checkpoints (as the paper's Table ${number})`,
    ...table(
      ["run", ...x],
      rows.map(([name, pair]) => [name, ...pair.map((r) => r.toFixed(4))]),
    ),
    `${x[0]} is higher in ${firstLeads} of ${rows.length - 1}, by ${signed(averages[0] - averages[1], 4)} on average.`,
    pairedT
      ? `t: one-sided p = ${pairedT.pOneSided.toPrecision(2)}, two-sided p = ${pairedT.pTwoSided.toPrecision(2)}, 95% interval ${span(pairedT.interval)}`
      : "t: needs two runs with unequal differences",
    bca ? `BCa: 95% interval ${span(bca)}` : "BCa: needs three runs with unequal differences",
  ];
  if (bca && pairedT && sideOfZero(bca) !== sideOfZero(pairedT.interval)) {
    lines.push("The two intervals disagree about zero. With few runs, the bootstrap's tends to be too narrow.");
  }
  return lines;
}

function signed(value: number | null, digits: number): string {
  return value === null ? NONE : `${value > 0 ? "+" : ""}${value.toFixed(digits)}`;
}

function signedPercent(share: number | null, digits: number): string {
  return share === null ? NONE : `${signed(100 * share, digits)}%`;
}

/** No rows give no lines. */
function table(header: string[], rows: string[][]): string[] {
  return rows.length === 0 ? [] : textTable([header, ...rows]);
}
