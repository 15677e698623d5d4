import { EXPERIMENT, type Main } from "../declarations.js";
import { libraryFunction } from "../run.js";
import { openExperiment } from "./check.js";
import type { ExperimentResults } from "./results.js";
import { runExperiment } from "./run.js";
import type { Experiment } from "./settings.js";

export interface ExperimentOutcome {
  results: ExperimentResults;
  reportPath: string;
}

/** Trains each arm from one recipe, scores them, and writes `experiment.json` and a report. */
export const experiment = libraryFunction(EXPERIMENT, async (run): Promise<ExperimentOutcome> => {
  const { settings } = run;
  const opened = await openExperiment(settings, run.caveats, run.problems);
  await run.claim();
  const results = await run.save("experiment.json", await runExperiment(opened, run));
  return { results, reportPath: await (await import("./page.js")).writeExperimentReport(results, settings.out) };
});

export const main: Main = async (given: Experiment, { reporter }) => {
  const { results, reportPath } = await experiment(given, { reporter });
  const { summarise } = await import("./page.js");
  return { json: results, content: () => [...summarise(results), `Report: ${reportPath}`] };
};
