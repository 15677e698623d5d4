// A study whose input has passed every check, with the measurements that all its target languages share.
import { attributionMeasurement } from "../../../measure/attribution.js";
import { driftMeasurement } from "../../../measure/drift.js";
import { lossMeasurement } from "../../../measure/loss.js";
import type { Measurement } from "../../../measure/measurement.js";
import { type FiringRecord, firingMeasurement } from "../../../measure/neurons.js";
import type { AttributionRecord, DriftRecord } from "../../../measure/records.js";
import { RETRIEVAL_VIEWS, retrievalMeasurement } from "../../../measure/retrieval.js";
import { taskMeasurement } from "../../../measure/tasks.js";
import type { OutcomeMeasurements } from "../../../scoring/suite.js";
import type { StudyData } from "./data.js";
import type { StudyModels } from "./models.js";
import type { StudySettings } from "./settings.js";

export interface Measurements extends OutcomeMeasurements {
  drift: Measurement<DriftRecord>;
  /** By language. */
  attribution: Map<string, Measurement<AttributionRecord>>;
  /** By language. Empty where there are too few languages to find neurons, unless it is experts that fire. */
  firing: Map<string, Measurement<FiringRecord>>;
}

export interface OpenStudy extends StudyModels, StudyData {
  settings: StudySettings;
  measurements: Measurements;
}

export function measurementsFor(settings: StudySettings, { base }: StudyModels, data: StudyData): Measurements {
  const scored = data.languages.filter(({ lossDocuments }) => lossDocuments.length > 0);
  const compared = data.languages.length > 1 || base.architecture.experts ? data.languages : [];
  const { window, separateLines, firstTokens, attributionPoints: points } = settings;
  const views = RETRIEVAL_VIEWS.filter((view) => view !== settings.pooling);
  return {
    retrieval: new Map(
      data.targets.flatMap(({ name, parallel }) =>
        parallel
          ? [[name, retrievalMeasurement(parallel, settings, (model) => (model.isHybrid ? ["centred"] : views), base)]]
          : [],
      ),
    ),
    drift: driftMeasurement(base),
    tasks: new Map(data.tasks.map((task) => [task.name, taskMeasurement(task, base)])),
    loss: new Map(
      scored.map(({ name, lossDocuments }) => [
        name,
        lossMeasurement(lossDocuments, { window, base, separateLines, label: `loss (${name})` }),
      ]),
    ),
    attribution: new Map(
      scored
        .filter(({ attributionDocuments }) => attributionDocuments.length > 0)
        .map(({ name, attributionDocuments }) => [
          name,
          attributionMeasurement(base, attributionDocuments, {
            points,
            window,
            separateLines,
            firstTokens,
            label: `attribution (${name})`,
          }),
        ]),
    ),
    firing: new Map(compared.map(({ name, windows }) => [name, firingMeasurement(name, windows)])),
  };
}

export function finalOf({ checkpoints }: StudyModels): StudyModels["checkpoints"][number] {
  return checkpoints[checkpoints.length - 1];
}
