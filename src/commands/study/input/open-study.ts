// A study whose input has passed every check, with the measurements that all its target languages share.

import { textsInOrder } from "../../../data/corpus-sample.js";
import { attributionMeasurement } from "../../../measure/attribution.js";
import { driftMeasurement } from "../../../measure/drift.js";
import type { Measurement } from "../../../measure/measurement.js";
import { type FiringRecord, firingMeasurement } from "../../../measure/neurons.js";
import { firstWithin } from "../../../measure/passages.js";
import type { AttributionRecord, DriftRecord } from "../../../measure/records.js";
import { ATTRIBUTION_BYTES } from "../../../scoring/settings.js";
import type { Suite } from "../../../scoring/suite.js";
import type { StudyData } from "./data.js";
import type { StudyModels } from "./models.js";
import type { StudySettings } from "./settings.js";

type Measurements = Suite["measurements"] & {
  drift: Measurement<DriftRecord>;
  /** By language. */
  attribution: Map<string, Measurement<AttributionRecord>>;
  /** By language. Empty where there are too few languages to find neurons, unless it is experts that fire. */
  firing: Map<string, Measurement<FiringRecord>>;
};

export interface OpenStudy extends StudyModels, StudyData {
  settings: StudySettings;
  measurements: Measurements;
}

export function measurementsFor(settings: StudySettings, { base }: StudyModels, data: StudyData): Measurements {
  const compared = data.languages.length > 1 || base.architecture.experts ? data.languages : [];
  const {
    window,
    separateLines,
    firstTokens,
    attributionPoints: points,
    attributionBytes = ATTRIBUTION_BYTES,
  } = settings;
  const attribution: Measurements["attribution"] = new Map();
  for (const { name, drawn } of data.languages) {
    const passages = textsInOrder(firstWithin(drawn, attributionBytes));
    const options = { points, window, separateLines, firstTokens, label: `attribution (${name})` };
    if (passages.length > 0) attribution.set(name, attributionMeasurement(base, passages, options));
  }
  return {
    ...data.suite.measurements,
    drift: driftMeasurement(base),
    attribution,
    firing: new Map(compared.map(({ name, windows }) => [name, firingMeasurement(name, windows)])),
  };
}

export function finalOf({ checkpoints }: StudyModels): StudyModels["checkpoints"][number] {
  return checkpoints[checkpoints.length - 1];
}
