import { bulletList } from "../../report/sections.js";
import { VERSION } from "../../support/files.js";
import { type Main, SURVEY } from "../declarations.js";
import { libraryFunction, mainOf } from "../run.js";
import { openSurvey } from "./open.js";
import { answerOf, extendCommands, findingsOf, SURVEY_FORMAT_VERSION, type SurveyResult } from "./results.js";
import { runSurvey } from "./run.js";
import { footnotesOf, wholeTable } from "./table.js";

export { extensionCostsOf } from "./training-cost.js";

/** Sets base models of any families side by side on the same text: their tokens, loss, retrieval, tasks and cost. */
export const survey = libraryFunction(SURVEY, async (run): Promise<SurveyResult> => {
  const { settings, caveats } = run;
  const scores = await run.measuring(async (measurer) => {
    const opened = await openSurvey(run, measurer.backend);
    await run.claim();
    return runSurvey(opened, measurer, caveats);
  });
  const result: SurveyResult = {
    formatVersion: SURVEY_FORMAT_VERSION,
    version: VERSION,
    ...scores,
    findings: findingsOf(scores),
    reportPath: null,
    notices: caveats.notices,
  };
  if (settings.out === undefined) return result;
  const { writeSurveyReport } = await import("./page.js");
  return run.save("survey.json", { ...result, reportPath: await writeSurveyReport(result, settings.out) });
});

export const main: Main = mainOf(survey, (result) => [
  wholeTable(result),
  ...footnotesOf(result),
  bulletList("findings", result.findings),
  ...extendCommands(result),
  answerOf(result),
  result.reportPath ? `Report: ${result.reportPath}` : "With --out DIR, the curves are drawn and the results kept.",
]);
