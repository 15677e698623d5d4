// The library. Everything exported here keeps working in later releases; nothing else is public.

export type { Comparison } from "./compare/comparison.js";
export type { ExperimentResults } from "./experiment/results.js";
export type { Experiment } from "./experiment/settings.js";
export { readExperimentFile } from "./experiment/settings.js";
export { type AttributeResult, type AttributeSettings, attribute } from "./library/attribute.js";
export { type DoctorResult, type DoctorSettings, doctor } from "./library/doctor.js";
export { type DriftResult, type DriftSettings, drift } from "./library/drift.js";
export {
  type EvaluateResult,
  type EvaluateSettings,
  evaluate,
  type LossResult,
  type LossSettings,
} from "./library/evaluate.js";
export { type ExperimentOutcome, experiment } from "./library/experiment.js";
export { type NeuronsResult, type NeuronsSettings, neurons } from "./library/neurons.js";
export { repair } from "./library/repair.js";
export { type RetrieveResult, type RetrieveSettings, retrieve } from "./library/retrieve.js";
export {
  check,
  compare,
  measureShard,
  report,
  type StudyOptions,
  type StudyOutcome,
  study,
  submitStudy,
  type WorkDone,
} from "./library/study.js";
export type { CallOptions } from "./library/subject.js";
export { survey } from "./library/survey.js";
export { type SwapResult, type SwapSettings, swap } from "./library/swap.js";
export type { RepairResult } from "./repair/results.js";
export type { RepairSettings } from "./repair/settings.js";
export type { CheckResult } from "./study/input/check.js";
export type { Study } from "./study/input/settings.js";
export { readStudyFile } from "./study/input/study-file.js";
export { readResults } from "./study/read-results.js";
export type { StudyResults } from "./study/results.js";
export type { Submission } from "./study/slurm/submit.js";
export { InputError } from "./support/errors.js";
export type { Progress, Reporter } from "./support/reporter.js";
export type { SurveyResult } from "./survey/results.js";
export type { SurveySettings } from "./survey/settings.js";
export type { Recipe } from "./train/recipe.js";
export { readRecipe } from "./train/recipe.js";
export { type TrainingOptions, type TrainingResult, train } from "./train/train.js";
