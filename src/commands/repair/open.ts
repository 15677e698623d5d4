// Everything about a repair that can be known before the long work.

import { join } from "node:path";
import type { Backend } from "../../backend/backend.js";
import { byteLengthOf } from "../../checkpoint/tensor.js";
import { derivativesCost } from "../../engine/derivatives.js";
import { lossRequests } from "../../measure/loss.js";
import { requireMemory, sweepKey } from "../../measure/measurement.js";
import { weightsDigest } from "../../model/model.js";
import { openSuite, Suite } from "../../scoring/suite.js";
import { Problems } from "../../support/errors.js";
import { digestOf, readJsonIfPresent } from "../../support/files.js";
import { sum } from "../../support/lists.js";
import { checkOutputFolder, requireDiskSpace } from "../../support/output-folder.js";
import type { Reporter } from "../../support/reporter.js";
import { type Blends, blendOf, openBlends } from "./blends.js";
import { type NamedText, readTexts, type Withheld } from "./languages.js";
import { holdsModel, MODEL_FOLDER, openWrittenModel } from "./output.js";
import { type Choice, RESULTS_FILE, type RepairResult } from "./results.js";
import { type Inspect, inspectorOf } from "./scores.js";
import type { CheckedSettings } from "./settings.js";

/** Two for each part, the fewest that give an interval. */
const FEWEST_ITEMS = 4;

/** A repair whose input has passed every check. */
export interface OpenRepair extends Blends {
  settings: CheckedSettings;
  texts: NamedText[];
  /** The outcomes beyond loss that the user asked for. */
  checks: Suite;
  inspect: Inspect;
  /** Whether a model is there already. Its weights can be checked only when the blend is chosen. */
  hasModel: boolean;
}

/** Reads the data and the models' headers. Throws one `InputError` that lists every problem. `--add` needs `scratch`. */
export async function openRepair(
  settings: CheckedSettings,
  backend: Backend,
  reporter: Reporter,
  { scratch = "", ...withheld }: Withheld & { scratch?: string } = {},
): Promise<OpenRepair> {
  const { out, separateLines } = settings;
  const problems = new Problems("repair");
  await problems.attempt(() => checkOutputFolder(out, "repair"));
  const texts = await problems.attempt(() => readTexts(settings, reporter, withheld));
  const pair = await problems.attempt(() => openBlends(settings, scratch, reporter));
  const options = { base: pair?.base, models: pair ? [pair.model, pair.base] : [], views: () => ["centred"] as const };
  const checks = (await openSuite(settings, options, problems, reporter))?.suite;
  const counts = [
    ...(checks?.data.tasks ?? []).map(({ name, items }) => [name, items.length] as const),
    ...[...(checks?.data.pairs.values() ?? [])].map((own) => ["The parallel text", own.sentences[0].length] as const),
  ];
  for (const [name, count] of counts.filter(([, own]) => own < FEWEST_ITEMS))
    problems.add(`${name} has ${count} items. A repair needs ${FEWEST_ITEMS} to choose and report on separate ones.`);
  if (!texts || !pair || !checks) throw problems.toError();
  const { base, model } = pair;
  await checks.check([base, model], backend, problems);
  const passages = new Map(texts.map(({ name, choice }) => [name, choice]));
  await new Suite({ base, passages, settings: { separateLines } }).check([base, model], backend, problems);
  await problems.attempt(async () => {
    const sample = await lossRequests([...passages.values()].flat(), model, { base, separateLines });
    requireMemory("a blend's slopes", derivativesCost(model.architecture, sample, backend.budget), backend);
  });

  const folder = join(out, MODEL_FOLDER);
  const [inspect, hasModel] = [inspectorOf(checks, pair, settings, reporter), await holdsModel(folder)];
  const repair = { ...pair, settings, texts, checks, inspect, hasModel };
  await problems.attempt(async () => {
    if (hasModel) await openWrittenModel(folder, (await identityOf(repair)).identity, model, reporter);
    else await requireDiskSpace(out, bytesOfBlend(pair));
  });
  if (problems.any) throw problems.toError();
  return repair;
}

export function bytesOfBlend(pair: Blends): number {
  const { tensors } = blendOf(pair, "all:0.5");
  return sum([...tensors.values()].map(byteLengthOf));
}

/**
 * The identity is equal for repairs that trace the same frontier. Before the base's own text had a part, it covered less. A
 * folder that holds such a repair of these very settings keeps it, and its blend is `earlier`.
 */
export async function identityOf(repair: OpenRepair): Promise<{ identity: string; earlier?: Choice }> {
  const { sources, texts, settings } = repair;
  const { retain, steps, batchBytes, lossBytes, seed, precision = "float32" } = settings;
  const models = Object.values(sources).map(async (own) => [await weightsDigest(own), sweepKey(own)]);
  const named = digestOf([
    await Promise.all(models),
    texts.map(({ role, fit, choice }) => [role, fit, choice]),
    ...[retain, steps, batchBytes, precision],
    ...(settings.separateLines ? [] : ["passages"]),
  ]);
  const stored = (await readJsonIfPresent(join(settings.out, RESULTS_FILE)).catch(() => null)) as RepairResult | null;
  return stored?.identity === named && stored.take
    ? { identity: named, earlier: stored }
    : { identity: digestOf([named, lossBytes, seed]) };
}
