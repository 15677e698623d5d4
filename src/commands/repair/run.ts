// A repair from its checked input to its results: find what is at stake, trace the frontier, choose, and then score the
// choice on text and items that had no part in it. That last look can fail the blend, but picks no other.

import { driftMeasurement } from "../../measure/drift.js";
import { driftNotices } from "../../measure/notices.js";
import { type Slot, slotsOf, storedName } from "../../model/layout.js";
import { mergekitObstacle, recipeOfHybrid } from "../../model/mergekit.js";
import { END_TOKEN, selectShares } from "../../model/selector.js";
import { hasClearEffect, shareOf, trainingEffect } from "../../scoring/comparison.js";
import { scoreOf } from "../../scoring/kind.js";
import { estimateText, figure } from "../../scoring/wording.js";
import { intervalOf, type Sample } from "../../stats/intervals.js";
import type { Measurer } from "../../store/measurer.js";
import { InputError } from "../../support/errors.js";
import type { Reporter } from "../../support/reporter.js";
import { BlendSpace, type Blends, blendOf } from "./blends.js";
import { bestOf, type FrontierPoint, overall, overWorse, stepsInAll, traceFrontier } from "./frontier.js";
import { languageOf, type NamedText, ownLanguageOf, type RepairLanguage, withMoreHeldOut } from "./languages.js";
import { identityOf, type OpenRepair } from "./open.js";
import type { MeasuredRepair } from "./output.js";
import { type BlendScore, type Choice, findingsOf, harmsOf, type LanguageResult, verdictOf } from "./results.js";
import { harmOf, type LanguageReference, leansAbove, lossesOf, referencesOn } from "./scores.js";

/** Nothing was clearly gained, or nothing clearly forgotten. Only measuring shows that. */
export class NothingAtStakeError extends InputError {}

export async function runRepair(repair: OpenRepair, measurer: Measurer, reporter: Reporter): Promise<MeasuredRepair> {
  const { sources, settings } = repair;
  const { base, model } = sources;
  const moved = await movedSlots(repair, measurer, reporter);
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
  const references = await measurer.track("Finding what was gained and forgotten", 2, () =>
    referencesOn("choice", languagesOf(repair.texts), repair, measurer),
  );
  requireEffects(repair, references, reporter);

  const space = new BlendSpace(repair, new Set(moved.map(({ name }) => name)));
  const search = { space, references, measurer, settings };
  const { kind, take, frontier } = earlier ?? (await choose(repair, await traceFrontier(search), measurer));
  const uniformTake = bestOf(frontier.filter((point) => point.kind === "uniform")).take;
  const blend = blendOf(repair, take);

  const counts = references.map(hasClearEffect);
  const figuresOn = (texts: NamedText[]) =>
    measurer.track("Scoring on held-out text", 4, async () => {
      const ends = await referencesOn("heldOut", languagesOf(texts), repair, measurer);
      const own = await lossesOf(blend, ends, measurer);
      const rival = await lossesOf(blendOf(repair, uniformTake), ends, measurer);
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

  const chatName = sources.add?.name ?? null;
  const evidence = { take, ...figures, kind, retain: settings.retain, checks, health, frontier, chatName };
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
    tensors: moved.map(({ name, layer, component, matrix }) => {
      return { name: storedName(architecture, name), layer, component, matrix, share: shares.get(name) ?? 0 };
    }),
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
async function movedSlots(
  { sources: { base, model } }: Blends,
  measurer: Measurer,
  reporter: Reporter,
): Promise<Slot[]> {
  const [drift] = await measurer.track("Comparing the weights", 1, () =>
    measurer.results([driftMeasurement(base)], model),
  );
  for (const notice of driftNotices(base.name, model.name, drift)) reporter.notice(notice);
  const { architecture } = model;
  const slots = slotsOf(architecture).filter(({ name }) => drift.tensors[storedName(architecture, name)]?.meanAbs > 0);
  if (slots.length > 0) return slots;
  throw new InputError(
    `${model.name} has the weights of ${base.name}, so there is nothing to repair. Check the two paths.`,
  );
}

function requireEffects({ base, model }: Blends, references: LanguageReference[], reporter: Reporter): void {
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
  const ends = { role, counts, documents, base: scoreOf(own.base), model: scoreOf(own.cpt) };
  return { ...ends, blend: scored(blend), uniform: scored(uniform), overWorse: overWorse(own, blend) };
}
