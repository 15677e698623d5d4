// A study as numbered steps: 0 finds the hub and the neurons, then come the parts, and the last writes the report.
// The store's keys need every weight hashed, which is too much for a login node. So a step has a key of its own, from
// the sizes and times of the files. It only decides what is submitted: the jobs go by the store's keys.
import { readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import type { StoredModel } from "../../model/model.js";
import { digestOf } from "../../support/digest.js";
import { VERSION } from "../../support/version.js";
import { finalOf, type OpenStudy } from "../instruments.js";
import { partNames } from "../plan.js";
import { recordedSettings } from "../settings.js";

export interface Step {
  name: string;
  key: string;
}

export const STAGES = ["first", "parts", "report"] as const;

/** One call of sbatch. */
export type Stage = (typeof STAGES)[number];

const MODEL_FILE = /\.(safetensors|bin|json|model|txt)$/;

export function stageOf(step: number, steps: readonly Step[]): Stage {
  return step === 0 ? "first" : step === steps.length - 1 ? "report" : "parts";
}

/** Of the sentences, the tasks and the texts as they are measured. Reads no weights. */
export async function dataDigest(study: OpenStudy): Promise<string> {
  const { retrieval, tasks, loss, firing } = study.instruments;
  const measurements = [retrieval, ...tasks.values(), ...loss.values(), ...firing.values()];
  const identities = [];
  for (const measurement of measurements) identities.push(await measurement.identity(finalOf(study).model));
  return digestOf(identities);
}

export async function stepsOf(study: OpenStudy, data: string, notices: readonly string[]): Promise<Step[]> {
  const recorded = recordedSettings(study.settings);
  const { name: _name, margin: _margin, out: _out, checkpoints: _checkpoints, skip: _skip, ...measured } = recorded;
  const models = [...study.checkpoints.map(({ model }) => model), study.base];
  const stamps = await Promise.all(models.map(stampOf));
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

async function stampOf({ checkpoint }: StoredModel): Promise<unknown[]> {
  const stamp: unknown[] = [checkpoint.source];
  for (const name of (await readdir(checkpoint.directory)).filter((entry) => MODEL_FILE.test(entry)).sort()) {
    const file = await stat(join(checkpoint.directory, name)).catch(() => undefined);
    stamp.push(name, file?.size, file?.mtimeMs);
  }

  return stamp;
}
