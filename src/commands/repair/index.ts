import { bulletList } from "../../report/sections.js";
import type { Content } from "../../report/text.js";
import { withScratchFolder } from "../../support/files.js";
import { FAILED_CHECKS, type Main, REPAIR } from "../declarations.js";
import { libraryFunction, mainOf } from "../run.js";
import { openRepair } from "./open.js";
import { saveRepair } from "./output.js";
import { healthTables, type RepairResult } from "./results.js";
import { runRepair } from "./run.js";

// For an experiment, which repairs its arms in a process of their own.
export { bytesOfBlend, identityOf, openRepair } from "./open.js";
export { saveRepair } from "./output.js";
export type { RepairResult } from "./results.js";
export { NothingAtStakeError, runRepair } from "./run.js";

/**
 * Finds the blend of a base and a checkpoint that undoes most forgetting while it keeps the gain, and writes it. If none
 * passes its checks, the result is not `ok` and has no `modelPath`.
 */
export const repair = libraryFunction(REPAIR, (run) =>
  withScratchFolder(async (scratch): Promise<RepairResult> => {
    const { settings, caveats } = run;
    const { opened, measured } = await run.measuring(async (measurer) => {
      const own = await openRepair(settings, measurer.backend, caveats, { scratch });
      await run.claim();
      return { opened: own, measured: await runRepair(own, measurer, caveats) };
    });
    const result = await saveRepair(opened, measured, caveats);
    await writeRepairPage(result, settings.out);
    return result;
  }),
);

/** The libraries that draw are loaded only now, so that they count in no run's memory. */
export async function writeRepairPage(result: RepairResult, out: string): Promise<void> {
  await (await import("./page.js")).writeRepairReport(result, out);
}

export function repairContent(result: RepairResult): Content {
  const { findings, verdict, modelPath, reportPath } = result;
  return [
    bulletList("findings", findings),
    ...healthTables(result),
    verdict,
    modelPath && `Model: ${modelPath}`,
    `Report: ${reportPath}`,
  ];
}

export const main: Main = mainOf(repair, repairContent, ({ ships }) => (ships === false ? FAILED_CHECKS : 0));
