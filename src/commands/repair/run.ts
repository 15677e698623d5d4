// A repair from its checked input to its results: find what is at stake, trace the frontier, choose, and then score the
// choice on text and items that had no part in it. That last look can fail the blend, but picks no other.

import { rm } from "node:fs/promises";
import { join } from "node:path";
import { corpusDigest } from "../../data/corpus.js";
import { driftMeasurement } from "../../measure/drift.js";
import { driftNotices } from "../../measure/notices.js";
import { slotsOf, storedName } from "../../model/layout.js";
import { mergekitObstacle, recipeOfHybrid } from "../../model/mergekit.js";
import { END_TOKEN, selectShares } from "../../model/selector.js";
import { prepareCard } from "../../report/card.js";
import { hasClearEffect, shareOf, trainingEffect } from "../../scoring/comparison.js";
import { scoreOf } from "../../scoring/kind.js";
import { estimateText, figure } from "../../scoring/wording.js";
import { intervalOf, type Sample } from "../../stats/intervals.js";
import type { Complete, Measurer } from "../../store/measurer.js";
import { InputError } from "../../support/errors.js";
import { jsonText, VERSION, writeAtomically } from "../../support/files.js";
import type { Reporter } from "../../support/reporter.js";
import { REPAIR } from "../declarations.js";
import { type BaseAndModel, BlendSpace, blendOf } from "./blends.js";
import { bestOf, type FrontierPoint, overall, overWorse, stepsInAll, traceFrontier } from "./frontier.js";
import { languageOf, type NamedText, ownLanguageOf, type RepairLanguage, withMoreHeldOut } from "./languages.js";
import { holdsModel, MODEL_FOLDER, modelInTheWay, provideModel } from "./model-folder.js";
import { identityOf, type OpenRepair } from "./open.js";
import {
  BLEND_FILES,
  type BlendScore,
  type Choice,
  findingsOf,
  harmsOf,
  healthTables,
  type LanguageResult,
  lossTable,
  REPAIR_FORMAT_VERSION,
  RESULTS_FILE,
  type RepairResult,
  verdictOf,
} from "./results.js";
import { harmOf, type LanguageReference, leansAbove, lossesOn } from "./scores.js";

const PAGE_FILE = "report.html";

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
  if (measured.ok)
    await provideModel(folder, blendOf(repair, measured.take), measured, await cardOf(repair, measured), reporter);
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

async function cardOf(
  { settings, sources, texts }: OpenRepair,
  measured: MeasuredRepair,
): Promise<(folder: string) => Promise<void>> {
  const digests = texts.map(
    async ({ source }) => [source, await corpusDigest(source, { purpose: "scoring" })] as const,
  );
  const write = await prepareCard({
    ...{ command: REPAIR, settings, models: sources },
    ...{ texts: new Map(await Promise.all(digests)), languages: Object.keys(settings.keep) },
  });
  const done = sources.add
    ? "ADD, a chat model, with a share of each tensor's change from BASE to MODEL added. The shares keep MODEL's gain, and restore ADD's answers."
    : "MODEL, with each tensor taken part of the way back to BASE. The shares keep MODEL's gain, and undo its forgetting.";
  const tables = [...lossTable(measured), ...healthTables(measured)];
  return (folder) =>
    write(folder, [`${done} No weight was trained.`, measured.verdict, { title: "Measured", content: tables }]);
}

export async function runRepair(repair: OpenRepair, measurer: Measurer, reporter: Reporter): Promise<MeasuredRepair> {
  const { sources, settings } = repair;
  const { base, model } = sources;
  const moved = await measurer.track("Comparing the weights", 1, (complete) =>
    movedTensors(sources, complete, reporter),
  );
  const { identity, earlier } = await identityOf(repair);
  const sizes = { ...settings, steps: stepsInAll(settings.steps) };
  if (earlier) {
    reporter.notice(
      `${settings.out} holds the blend of a release that did not restore the base's own text. For a new fit, choose another --out.`,
    );
  }
  const unasked = earlier ? [] : [await ownLanguageOf(repair, sizes, measurer.backend, reporter)];
  const languagesOf = (texts: NamedText[]): RepairLanguage[] => [
    ...texts.map((text) => languageOf(text, repair, settings.separateLines)),
    ...unasked,
  ];
  const losses = await measurer.track("Finding what was gained and forgotten", 2, (complete) =>
    lossesOn("choice", languagesOf(repair.texts), repair, complete),
  );
  const { references } = losses;
  requireEffects(repair, references, reporter);

  const search = { space: new BlendSpace(repair, moved), losses, measurer, settings };
  const { kind, take, frontier } = earlier ?? (await choose(repair, await traceFrontier(search), measurer));
  const uniformTake = bestOf(frontier.filter((point) => point.kind === "uniform")).take;
  const blend = blendOf(repair, take);

  const counts = references.map(hasClearEffect);
  const figuresOn = (texts: NamedText[]) =>
    measurer.track("Scoring on held-out text", 4, async (complete) => {
      const { references: ends, of } = await lossesOn("heldOut", languagesOf(texts), repair, complete);
      const [own, rival] = [await of(blend, complete), await of(blendOf(repair, uniformTake), complete)];
      const results = ends.map(
        (each, at) => [each.language.name, languageResult(each, counts[at], own[at], rival[at])] as const,
      );
      const uniform = { take: uniformTake, ...overall(ends, rival, counts) };
      return { ...overall(ends, own, counts), uniform, languages: Object.fromEntries(results) };
    });
  // One blend in twenty misses the mark by chance. Where that may be all, more text decides, together with the first.
  const first = await figuresOn(repair.texts);
  const texts = repair.texts.map((text) => {
    const { share, interval } = first.languages[text.name].blend;
    const isInDoubt =
      text.role === "keep" && (share ?? 1) < settings.retain && (interval?.high ?? 1) >= settings.retain;
    return isInDoubt && !earlier ? withMoreHeldOut(text, sizes) : text;
  });
  const figures = texts.every((text, at) => text === repair.texts[at]) ? first : await figuresOn(texts);
  const { checks, health, notices } = await repair.inspect(take, "heldOut", texts, measurer);
  for (const notice of notices) reporter.notice(notice);

  const evidence = {
    take,
    ...figures,
    kind,
    retain: settings.retain,
    checks,
    health,
    frontier,
    chatName: sources.add?.name ?? null,
  };
  const harms = harmsOf(evidence);
  const ok = harms.length === 0;
  const { architecture } = model;
  const shares = new Map(selectShares(architecture, take).map(({ name, share = 1 }) => [name, share]));
  const endTokenShare = shares.get(END_TOKEN) ?? null;
  const beyond = sources.add
    ? "adds a chat model's change"
    : endTokenShare !== null && "moves one row of a tensor on its own";
  const obstacle =
    (await mergekitObstacle(base, model)) ??
    (beyond ? `There is no mergekit recipe, since the blend ${beyond}.` : null);
  return {
    ok,
    ...verdictOf(harms, evidence),
    harms,
    findings: [...harms, ...findingsOf(evidence)],
    ...evidence,
    tensors: slotsOf(architecture).flatMap(({ name, layer, component, matrix }) =>
      moved.has(name)
        ? { name: storedName(architecture, name), layer, component, matrix, share: shares.get(name) ?? 0 }
        : [],
    ),
    endTokenShare,
    mergekitRecipe: ok && !obstacle ? recipeOfHybrid(base, model, take, blend) : null,
    mergekitObstacle: obstacle,
    baseName: base.name,
    modelName: model.name,
    identity,
  };
}

/** Steps back from the best blend until no check warns of harm, marking those passed over. At worst it is the checkpoint. */
async function choose(repair: OpenRepair, frontier: FrontierPoint[], measurer: Measurer): Promise<Choice> {
  for (;;) {
    const point = bestOf(frontier.filter(({ mayHarm }) => !mayHarm));
    const { checks, ailments } = await repair.inspect(point.take, "choice", repair.texts, measurer);
    const dropped = checks.filter((check) => !check.isGuessed && leansAbove(harmOf(check)));
    const warnings = [...new Set([...dropped.map(({ label }) => label), ...ailments])];
    if (point.take === "" || warnings.length === 0) return { ...point, frontier };
    point.mayHarm = warnings;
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
        `On ${each.language.source}, the loss is ${figure(each.base.sample.value)} bits per byte ` +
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
  const { role, documents } = own.language;
  const scored = (sample: Sample): BlendScore => {
    const { value: share, interval } = shareOf(sample, own);
    return { loss: scoreOf({ sample }), share, interval };
  };
  return {
    role,
    counts,
    documents,
    base: scoreOf(own.base),
    model: scoreOf(own.cpt),
    blend: scored(blend),
    uniform: scored(uniform),
    overWorse: overWorse(own, blend),
  };
}
