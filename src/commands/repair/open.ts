// Everything about a repair that can be known before the long work.
import { join } from "node:path";
import type { Backend } from "../../backend/backend.js";
import { byteLengthOf } from "../../checkpoint/tensor.js";
import { derivativesCost } from "../../engine/derivatives.js";
import { lossRequests } from "../../measure/loss.js";
import { checkScoringMemory, requireMemory, sweepKey } from "../../measure/measurement.js";
import { openPair } from "../../model/hybrid.js";
import { weightsDigest } from "../../model/model.js";
import { Problems } from "../../support/errors.js";
import { digestOf, freeDiskBytes } from "../../support/files.js";
import { sum } from "../../support/lists.js";
import { checkOutputFolder } from "../../support/output-folder.js";
import type { Reporter } from "../../support/reporter.js";
import { formatBytes } from "../../support/settings.js";
import { type Check, loadChecks } from "./checks.js";
import { type Language, readLanguages, type Withheld } from "./languages.js";
import { holdsModel, MODEL_FOLDER, openWrittenModel } from "./model-folder.js";
import { blendOf, type Pair } from "./scores.js";
import type { CheckedSettings } from "./settings.js";

/** A repair whose input has passed every check. */
export interface OpenRepair extends Pair {
  settings: CheckedSettings;
  languages: Language[];
  checks: Check[];
  /** Whether a model is there already. Its weights can be checked only when the blend is chosen. */
  hasModel: boolean;
}

/** Reads the data and the models' headers. Throws one `InputError` that lists every problem. */
export async function openRepair(
  settings: CheckedSettings,
  backend: Backend,
  reporter: Reporter,
  withheld?: Withheld,
): Promise<OpenRepair> {
  const { out } = settings;
  const problems = new Problems("repair");
  await problems.attempt(() => checkOutputFolder(out, "repair"));
  const languages = await problems.attempt(() => readLanguages(settings, reporter, withheld));
  const pair = await problems.attempt(() => openPair(settings, reporter));
  const checks = await loadChecks(settings, pair ? [pair.model, pair.base] : [], problems, reporter);
  if (!languages || !pair) throw problems.toError();
  const { base, model } = pair;
  for (const { measurement } of checks) {
    for (const own of [base, model]) await problems.attempt(() => checkScoringMemory(measurement, own, backend));
  }
  await problems.attempt(async () => {
    const sample = await lossRequests(
      languages.flatMap(({ choice }) => choice),
      model,
      { base, separateLines: settings.separateLines },
    );
    requireMemory("a blend's slopes", derivativesCost(model.architecture, sample, backend.budget), backend);
  });

  const folder = join(out, MODEL_FOLDER);
  const hasModel = await holdsModel(folder);
  const repair = { ...pair, settings, languages, checks, hasModel };
  if (hasModel) await problems.attempt(async () => openWrittenModel(folder, await identityOf(repair), model, reporter));
  const [needed, room] = [bytesOfBlend(pair), await freeDiskBytes(out)];
  if (!hasModel && needed > room) {
    problems.add(
      `The model needs ${formatBytes(needed)} in ${out}, but that disk has ${formatBytes(room)} free. Make room.`,
    );
  }
  if (problems.any) throw problems.toError();
  return repair;
}

export function bytesOfBlend(pair: Pair): number {
  const { tensors } = blendOf(pair, "all:0.5");
  return sum([...tensors.values()].map(byteLengthOf));
}

export async function identityOf({ base, model, languages, settings }: OpenRepair): Promise<string> {
  const { retain, steps, batchBytes, precision = "float32" } = settings;
  const texts = languages.map(({ role, fit, choice }) => [role, fit, choice]);
  const models = [base, model].map(async (own) => [await weightsDigest(own), sweepKey(own)]);
  return digestOf([
    await Promise.all(models),
    texts,
    retain,
    steps,
    batchBytes,
    precision,
    ...(settings.separateLines ? [] : ["passages"]),
  ]);
}
