import { writeRepairReport } from "../pages.js";
import { libraryFunction } from "../run.js";
import { openRepair } from "./open.js";
import type { RepairResult } from "./results.js";
import { runRepair, saveRepair } from "./run.js";
import { repairSchema } from "./settings.js";

/**
 * Finds the blend of a base and a checkpoint that undoes most forgetting while it keeps the gain, and writes it. If none
 * passes its checks, the result is not `ok` and has no `modelPath`.
 */
export const repair = libraryFunction({ name: "repair", schema: repairSchema }, async (run): Promise<RepairResult> => {
  const { settings, caveats } = run;
  const { opened, measured } = await run.measuring(async (measurer) => {
    const own = await openRepair(settings, measurer.backend, caveats);
    await run.claim();
    return { opened: own, measured: await runRepair(own, measurer, caveats) };
  });
  const result = await saveRepair(opened, measured, caveats);
  await writeRepairReport(result, settings.out);
  return result;
});
