// The commands that read finished studies.

import { describeComparison } from "../../commands/compare/describe.js";
import { compare } from "../../commands/compare/index.js";
import { report } from "../../commands/study/index.js";
import { type Flags, printResult, reporter } from "../command.js";

export async function runCompare(directories: string[], { json, out }: Flags<{ out?: string }>): Promise<void> {
  printResult(
    json,
    await compare(directories, { out, reporter }),
    (result) => describeComparison(result) + (result.reportPath ? `\n\nReport: ${result.reportPath}` : ""),
  );
}

export async function runReport(directory: string, { json }: Flags<object>): Promise<void> {
  printResult(json, { report: await report(directory) }, (result) => `Report: ${result.report}`);
}
