import { writeExperimentReport } from "../pages.js";
import { libraryFunction } from "../run.js";
import { openExperiment } from "./check.js";
import type { ExperimentResults } from "./results.js";
import { runExperiment } from "./run.js";
import { experimentSchema } from "./settings.js";

export interface ExperimentOutcome {
  results: ExperimentResults;
  reportPath: string;
}

/** Trains each arm from one recipe, scores them, and writes `experiment.json` and a report. */
export const experiment = libraryFunction(
  { name: "experiment", schema: experimentSchema },
  async (run): Promise<ExperimentOutcome> => {
    const { settings } = run;
    const opened = await openExperiment(settings, run.caveats, run.problems);
    await run.claim();
    const results = await run.save("experiment.json", await runExperiment(opened, run));
    return { results, reportPath: await writeExperimentReport(results, settings.out) };
  },
);
