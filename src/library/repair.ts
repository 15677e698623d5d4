import { join } from "node:path";
import { withBackend } from "../backend/open.js";
import { noticePrecision } from "../backend/settings.js";
import { exportModel } from "../model/export.js";
import { MODEL_FOLDER, openRepair, RESULTS_FILE } from "../repair/open.js";
import { REPAIR_FORMAT_VERSION, type RepairResult } from "../repair/results.js";
import { runRepair } from "../repair/run.js";
import { blendOf } from "../repair/scores.js";
import { type RepairSettings, repairSchema } from "../repair/settings.js";
import { writeAtomically } from "../support/files.js";
import { publishFolder } from "../support/output-folder.js";
import { recordNotices } from "../support/reporter.js";
import { parseUserSettings } from "../support/settings.js";
import { VERSION } from "../support/version.js";
import { writeRepairReport } from "./pages.js";
import type { CallOptions } from "./subject.js";

/** Finds the blend of a base and a checkpoint that undoes most forgetting while it keeps the gain, and writes it. */
export async function repair(given: RepairSettings, options: CallOptions = {}): Promise<RepairResult> {
  const settings = parseUserSettings(repairSchema, given, "repair");
  const { out } = settings;
  const reporter = recordNotices(options.reporter);
  noticePrecision(settings.precision, reporter);
  const { opened, findings } = await withBackend(settings, reporter, async (backend) => {
    const own = await openRepair(settings, backend, reporter);
    return { opened: own, findings: await runRepair(own, backend, reporter) };
  });
  const result: RepairResult = {
    formatVersion: REPAIR_FORMAT_VERSION,
    version: VERSION,
    ...findings,
    modelPath: join(out, MODEL_FOLDER),
    reportPath: join(out, "report.html"),
    notices: reporter.notices,
  };
  // Before the model, since this is what tells a later run that the model there is its own.
  await writeAtomically(join(out, RESULTS_FILE), `${JSON.stringify(result, null, 2)}\n`);
  if (!opened.hasModel) {
    const blend = blendOf(opened, result.take);
    await publishFolder(result.modelPath, (folder) => exportModel(blend, folder, reporter));
  }
  await writeRepairReport(result, out);
  return result;
}
