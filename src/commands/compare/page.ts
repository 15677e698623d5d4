// The page of a comparison: what each run gained for what it forgot.

import * as Plot from "@observablehq/plot";
import { BOTTOM_AXIS, valueAxis } from "../../report/charts.js";
import { counted } from "../../report/numbers.js";
import { writePage } from "../../report/page.js";
import { bulletList, notMeasured, type SectionItem } from "../../report/sections.js";
import { GREY, numberedStyle } from "../../report/styles.js";
import { VERSION } from "../../support/files.js";
import type { Comparison, RunSummary } from "./index.js";
import { scoresTable } from "./tables.js";

export function writeComparisonReport({ runs, notices }: Comparison, directory: string): Promise<string> {
  const named = Object.entries(runs);
  const content = [
    ...(notices.length > 0 ? [bulletList("caution", notices)] : []),
    tradeFigure(named),
    ...scoresTable(named),
  ];
  const masthead = {
    kicker: "A comparison of studies",
    name: counted(named.length, "run"),
    facts: {},
    version: VERSION,
  };
  return writePage(masthead, [{ id: "runs", title: "Gain and forgetting", content }], directory);
}

function tradeFigure(runs: [string, RunSummary][]): SectionItem {
  const series = runs.flatMap(([name, { gain, forgetting }], index) =>
    gain === null || forgetting === null
      ? []
      : { style: { ...numberedStyle(index, name), markOnly: true }, point: { x: forgetting, y: gain } },
  );
  if (series.length === 0)
    return notMeasured("Gain against forgetting needs the loss of two languages.", "--text LANG=FILE...");
  const lacking = series.length < runs.length ? " Runs without the loss of two languages are left out." : "";
  return {
    kind: "figure",
    name: "gain-against-forgetting",
    title: "Gain against forgetting",
    caption: `Up and to the left is better. Each is a mean over a run’s languages, at its final checkpoint.${lacking}`,
    wide: true,
    chart: () => ({
      plot: {
        height: 340,
        x: {
          ...valueAxis("Forgetting: rise of the other languages’ loss (bits per byte)", { zero: true }),
          ...BOTTOM_AXIS,
          inset: 10,
        },
        y: valueAxis("Gain: fall of the new languages’ loss (bits per byte)", { zero: true }),
        marks: [
          Plot.ruleX([0], { stroke: GREY }),
          Plot.ruleY([0], { stroke: GREY }),
          series.map(({ style: { colour, symbol, label }, point }) =>
            Plot.dot([point], { x: "x", y: "y", fill: colour, symbol, r: 6, title: () => label }),
          ),
        ],
      },
      legend: series.map(({ style }) => style),
    }),
  };
}
