// One thing that a study finds out: what it measures, what it concludes, and its part of the page. Its keys in
// `results.json` are in the `schema.ts` beside it. Every part is optional.

import type { StoredModel } from "../../model/model.js";
import type { Section, SectionItem } from "../../report/sections.js";
import type { Work } from "../../store/measurer.js";
import type { Reporter } from "../../support/reporter.js";
import type { Evidence } from "./evidence.js";
import type { TargetStudy } from "./first-step.js";
import type { CheckpointRecords, StudyRecords } from "./records.js";
import type { CheckpointResult, StudyResults } from "./results.js";

export interface Analysis {
  /** What it measures of the base, and of each checkpoint. */
  planModel?(study: TargetStudy, model: StoredModel, reporter: Reporter): Work<Partial<CheckpointRecords>> | undefined;
  /** What it measures once, for the first report. */
  planFinal?(study: TargetStudy, reporter: Reporter): Work<Partial<StudyRecords>>;
  /** What can wait until the swaps. */
  planControls?(study: TargetStudy, reporter: Reporter): Work<Partial<StudyRecords>> | undefined;
  /** Its keys in a checkpoint's results. */
  atCheckpoint?(evidence: Evidence, earlier: readonly CheckpointResult[]): Partial<CheckpointResult>;
  /** Its keys at the top. The `findings` and `verdicts` of all analyses are joined. */
  conclude?(evidence: Evidence, checkpoints: CheckpointResult[]): Partial<StudyResults>;
  /** Loaded with the first page, since the libraries that draw take most of a second to load. */
  page?(): Promise<AnalysisPage>;
  /** Whether its sections come again for each further target language. */
  isPerTarget?: boolean;
}

interface AnalysisPage {
  /** Its part of the first screen, where there is room for very little. */
  overview?(results: StudyResults): SectionItem[];
  sections?(results: StudyResults): Section[];
}
