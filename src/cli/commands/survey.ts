import { survey } from "../../commands/survey/index.js";
import type { SurveyResult } from "../../commands/survey/results.js";
import type { SurveySettings } from "../../commands/survey/settings.js";
import { footnotesOf, groupsOf } from "../../commands/survey/table.js";
import { textOf } from "../../report/numbers.js";
import type { Cell } from "../../report/sections.js";
import { oneLine } from "../../report/sections.js";
import { type Flags, printResult, reporter, table } from "../command.js";
import { textsByLanguage } from "../flags.js";

type SurveyFlags = Flags<
  Omit<SurveySettings, "text" | "corpus"> & Partial<Record<"text" | "corpus" | "task", string[]>>
>;

export async function runSurvey(models: string[], { json, text, corpus, task, ...flags }: SurveyFlags): Promise<void> {
  const texts = { text: textsByLanguage(text) ?? {}, corpus: textsByLanguage(corpus, "--corpus") };
  printResult(json, await survey({ ...flags, ...texts, models, tasks: task }, { reporter }), describeSurvey);
}

function describeSurvey(result: SurveyResult): string {
  const models = Object.keys(result.models);
  const cellText = (cell: Cell): string => (cell === null || typeof cell === "string" ? (cell ?? "") : textOf(cell));
  const rows = groupsOf(result).flatMap((group) => [
    [group.title, ...models.map(() => "")],
    ...group.rows.map(({ label, cells }) => [`  ${label}`, ...cells.map(cellText)]),
  ]);
  const paragraphs = [
    table([["", ...models], ...rows].map((row) => row.map(oneLine))),
    footnotesOf(result).map(oneLine).join("\n"),
    result.findings.map((finding) => `- ${oneLine(finding)}`).join("\n"),
    result.reportPath ? `Report: ${result.reportPath}` : "With --out DIR, the curves are drawn and the results kept.",
  ];
  return paragraphs.filter(Boolean).join("\n\n");
}
