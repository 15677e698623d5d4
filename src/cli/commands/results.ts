// The commands that read finished studies.
import type { Command } from "commander";
import { report } from "../../library/study.js";
import { compareStudies } from "../../study/compare/compare.js";
import { describeComparison } from "../../study/compare/describe.js";
import { addCommand, type Flags, printResult, reporter } from "../command.js";

export function addCompareCommand(program: Command): void {
  addCommand(program, "compare <DIR...>", "Set studies side by side, with tests across runs.", [
    "compare irish-study basque-study",
  ]).action(async (directories: string[], { json }: Flags<object>) => {
    printResult(json, await compareStudies(directories, { reporter }), describeComparison);
  });
}

export function addReportCommand(program: Command): void {
  addCommand(program, "report <DIR>", "Write a study's report, figures and tables again from its results.json.", [
    "report my-study",
  ]).action(async (directory: string, { json }: Flags<object>) => {
    printResult(json, { report: await report(directory) }, (result) => `Report: ${result.report}`);
  });
}
