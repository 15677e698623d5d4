import { withBackend } from "../backend/open.js";
import { noticePrecision } from "../backend/settings.js";
import { openRepair } from "../repair/open.js";
import type { RepairResult } from "../repair/results.js";
import { runRepair, saveRepair } from "../repair/run.js";
import { type RepairSettings, repairSchema } from "../repair/settings.js";
import { recordNotices } from "../support/reporter.js";
import { parseUserSettings } from "../support/settings.js";
import { writeRepairReport } from "./pages.js";
import type { CallOptions } from "./subject.js";

/** Finds the blend of a base and a checkpoint that undoes most forgetting while it keeps the gain, and writes it. */
export async function repair(given: RepairSettings, options: CallOptions = {}): Promise<RepairResult> {
  const settings = parseUserSettings(repairSchema, given, "repair");
  const reporter = recordNotices(options.reporter);
  noticePrecision(settings.precision, reporter);
  const { opened, measured } = await withBackend(settings, reporter, async (backend) => {
    const own = await openRepair(settings, backend, reporter);
    return { opened: own, measured: await runRepair(own, backend, reporter) };
  });
  const result = await saveRepair(opened, measured, reporter);
  await writeRepairReport(result, settings.out);
  return result;
}
