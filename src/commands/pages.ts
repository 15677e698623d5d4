// The pages. Each loads when it is first written, since the libraries that draw take most of a second to load.

import type { AttributionPage } from "../report/attribution.js";
import type { Comparison } from "./compare/index.js";
import type { ExperimentResults } from "./experiment/results.js";
import type { RepairResult } from "./repair/results.js";
import type { StudyResults } from "./study/results.js";
import type { SurveyResult } from "./survey/results.js";

/** Writes a page with its figures and tables, and gives its path. */
type Writer<Content> = (content: Content, directory: string) => Promise<string>;

export const writeReport: Writer<StudyResults> = async (...given) =>
  (await import("./study/page/write.js")).writeReport(...given);

/** Takes the page's own path. */
export const writeEarlyReport: Writer<StudyResults> = async (...given) =>
  (await import("./study/page/write.js")).writeEarlyReport(...given);

export const writeComparisonReport: Writer<Comparison> = async (...given) =>
  (await import("./compare/page.js")).writeComparisonReport(...given);

export const writeExperimentReport: Writer<ExperimentResults> = async (...given) =>
  (await import("./experiment/page/write.js")).writeExperimentReport(...given);

export const writeAttributionReport: Writer<AttributionPage> = async (...given) =>
  (await import("../report/attribution.js")).writeAttributionReport(...given);

export const writeSurveyReport: Writer<SurveyResult> = async (...given) =>
  (await import("./survey/page.js")).writeSurveyReport(...given);

export const writeRepairReport: Writer<RepairResult> = async (...given) =>
  (await import("./repair/page.js")).writeRepairReport(...given);
