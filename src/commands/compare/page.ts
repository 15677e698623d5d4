// The page of a comparison: what each run gained for what it forgot.

import { tradeOffChart } from "../../report/charts.js";
import { counted } from "../../report/numbers.js";
import { writePage } from "../../report/page.js";
import { type Figure, notMeasured } from "../../report/sections.js";
import { numberedStyle } from "../../report/styles.js";
import { figure } from "../../scoring/wording.js";
import { VERSION } from "../../support/files.js";
import type { Comparison } from "./index.js";
import { scoresTable } from "./tables.js";

export function writeComparisonReport({ runs, notices }: Comparison, directory: string): Promise<string> {
  const named = Object.entries(runs);
  const spots = named.flatMap(([name, { gain, forgetting }], index) =>
    gain === null || forgetting === null ? [] : { style: numberedStyle(index, name), x: forgetting, y: gain },
  );
  const lacking = spots.length < named.length ? " Runs without the loss of two languages are left out." : "";
  const tradeOff: Figure = {
    kind: "figure",
    name: "gain-against-forgetting",
    title: "Gain against forgetting",
    caption: `Up and to the left is better. Each is a mean over a run’s languages, at its final checkpoint.${lacking}`,
    wide: true,
    chart: () => tradeOffChart(spots, { gained: "the new languages", forgotten: "the old languages" }),
  };
  const [[most], [least]] = [spots.toSorted((a, b) => b.y - a.y), spots.toSorted((a, b) => a.x - b.x)];
  const answer =
    spots.length > 1
      ? `${most.style.label} gained most (${figure(most.y)} bits per byte), and ${least === most ? "also" : least.style.label} forgot least (${figure(least.x)}).`
      : `${most ? `Only ${most.style.label}` : "No run"} has the loss of a new and an old language, so the runs compare by their other scores.`;
  const absent = notMeasured("Gain against forgetting needs the loss of two languages.", "--text LANG=FILE...");
  const content = [most ? tradeOff : absent, ...scoresTable(named)];
  const masthead = {
    kicker: "A comparison of studies",
    name: counted(named.length, "run"),
    answer,
    facts: {},
    notices,
  };
  return writePage(
    { ...masthead, version: VERSION },
    [{ id: "runs", title: "Gain and forgetting", content }],
    directory,
  );
}
