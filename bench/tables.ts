// A case's result as Markdown tables, which read well in a terminal too.
import { formatBytes } from "../dist/support/settings.js";
import type { CaseResult } from "./case.js";
import type { Finding } from "./findings.js";

function table(header: string[], rows: string[][]): string[] {
  if (rows.length === 0) return [];
  const widths = header.map((title, column) => Math.max(title.length, ...rows.map((row) => row[column].length)));
  const line = (cells: string[]): string =>
    `| ${cells.map((cell, column) => cell.padEnd(widths[column])).join(" | ")} |`;
  return [[header, widths.map((width) => "-".repeat(width)), ...rows].map(line).join("\n")];
}

function findingRow({ label, value, unit, atLeast, atMost, met }: Finding, isValid: boolean): string[] {
  const shown = (figure: number): string =>
    unit === "bytes" ? formatBytes(figure) : unit === "count" ? String(figure) : `${figure.toFixed(2)}×`;
  const target = atLeast ? `at least ${shown(atLeast)}` : atMost !== undefined ? `at most ${shown(atMost)}` : "";
  const verdict = met === null ? "" : met ? "met" : "MISSED";
  return [label, shown(value), target, isValid ? verdict : "VOID: the answers differ"];
}

export function describeCase(name: string, { work, standings, agreements, findings }: CaseResult): string {
  const isValid = agreements.every(({ agrees }) => agrees);
  return [
    `## ${name}`,
    work,
    ...table(
      ["Contender", "Median (s)", "Runs (s)", "Peak memory"],
      standings.map(({ name: contender, seconds, runs, peakBytes }) => [
        contender,
        seconds.toFixed(2),
        runs.map((run) => run.seconds.toFixed(2)).join(", "),
        formatBytes(peakBytes),
      ]),
    ),
    ...table(
      ["Peer", "Answer", "Values", "Difference", "Limit", "Agrees"],
      agreements.map(({ peer, measure, values, difference, limit, agrees }) => [
        peer,
        measure,
        String(values),
        difference.toExponential(1),
        limit.toExponential(0),
        agrees ? "yes" : "NO",
      ]),
    ),
    ...table(
      ["Figure", "Measured", "Target", "Verdict"],
      findings.map((row) => findingRow(row, isValid)),
    ),
    "",
  ].join("\n\n");
}
