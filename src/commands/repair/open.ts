// Everything about a repair that can be known before the long work.

import { join } from "node:path";
import type { Backend } from "../../backend/backend.js";
import { byteLengthOf } from "../../checkpoint/tensor.js";
import { derivativesCost } from "../../engine/derivatives.js";
import { lossRequests } from "../../measure/loss.js";
import { requireMemory, sweepKey } from "../../measure/measurement.js";
import { openPair } from "../../model/hybrid.js";
import { weightsDigest } from "../../model/model.js";
import { openSuite, Suite } from "../../scoring/suite.js";
import { Problems } from "../../support/errors.js";
import { digestOf, freeDiskBytes } from "../../support/files.js";
import { sum } from "../../support/lists.js";
import { checkOutputFolder } from "../../support/output-folder.js";
import type { Reporter } from "../../support/reporter.js";
import { formatBytes } from "../../support/settings.js";
import { type RepairLanguage, readLanguages, type Withheld } from "./languages.js";
import { holdsModel, MODEL_FOLDER, openWrittenModel } from "./model-folder.js";
import type { Part } from "./scores.js";
import { type BaseAndModel, blendOf, type CheckBlend, checksOn } from "./scores.js";
import type { CheckedSettings } from "./settings.js";

/** Two for each part, the fewest that give an interval. */
const FEWEST_ITEMS = 4;

/** A repair whose input has passed every check. */
export interface OpenRepair extends BaseAndModel {
  settings: CheckedSettings;
  languages: RepairLanguage[];
  /** The losses on two parts of the text, and the outcomes beyond loss. */
  texts: Record<Part, Suite>;
  checks: Suite;
  checkBlend: CheckBlend;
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
  const options = { base: pair?.base, models: pair ? [pair.model, pair.base] : [], views: () => ["centred"] as const };
  const checks = (await openSuite(settings, options, problems, reporter))?.suite;
  const counts = [
    ...(checks?.data.tasks ?? []).map(({ name, items }) => [name, items.length] as const),
    ...[...(checks?.data.pairs.values() ?? [])].map((own) => ["The parallel text", own.sentences[0].length] as const),
  ];
  for (const [name, count] of counts.filter(([, own]) => own < FEWEST_ITEMS)) {
    problems.add(
      `${name} has ${count} items. A repair needs ${FEWEST_ITEMS} to choose and report on separate ones. Give it more.`,
    );
  }
  if (!languages || !pair || !checks) throw problems.toError();
  const { base, model } = pair;
  const suiteOn = (part: Part): Suite => {
    const passages = new Map(languages.map((own) => [own.name, own[part]]));
    return new Suite({
      settings: { separateLines: settings.separateLines },
      base,
      passages,
      pairs: new Map(),
      tasks: [],
    });
  };
  const texts = { choice: suiteOn("choice"), heldOut: suiteOn("heldOut") };
  for (const suite of [checks, texts.choice]) await suite.check([base, model], backend, problems);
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
  const repair = {
    ...pair,
    settings,
    languages,
    texts,
    checks,
    checkBlend: checksOn(checks, pair, settings),
    hasModel,
  };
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

export function bytesOfBlend(pair: BaseAndModel): number {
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
