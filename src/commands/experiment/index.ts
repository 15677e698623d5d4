import { join } from "node:path";
import { writeAtomically } from "../../support/files.js";
import { lockFolder } from "../../support/lock.js";
import { claimOutputFolder } from "../../support/output-folder.js";
import { recordNotices } from "../../support/reporter.js";
import { parseUserSettings } from "../../support/settings.js";
import { writeExperimentReport } from "../pages.js";
import type { CallOptions } from "../subject.js";
import { openExperiment } from "./check.js";
import type { ExperimentResults } from "./results.js";
import { runExperiment } from "./run.js";
import { type Experiment, experimentSchema } from "./settings.js";

export interface ExperimentOutcome {
  results: ExperimentResults;
  reportPath: string;
}

/** Trains each arm from one recipe, scores them, and writes `experiment.json` and a report. */
export async function experiment(given: Experiment, options: CallOptions = {}): Promise<ExperimentOutcome> {
  const settings = parseUserSettings(experimentSchema, given, "experiment");
  const reporter = recordNotices(options.reporter);
  const caveats = recordNotices(reporter);
  const opened = await openExperiment(settings, caveats);
  await claimOutputFolder(settings.out, "experiment");
  const lock = await lockFolder(settings.out, reporter);
  try {
    const results = await runExperiment(opened, reporter, caveats);
    await writeAtomically(join(settings.out, "experiment.json"), `${JSON.stringify(results)}\n`);
    return { results, reportPath: await writeExperimentReport(results, settings.out) };
  } finally {
    await lock.release();
  }
}
