// A repair from its checked input to its results: find what is at stake, trace the frontier, choose, and then score the
// choice on text and items that had no part in it. That last look is taken once: it can fail the blend, but picks no other.

import { rm } from "node:fs/promises";
import { join } from "node:path";
import { driftMeasurement } from "../../measure/drift.js";
import { driftNotices } from "../../measure/notices.js";
import { slotsOf, storedName } from "../../model/layout.js";
import { mergekitObstacle, recipeOfHybrid } from "../../model/mergekit.js";
import { selectShares } from "../../model/selector.js";
import { hasClearEffect, shareOf, trainingEffect } from "../../scoring/comparison.js";
import { scoreOf } from "../../scoring/kind.js";
import { estimateText, figure } from "../../scoring/wording.js";
import { intervalOf, type Sample } from "../../stats/intervals.js";
import type { Complete, Measurer } from "../../store/measurer.js";
import { InputError } from "../../support/errors.js";
import { jsonText, VERSION, writeAtomically } from "../../support/files.js";
import type { Reporter } from "../../support/reporter.js";
import { bestOf, type FrontierPoint, overall, overWorse, traceFrontier } from "./frontier.js";
import { holdsModel, MODEL_FOLDER, modelInTheWay, provideModel } from "./model-folder.js";
import { identityOf, type OpenRepair } from "./open.js";
import {
  BLEND_FILES,
  type BlendScore,
  findingsOf,
  harmsOf,
  type LanguageResult,
  REPAIR_FORMAT_VERSION,
  type RepairResult,
} from "./results.js";
import { type BaseAndModel, blendOf, harmOf, type LanguageReference, leansAbove, lossesOn } from "./scores.js";

const [RESULTS_FILE, PAGE_FILE] = ["repair.json", "report.html"];

type MeasuredRepair = Omit<RepairResult, "formatVersion" | "version" | "modelPath" | "reportPath" | "notices">;

/** Nothing was clearly gained, or nothing clearly forgotten. Only measuring shows that. */
export class NothingAtStakeError extends InputError {}

/** Writes the results, and the model if it passed. The page is the caller's to write. */
export async function saveRepair(
  repair: OpenRepair,
  measured: MeasuredRepair,
  reporter: Reporter & { notices: string[] },
): Promise<RepairResult> {
  const { out } = repair.settings;
  const folder = join(out, MODEL_FOLDER);
  // An earlier run's figures must never lie beside this run's model, nor this run's beside another model.
  if (!(await holdsModel(folder))) {
    for (const name of [RESULTS_FILE, PAGE_FILE, ...BLEND_FILES]) await rm(join(out, name), { force: true });
  } else if (!measured.ok) {
    throw modelInTheWay(folder, `is an earlier run's. This run's checks fail (${measured.harms.join(" ")})`);
  }
  if (measured.ok) await provideModel(folder, blendOf(repair, measured.take), measured, reporter);
  const result: RepairResult = {
    formatVersion: REPAIR_FORMAT_VERSION,
    version: VERSION,
    ...measured,
    modelPath: measured.ok ? folder : null,
    reportPath: join(out, PAGE_FILE),
    notices: reporter.notices,
  };
  await writeAtomically(join(out, RESULTS_FILE), jsonText(result));
  return result;
}

export async function runRepair(repair: OpenRepair, measurer: Measurer, reporter: Reporter): Promise<MeasuredRepair> {
  const { base, model, settings } = repair;
  const { moved, losses } = await measurer.track("Finding what was gained and forgotten", 3, async (complete) => ({
    moved: await movedTensors(repair, complete, reporter),
    losses: await lossesOn(repair.texts.choice, repair, complete),
  }));
  const { references } = losses;
  requireEffects(repair, references, reporter);

  const frontier = await traceFrontier({ pair: repair, moved, losses, measurer, settings });
  const uniformTake = bestOf(frontier.filter((point) => point.kind === "uniform")).take;
  const { kind, take } = await measurer.track("Checking the blend", 3, (complete) =>
    choose(repair, frontier, complete),
  );
  const blend = blendOf(repair, take);

  const [finalReferences, own, rival] = await measurer.track("Scoring on held-out text", 4, async (complete) => {
    const heldOut = await lossesOn(repair.texts.heldOut, repair, complete);
    const uniform = blendOf(repair, uniformTake);
    return [heldOut.references, await heldOut.of(blend, complete), await heldOut.of(uniform, complete)] as const;
  });
  const { checks, notices } = await measurer.track("Checking the blend", 3, (complete) =>
    repair.checkBlend(take, "heldOut", complete),
  );
  for (const notice of notices) reporter.notice(notice);

  const counts = references.map(hasClearEffect);
  const byLanguage = finalReferences.map((each, index) => [
    each.language.name,
    languageResult(each, counts[index], own[index], rival[index]),
  ]);
  const evidence = {
    take,
    ...overall(finalReferences, own, counts),
    kind,
    retain: settings.retain,
    uniform: { take: uniformTake, ...overall(finalReferences, rival, counts) },
    languages: Object.fromEntries(byLanguage),
    checks,
    frontier,
  };
  const harms = harmsOf(evidence);
  const ok = harms.length === 0;
  const obstacle = await mergekitObstacle(base, model);
  const { architecture } = model;
  const shares = new Map(selectShares(architecture, take).map(({ name, share = 1 }) => [name, share]));
  return {
    ok,
    harms,
    findings: [...harms, ...findingsOf(evidence)],
    ...evidence,
    tensors: slotsOf(architecture).flatMap(({ name, layer, component, matrix }) =>
      moved.has(name)
        ? { name: storedName(architecture, name), layer, component, matrix, share: shares.get(name) ?? 0 }
        : [],
    ),
    mergekitRecipe: ok && !obstacle ? recipeOfHybrid(base, model, take, blend) : null,
    mergekitObstacle: obstacle,
    baseName: base.name,
    modelName: model.name,
    identity: await identityOf(repair),
  };
}

/** Steps back from the best blend until no check warns of harm, marking those passed over. At worst it is the checkpoint. */
async function choose(repair: OpenRepair, frontier: FrontierPoint[], complete: Complete): Promise<FrontierPoint> {
  for (;;) {
    const point = bestOf(frontier.filter(({ mayHarm }) => !mayHarm));
    const { checks } = await repair.checkBlend(point.take, "choice", complete);
    const warnings = checks.filter((check) => !check.isGuessed && leansAbove(harmOf(check)));
    if (point.take === "" || warnings.length === 0) return point;
    point.mayHarm = warnings.map(({ label }) => label);
  }
}

/** Drift is quick, and it also names a weight that is not finite, or a model that is not related. */
async function movedTensors(
  { base, model }: BaseAndModel,
  complete: Complete,
  reporter: Reporter,
): Promise<Set<string>> {
  const measurement = driftMeasurement(base);
  const drift = await (await complete([{ subject: model.name, measurement, models: [model] }], 1)).read(
    measurement,
    model,
  );
  for (const notice of driftNotices(base.name, model.name, drift)) reporter.notice(notice);
  const { architecture } = model;
  const slots = slotsOf(architecture).filter(({ name }) => drift.tensors[storedName(architecture, name)]?.meanAbs > 0);
  if (slots.length > 0) return new Set(slots.map(({ name }) => name));
  throw new InputError(
    `${model.name} has the weights of ${base.name}, so there is nothing to repair. Check the two paths.`,
  );
}

function requireEffects(
  { base, model }: BaseAndModel,
  references: readonly LanguageReference[],
  reporter: Reporter,
): void {
  for (const role of ["keep", "restore"] as const) {
    const own = references.filter(({ language }) => language.role === role);
    const unclear = own.filter((each) => !hasClearEffect(each));
    const sentences = unclear.map(
      (each) =>
        `On ${each.language.source}, the loss of ${each.language.name} is ${figure(each.base.sample.value)} bits per byte ` +
        `for ${base.name} and ${figure(each.cpt.sample.value)} for ${model.name}: a ${role === "keep" ? "fall" : "rise"} of ` +
        `${estimateText(intervalOf(trainingEffect(each)))}.`,
    );
    if (unclear.length < own.length) {
      for (const sentence of sentences) reporter.notice(`${sentence} That is not clear, so the fit only guards it.`);
      continue;
    }
    const [verdict, wayOut] =
      role === "keep"
        ? ["Nothing was clearly gained, so there is nothing to keep.", "On such text the base will do."]
        : ["Nothing was clearly forgotten, so there is nothing to repair.", "Use the checkpoint as it is."];
    const more = unclear.some((each) => trainingEffect(each).value > 0)
      ? " To tell a small change from noise, give more text and raise --loss-bytes."
      : "";
    throw new NothingAtStakeError(`${verdict} ${sentences.join(" ")} ${wayOut}${more}`);
  }
}

function languageResult(own: LanguageReference, counts: boolean, blend: Sample, uniform: Sample): LanguageResult {
  const { role, fit, choice, heldOut } = own.language;
  const scored = (sample: Sample): BlendScore => {
    const { value: share, interval } = shareOf(sample, own);
    return { loss: scoreOf({ sample }), share, interval };
  };
  return {
    role,
    counts,
    documents: { fit: fit.length, choice: choice.length, heldOut: heldOut.length },
    base: scoreOf(own.base),
    model: scoreOf(own.cpt),
    blend: scored(blend),
    uniform: scored(uniform),
    overWorse: overWorse(own, blend),
  };
}
