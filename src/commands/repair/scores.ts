// A blend held against the base and the checkpoint: in each language, and on the checks beyond loss, which can hide a
// collapse of learning from examples. One part of the text and the items helps to choose, and the other gives the figures.
import type { Measurement } from "../../measure/measurement.js";
import type { Model } from "../../model/model.js";
import { against, type InRole, referencesOf, type SwapScore } from "../../scoring/comparison.js";
import { checkHealth, type Health, judged } from "../../scoring/health.js";
import { type Measured, type Outcome, scoreOf } from "../../scoring/kind.js";
import { lossSample } from "../../scoring/kinds/loss.js";
import {
  allGuess,
  directionOf,
  inReadingOrder,
  type OutcomeRecords,
  type Scorer,
  scorersOf,
} from "../../scoring/outcomes.js";
import { outcomeNotices, type Suite } from "../../scoring/suite.js";
import type { Estimate, Sample } from "../../stats/intervals.js";
import type { Complete, Measurer } from "../../store/measurer.js";
import { Random } from "../../support/random.js";
import type { Reporter } from "../../support/reporter.js";
import { type BaseAndModel, type Blends, blendOf } from "./blends.js";
import type { NamedText, Part, RepairLanguage } from "./languages.js";
import type { CheckedSettings } from "./settings.js";

/** The base and the checkpoint in one language, on one part of its text. */
export interface LanguageReference extends InRole {
  language: RepairLanguage;
}

/** By model, and then by measurement. */
export async function resultsOf<Result>(
  measurements: readonly Measurement<Result>[],
  models: readonly Model[],
  complete: Complete,
  units = models.length,
): Promise<Result[][]> {
  const requests = models.flatMap((model) =>
    measurements.map((measurement) => ({ subject: model.name, measurement, models: [model] })),
  );
  const measurer = await complete(requests, units);
  return Promise.all(models.map((model) => Promise.all(measurements.map((own) => measurer.read(own, model)))));
}

/** The losses on one part of every language's text. */
export interface Losses {
  references: LanguageReference[];
  /** By language. It completes one unit. */
  of(blend: Model, complete: Complete): Promise<Sample[]>;
}

/** It completes two units. */
export async function lossesOn(
  part: Part,
  languages: readonly RepairLanguage[],
  { base, model }: BaseAndModel,
  complete: Complete,
): Promise<Losses> {
  const measurements = languages.map(({ loss }) => loss[part]);
  const of: Losses["of"] = async (own, completing) =>
    (await resultsOf(measurements, [own], completing))[0].map(lossSample);
  const [before, after] = [await of(base, complete), await of(model, complete)];
  const references = languages.map(
    (language, index): LanguageReference => ({
      ...{ language, role: language.role === "keep" ? "kept" : "restored", direction: -1 },
      ...{ base: { sample: before[index] }, cpt: { sample: after[index] } },
    }),
  );
  return { references, of };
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
export interface Inspection {
  /** The user's tasks, pairs and checks. */
  checks: BlendCheck[];
  /** Of the checkpoint and then the blend, on all items. Null where it is not checked. */
  health: Health | null;
  /** The checks of health in which the blend is clearly worse than both of its ends. */
  ailments: string[];
  notices: string[];
}

export type Inspect = (
  take: string,
  part: Part,
  texts: readonly NamedText[],
  measurer: Measurer,
) => Promise<Inspection>;

export function inspectorOf(
  suite: Suite,
  blends: Blends,
  settings: Pick<CheckedSettings, "seed" | "margin" | "health" | "separateLines">,
  reporter: Reporter,
): Inspect {
  const { seed, margin, separateLines } = settings;
  return async (take, part, texts, measurer) => {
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
    const isWorseThan = (end: OutcomeRecords | undefined, scorer: Scorer): boolean =>
      !!end && !!mended && referencesOf([scorer], end, mended).some((own) => judged(own).status !== "fine");
    const ailing = scorers.filter((scorer) => isWorseThan(before, scorer) && isWorseThan(trained, scorer));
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
