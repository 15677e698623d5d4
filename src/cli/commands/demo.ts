import type { Command } from "commander";
import { type DemoSettings, demo, demoSchema } from "../../library/demo.js";
import { summarise } from "../../study/page/summary.js";
import { addCommand, type Flags, printResult, reporter } from "../command.js";
import { addFlags } from "../flags.js";
import { describeRepair } from "./repair.js";

export function addDemoCommand(program: Command): void {
  const description = "Download a small model, adapt it briefly to Catalan, study the run, and repair it.";
  addFlags(addCommand(program, "demo", description, ["demo", "demo --offline"]), demoSchema).action(
    async ({ json, ...flags }: Flags<DemoSettings>) => {
      const { repaired, results, reportPath } = await demo(flags, { reporter });
      printResult(
        json,
        results,
        () => `${summarise(results)}\n\nThe repair\n${describeRepair(repaired)}\n\nThe study: ${reportPath}`,
      );
    },
  );
}
