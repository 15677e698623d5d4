// The commands that read finished studies.

import type { Command } from "commander";
import { describeComparison } from "../../compare/describe.js";
import { compare, report } from "../../library/study.js";
import { addCommand, type Flags, printResult, reporter } from "../command.js";

export function addCompareCommand(program: Command): void {
  addCommand(program, "compare <DIR...>", "Set studies side by side, with tests across runs.", [
    "compare irish-study basque-study --out compared",
  ])
    .option("--out <DIR>", "Also write a page that plots gain against forgetting.")
    .action(async (directories: string[], { json, out }: Flags<{ out?: string }>) => {
      printResult(
        json,
        await compare(directories, { out, reporter }),
        (result) => describeComparison(result) + (result.reportPath ? `\n\nReport: ${result.reportPath}` : ""),
      );
    });
}

export function addReportCommand(program: Command): void {
  addCommand(program, "report <DIR>", "Write a study's report, figures and tables again from its results.json.", [
    "report my-study",
  ]).action(async (directory: string, { json }: Flags<object>) => {
    printResult(json, { report: await report(directory) }, (result) => `Report: ${result.report}`);
  });
}
