// The library. Everything exported here keeps working in later releases; nothing else is public.

export { type AttributeResult, type AttributeSettings, attribute } from "./commands/attribute.js";
export { type Comparison, compare } from "./commands/compare/index.js";
export { type DoctorResult, type DoctorSettings, doctor } from "./commands/doctor.js";
export { type DriftResult, type DriftSettings, drift } from "./commands/drift.js";
export {
  type EvaluateResult,
  type EvaluateSettings,
  evaluate,
  type LossResult,
  type LossSettings,
} from "./commands/evaluate.js";
export { type ExperimentOutcome, experiment } from "./commands/experiment/index.js";
export type { ExperimentResults } from "./commands/experiment/results.js";
export { type Experiment, readExperimentFile } from "./commands/experiment/settings.js";
export { type ExtendSettings, extend } from "./commands/extend/index.js";
export type { ExtendResult } from "./commands/extend/results.js";
export { type HealthOptions, type HealthSettings, health } from "./commands/health/index.js";
export type { HealthResult } from "./commands/health/results.js";
export { type NeuronsResult, type NeuronsSettings, neurons } from "./commands/neurons.js";
export { repair } from "./commands/repair/index.js";
export type { RepairResult } from "./commands/repair/results.js";
export type { RepairSettings } from "./commands/repair/settings.js";
export { type RetrieveResult, type RetrieveSettings, retrieve } from "./commands/retrieve.js";
export type { CallOptions } from "./commands/run.js";
export { type SampleResult, type SampleSettings, sample } from "./commands/sample.js";
export {
  check,
  measureShard,
  report,
  type StudyOptions,
  type StudyOutcome,
  study,
  submitStudy,
  type WorkDone,
} from "./commands/study/index.js";
export type { CheckResult } from "./commands/study/input/check.js";
export { readStudyFile, type Study } from "./commands/study/input/settings.js";
export { readResults, type StudyResults } from "./commands/study/results.js";
export type { Submission } from "./commands/study/slurm/submit.js";
export { survey } from "./commands/survey/index.js";
export type { SurveyResult } from "./commands/survey/results.js";
export type { SurveySettings } from "./commands/survey/settings.js";
export { type SwapResult, type SwapSettings, swap } from "./commands/swap.js";
export { InputError } from "./support/errors.js";
export type { Progress, Reporter } from "./support/reporter.js";
export { type Recipe, readRecipe } from "./train/recipe.js";
export { type TrainingOptions, type TrainingResult, train } from "./train/train.js";
