// A blend held against the base and the checkpoint: in each language, and on the checks beyond loss, which can hide a
// collapse of learning from examples. One part of the text and the items helps to choose, and the other gives the figures.
import { hybridOf } from "../../model/hybrid.js";
import type { Model, StoredModel } from "../../model/model.js";
import { selectShares } from "../../model/selector.js";
import { against, type Reference, referencesOf, type SwapScore } from "../../scoring/comparison.js";
import { type Measured, type Outcome, scoreOf } from "../../scoring/kind.js";
import {
  allGuess,
  directionOf,
  inReadingOrder,
  languageOf,
  type OutcomeRecords,
  scorersOf,
} from "../../scoring/outcomes.js";
import { outcomeNotices, type Suite } from "../../scoring/suite.js";
import type { Estimate, Sample } from "../../stats/intervals.js";
import type { Complete } from "../../store/measurer.js";
import { Random } from "../../support/random.js";
import type { RepairLanguage } from "./languages.js";

export interface BaseAndModel {
  base: StoredModel;
  model: StoredModel;
}

export type Part = "choice" | "heldOut";

export function blendOf({ base, model }: BaseAndModel, take: string): Model {
  return take === "" ? model : hybridOf(base, model, selectShares(model.architecture, take));
}

/** The base and the checkpoint in one language, on one part of its text. */
export interface LanguageReference extends Reference {
  language: RepairLanguage;
  role: "kept" | "restored";
}

/** By model. It completes one unit for each. */
async function recordsOf(suite: Suite, models: Model[], complete: Complete): Promise<OutcomeRecords[]> {
  const works = models.map((model) => suite.plan(model));
  const measurer = await complete(
    works.flatMap(({ requests }) => requests),
    models.length,
  );
  return Promise.all(works.map(({ gather }) => gather(measurer)));
}

/** The losses on one part of every language's text. */
export interface Losses {
  references: LanguageReference[];
  /** By language. It completes one unit. */
  of(blend: Model, complete: Complete): Promise<Sample[]>;
}

/** It completes two units. */
export async function lossesOn(
  suite: Suite,
  { base, model, languages }: BaseAndModel & { languages: readonly RepairLanguage[] },
  complete: Complete,
): Promise<Losses> {
  const [before, after] = await recordsOf(suite, [base, model], complete);
  const all = referencesOf(scorersOf({ base: before, tasks: [] }), before, after);
  const references = languages.map((language): LanguageReference => {
    const reference = all.find(({ outcome }) => languageOf(outcome) === language.name) as Reference;
    return { ...reference, language, role: language.role === "keep" ? "kept" : "restored" };
  });
  return {
    references,
    async of(blend, own) {
      const [records] = await recordsOf(suite, [blend], own);
      return references.map(({ measure }) => (measure(records) as Measured).sample);
    },
  };
}

export interface BlendCheck extends Outcome {
  base: Estimate;
  model: Estimate;
  /** Held against the checkpoint, item by item. */
  blend: SwapScore;
  /** Whether none of the three clearly beats guessing, so that the scores say nothing. */
  isGuessed: boolean;
}

/** The outcomes beyond loss, on one part of their items. It completes three units. */
export type CheckBlend = (
  take: string,
  part: Part,
  complete: Complete,
) => Promise<{ checks: BlendCheck[]; notices: string[] }>;

export function checksOn(
  suite: Suite,
  pair: BaseAndModel,
  { seed, margin }: { seed: number; margin: number },
): CheckBlend {
  return async (take, part, complete) => {
    const [base, cpt, blend] = await recordsOf(suite, [pair.base, pair.model, blendOf(pair, take)], complete);
    const scorers = scorersOf({ base, tasks: suite.data.tasks, part: (items) => partOf(items, part, seed) });
    const checks = referencesOf(scorers, base, cpt).map((reference): BlendCheck => {
      const own = against(reference.measure(blend) as Measured, reference, margin);
      const scores = { base: scoreOf(reference.base), model: scoreOf(reference.cpt), blend: own };
      return { ...reference.outcome, ...scores, isGuessed: allGuess(Object.values(scores), reference.outcome) };
    });
    return { checks: inReadingOrder(checks), notices: outcomeNotices([["the blend", blend]]) };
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
