import type { Command } from "commander";
import { repair } from "../../library/repair.js";
import type { RepairResult } from "../../repair/results.js";
import { type RepairSettings, repairSchema } from "../../repair/settings.js";
import { addCommand, type Flags, printResult, reporter } from "../command.js";
import { addFlags, addTaskFlag, textsByLanguage } from "../flags.js";

type RepairFlags = Flags<
  Omit<RepairSettings, "keep" | "restore"> & Partial<Record<"keep" | "restore" | "task", string[]>>
>;

export function addRepairCommand(program: Command): void {
  const description = "Blend a checkpoint with its base, so as to undo the forgetting and keep the gain.";
  const command = addCommand(program, "repair <BASE> <MODEL>", description, [
    "repair base run/checkpoint-900 --keep gle=irish.txt --restore eng=english.txt --out repaired",
    "repair base run/checkpoint-900 --keep gle=irish.txt --restore eng=english.txt fra=french.txt --retain 0.9 --task sib200:sib200/gle_Latn --out repaired",
  ]);
  addFlags(command, repairSchema, {
    omit: ["base", "model", "tasks"],
    values: { keep: "LANG=FILE...", restore: "LANG=FILE...", parallel: "FILE..." },
  });
  addTaskFlag(command).action(
    async (base: string, model: string, { json, keep, restore, task, ...flags }: RepairFlags) => {
      const texts = {
        keep: textsByLanguage(keep, "--keep") ?? {},
        restore: textsByLanguage(restore, "--restore") ?? {},
      };
      printResult(json, await repair({ ...flags, ...texts, base, model, tasks: task }, { reporter }), describeRepair);
    },
  );
}

export function describeRepair({ findings, modelPath, reportPath }: RepairResult): string {
  return [...findings.map((finding) => `- ${finding}`), "", `Model: ${modelPath}`, `Report: ${reportPath}`].join("\n");
}
