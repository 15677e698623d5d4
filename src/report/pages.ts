// The four pages. Each loads when it is first written, since the libraries that draw take most of a second to load.
import type { ExperimentResults } from "../experiment/results.js";
import type { RepairResult } from "../repair/results.js";
import type { StudyResults } from "../study/results.js";
import type { AttributionPage } from "./attribution.js";

/** Writes a page with its figures and tables, and gives its path. */
type Writer<Content> = (content: Content, directory: string) => Promise<string>;

export const writeReport: Writer<StudyResults> = async (...given) => (await import("./write.js")).writeReport(...given);

export const writeExperimentReport: Writer<ExperimentResults> = async (...given) =>
  (await import("./experiment/write.js")).writeExperimentReport(...given);

export const writeAttributionReport: Writer<AttributionPage> = async (...given) =>
  (await import("./attribution.js")).writeAttributionReport(...given);

export const writeRepairReport: Writer<RepairResult> = async (...given) =>
  (await import("./repair.js")).writeRepairReport(...given);
