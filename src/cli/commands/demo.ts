import { type DemoSettings, demo } from "../../commands/demo.js";
import { summarise } from "../../commands/study/page/summary.js";
import { type Flags, printResult, reporter } from "../command.js";
import { describeRepair } from "./repair.js";

export async function runDemo({ json, ...flags }: Flags<DemoSettings>): Promise<void> {
  const { repaired, results, reportPath } = await demo(flags, { reporter });
  printResult(
    json,
    results,
    () => `${summarise(results)}\n\nThe repair\n${describeRepair(repaired)}\n\nThe study: ${reportPath}`,
  );
}
