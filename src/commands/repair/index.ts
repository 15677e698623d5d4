import { withBackend } from "../../backend/open.js";
import { noticePrecision } from "../../backend/settings.js";
import type { Lock } from "../../support/lock.js";
import { recordNotices } from "../../support/reporter.js";
import { parseUserSettings } from "../../support/settings.js";
import { writeRepairReport } from "../pages.js";
import type { CallOptions } from "../subject.js";
import { openRepair } from "./open.js";
import type { RepairResult } from "./results.js";
import { lockRepair, runRepair, saveRepair } from "./run.js";
import { type RepairSettings, repairSchema } from "./settings.js";

/**
 * Finds the blend of a base and a checkpoint that undoes most forgetting while it keeps the gain, and writes it. If none
 * passes its checks, the result is not `ok` and has no `modelPath`.
 */
export async function repair(given: RepairSettings, options: CallOptions = {}): Promise<RepairResult> {
  const settings = parseUserSettings(repairSchema, given, "repair");
  const reporter = recordNotices(options.reporter);
  noticePrecision(settings.precision, reporter);
  let lock: Lock | undefined;
  try {
    const { opened, measured } = await withBackend(settings, reporter, async (backend) => {
      const own = await openRepair(settings, backend, reporter);
      lock = await lockRepair(settings.out, reporter);
      return { opened: own, measured: await runRepair(own, backend, reporter) };
    });
    await lock?.confirm();
    const result = await saveRepair(opened, measured, reporter);
    await writeRepairReport(result, settings.out);
    return result;
  } finally {
    await lock?.release();
  }
}
