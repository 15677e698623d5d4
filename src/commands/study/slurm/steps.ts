// A study as numbered steps: 0 finds the hub and the neurons, then come the parts, and the last writes the report.
// The store's keys need every weight hashed, which is too much for a login node. So a step has a key of its own, from
// the sizes and times of the files. It only decides what is submitted: the jobs go by the store's keys.

import { stampOfFolder } from "../../../checkpoint/series.js";
import type { JobKind, JobStep } from "../../../cluster/slurm/queue.js";
import { everyMeasurement } from "../../../scoring/suite.js";
import { digestOf, VERSION } from "../../../support/files.js";
import { finalOf, type OpenStudy } from "../input/open-study.js";
import { recordedSettings } from "../input/settings.js";
import { partNames } from "../plan.js";

export function stageOf(step: number, steps: readonly JobStep[]): JobKind {
  return step === 0 ? "first" : step === steps.length - 1 ? "report" : "parts";
}

/** Of the sentences, the tasks and the texts as they are measured. Reads no weights. */
export async function dataDigest(study: OpenStudy): Promise<string> {
  const measurements = [...everyMeasurement(study.measurements), ...study.measurements.firing.values()];
  const identities = [];
  for (const measurement of measurements) identities.push(await measurement.identity(finalOf(study).model));
  return digestOf(identities);
}

export async function stepsOf(study: OpenStudy, data: string, notices: readonly string[]): Promise<JobStep[]> {
  const recorded = recordedSettings(study.settings);
  const { name: _name, margin: _margin, out: _out, checkpoints: _checkpoints, skip: _skip, ...measured } = recorded;
  const models = [...study.checkpoints.map(({ model }) => model), study.base];
  const stamps = await Promise.all(
    models.map(async ({ checkpoint }) => [checkpoint.source, ...(await stampOfFolder(checkpoint.directory))]),
  );
  const first = digestOf([VERSION, measured, data, stamps.slice(-2)]);
  const parts = partNames(study).map((name, part) => ({
    name,
    key: digestOf([first, stamps[part], part === study.checkpoints.length]),
  }));
  const shown = [recorded, study.checkpoints.map(({ step }) => step), study.skipped, notices];
  return [
    { name: "the hub and the neurons", key: first },
    ...parts,
    { name: "the report", key: digestOf([parts, shown]) },
  ];
}
