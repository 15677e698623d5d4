import { repair } from "../../commands/repair/index.js";
import type { RepairResult } from "../../commands/repair/results.js";
import type { RepairSettings } from "../../commands/repair/settings.js";
import { FAILED_CHECKS, type Flags, printResult, reporter } from "../command.js";
import { textsByLanguage } from "../flags.js";

type RepairFlags = Flags<
  Omit<RepairSettings, "keep" | "restore"> & Partial<Record<"keep" | "restore" | "task", string[]>>
>;

export async function runRepair(
  base: string,
  model: string,
  { json, keep, restore, task, ...flags }: RepairFlags,
): Promise<void> {
  const texts = {
    keep: textsByLanguage(keep, "--keep") ?? {},
    restore: textsByLanguage(restore, "--restore") ?? {},
  };
  const result = await repair({ ...flags, ...texts, base, model, tasks: task }, { reporter });
  printResult(json, result, describeRepair);
  if (!result.ok) process.exitCode = FAILED_CHECKS;
}

export function describeRepair({ findings, modelPath, reportPath }: RepairResult): string {
  const model = modelPath ? `Model: ${modelPath}` : "No model was written.";
  return [...findings.map((finding) => `- ${finding}`), "", model, `Report: ${reportPath}`].join("\n");
}
