import type { Command } from "commander";
import { type DemoSettings, demo, demoSchema } from "../../library/demo.js";
import { summarise } from "../../report/summary.js";
import { addCommand, type Flags, printResult, reporter } from "../command.js";
import { addFlags } from "../flags.js";
import { describeTraining } from "./train.js";

export function addDemoCommand(program: Command): void {
  const description = "Download a small model, adapt it briefly to Irish, and study the run.";
  addFlags(addCommand(program, "demo", description, ["demo", "demo --offline"]), demoSchema).action(
    async ({ json, ...flags }: Flags<DemoSettings>) => {
      const { training, results, reportPath } = await demo(flags, { reporter });
      printResult(
        json,
        results,
        () => `${describeTraining(training)}\n\n${summarise(results)}\n\nReport: ${reportPath}`,
      );
    },
  );
}
