import { join } from "node:path";
import { withBackend } from "../../backend/open.js";
import { noticePrecision } from "../../backend/settings.js";
import { jsonText, VERSION, writeAtomically } from "../../support/files.js";
import { recordNotices, silentReporter } from "../../support/reporter.js";
import { parseUserSettings } from "../../support/settings.js";
import { writeSurveyReport } from "../pages.js";
import type { CallOptions } from "../subject.js";
import { openSurvey } from "./open.js";
import { findingsOf, SURVEY_FORMAT_VERSION, type SurveyResult } from "./results.js";
import { runSurvey } from "./run.js";
import { type SurveySettings, surveySchema } from "./settings.js";

/** Sets base models of any families side by side on the same text: their tokens, loss, retrieval, tasks and cost. */
export async function survey(given: SurveySettings, options: CallOptions = {}): Promise<SurveyResult> {
  const settings = parseUserSettings(surveySchema, given, "survey");
  const { reporter = silentReporter } = options;
  const caveats = recordNotices(reporter);
  noticePrecision(settings.precision, caveats);
  const scores = await withBackend(settings, caveats, async (backend) =>
    runSurvey(await openSurvey(settings, backend, caveats), backend, { reporter, caveats }),
  );
  const result: SurveyResult = {
    formatVersion: SURVEY_FORMAT_VERSION,
    version: VERSION,
    ...scores,
    findings: findingsOf(scores),
    reportPath: null,
    notices: caveats.notices,
  };
  if (settings.out === undefined) return result;
  const written = { ...result, reportPath: await writeSurveyReport(result, settings.out) };
  await writeAtomically(join(settings.out, "survey.json"), jsonText(written));
  return written;
}
