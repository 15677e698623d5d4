// A blend held against the base and the checkpoint: in each language, and on the checks beyond loss, which can hide a
// collapse of learning from examples. One part of the text and the items helps to choose, and the other gives the figures.
import type { Measurement } from "../../measure/measurement.js";
import type { LossRecord } from "../../measure/records.js";
import type { Model } from "../../model/model.js";
import { against, type InRole, referencesOf, type SwapScore } from "../../scoring/comparison.js";
import { checkHealth, type Health, judged } from "../../scoring/health.js";
import { type Measured, type Outcome, scoreOf } from "../../scoring/kind.js";
import { lossSample } from "../../scoring/kinds/loss.js";
import { allGuess, directionOf, inReadingOrder, type OutcomeRecords, scorersOf } from "../../scoring/outcomes.js";
import { outcomeNotices, type Suite } from "../../scoring/suite.js";
import type { Estimate, Sample } from "../../stats/intervals.js";
import type { Measurer } from "../../store/measurer.js";
import { Random } from "../../support/random.js";
import type { Reporter } from "../../support/reporter.js";
import { type Blends, blendOf } from "./blends.js";
import type { NamedText, Part, RepairLanguage } from "./languages.js";
import type { CheckedSettings } from "./settings.js";

/** The base and the checkpoint in one language, on one part of its text. */
export interface LanguageReference extends InRole {
  language: RepairLanguage;
  loss: Measurement<LossRecord>;
}

/** It measures two units. */
export async function referencesOn(
  part: Part,
  languages: readonly RepairLanguage[],
  { base, model }: Blends,
  measurer: Measurer,
): Promise<LanguageReference[]> {
  const each = languages.map((language) => ({ language, loss: language.loss[part] }));
  const [before, after] = [await lossesOf(base, each, measurer), await lossesOf(model, each, measurer)];
  return each.map((own, index) => ({
    ...{ ...own, role: own.language.role === "keep" ? "kept" : "restored", direction: -1 },
    ...{ base: { sample: before[index] }, cpt: { sample: after[index] } },
  }));
}

/** By language. It measures one unit. */
export async function lossesOf(
  model: Model,
  references: readonly Pick<LanguageReference, "loss">[],
  measurer: Measurer,
): Promise<Sample[]> {
  const losses = references.map(({ loss }) => loss);
  return (await measurer.results(losses, model)).map(lossSample);
}

export interface BlendCheck extends Outcome {
  base: Estimate;
  model: Estimate;
  /** Held against the checkpoint, item by item. */
  blend: SwapScore;
  /** Whether none of the three clearly beats guessing, so that the scores say nothing. */
  isGuessed: boolean;
}

/** A blend beyond its losses, on one part of the items. */
interface Inspection {
  /** The user's tasks, pairs and checks. */
  checks: BlendCheck[];
  /** Of the checkpoint and then the blend, on all items. Null where it is not checked. */
  health: Health | null;
  /** The checks of health in which the blend is clearly worse than both of its ends. */
  ailments: string[];
  notices: string[];
}

export type Inspect = ReturnType<typeof inspectorOf>;

export function inspectorOf(suite: Suite, blends: Blends, settings: CheckedSettings, reporter: Reporter) {
  const { seed, margin, separateLines } = settings;
  return async (take: string, part: Part, texts: readonly NamedText[], measurer: Measurer): Promise<Inspection> => {
    const models = [blends.model, blendOf(blends, take)];
    const reading = { tasks: suite.data.tasks, part: <Item>(items: readonly Item[]) => partOf(items, part, seed) };
    const [base, cpt, blend] = await suite.score([blends.base, ...models], measurer, "Checking the blend");
    const checks = referencesOf(scorersOf({ base, ...reading }), base, cpt).map((reference): BlendCheck => {
      const own = against(reference.measure(blend) as Measured, reference, margin);
      const scores = { base: scoreOf(reference.base), model: scoreOf(reference.cpt), blend: own };
      return { ...reference.outcome, ...scores, isGuessed: allGuess(Object.values(scores), reference.outcome) };
    });
    const inspection = { checks: inReadingOrder(checks), notices: outcomeNotices([["the blend", blend]]) };
    if (settings.health === false) return { ...inspection, health: null, ailments: [] };
    const passages = new Map(texts.map(({ name, heldOut }) => [name, heldOut]));
    const options = { passages, settings: { separateLines } };
    const { health, records } = await checkHealth(blends.base, models, measurer, reporter, options);
    const [before, trained, mended] = records;
    // The losses are those of the held-out text, which must have no part in the choice.
    const scorers = scorersOf({ base: { ...(before as OutcomeRecords), loss: {}, forgetting: {} }, ...reading });
    const ailing = scorers.filter((scorer) =>
      [before, trained].every(
        (end) => end && mended && referencesOf([scorer], end, mended).some((own) => judged(own).status !== "fine"),
      ),
    );
    return { ...inspection, health, ailments: ailing.map(({ outcome }) => outcome.label) };
  };
}

export function partOf<Item>(items: readonly Item[], part: Part, seed: number): Item[] {
  const forChoice = new Set(new Random(seed).sample(items.length, Math.floor(items.length / 2)));
  return items.filter((_, index) => forChoice.has(index) === (part === "choice"));
}

/** Whether it is above zero by about one standard error, which is half of what the held-out part takes as clear. */
export function leansAbove({ value, low }: Estimate): boolean {
  return value + low > 0;
}

/** How much worse than the checkpoint the blend is. */
export function harmOf(check: BlendCheck): Estimate {
  const { value, low, high } = check.blend.change;
  return directionOf(check) < 0 ? { value, low, high } : { value: -value, low: -high, high: -low };
}
