// The kinds of outcome, and what the commands and the pages may ask of any outcome.

import { InputError } from "../support/errors.js";
import { entryOf, groupBy } from "../support/lists.js";
import type { Measured, Outcome, OutcomeKind, Reading, Score, Traits } from "./kind.js";
import { chat } from "./kinds/chat.js";
import { copying, examples } from "./kinds/in-context.js";
import { loss } from "./kinds/loss.js";
import { retrieval } from "./kinds/retrieval.js";
import { forgetting, language, loops, stopping } from "./kinds/running-text.js";
import { tasks } from "./kinds/task.js";

/** In the order of the results. */
const LISTED = { retrieval, tasks, loss, forgetting, copying, examples, stopping, loops, language, chat };

type KindName = keyof typeof LISTED;
export type RecordOf<Kind extends KindName> = (typeof LISTED)[Kind] extends OutcomeKind<infer Result> ? Result : never;

/** One model's records: by kind, and then by the kind's own names. */
export type OutcomeRecords = { [Kind in KindName]: Record<string, RecordOf<Kind>> };

export const KINDS = Object.entries(LISTED) as [KindName, OutcomeKind<unknown>][];

export interface Scorer {
  outcome: Outcome;
  /** 1 where a higher score is better, and -1 where a lower one is. */
  direction: 1 | -1;
  /** Null where the model was not measured on this outcome. */
  measure(model: OutcomeRecords): Measured | null;
}

/** An outcome without items is left out. */
export function scorersOf({ base, ...reading }: Reading & { base: OutcomeRecords }): Scorer[] {
  const scorers = KINDS.flatMap(([key, kind]) =>
    Object.keys(base[key] ?? {}).flatMap((name): Scorer[] => {
      const { outcome, measure } = kind.scorer(name, base[key], reading) ?? {};
      if (!outcome || !measure) return [];
      const measureModel = (model: OutcomeRecords): Measured | null => {
        const record = entryOf<unknown>(model[key], name);
        return record ? measure(record) : null;
      };
      return [{ outcome, direction: directionOf(outcome), measure: measureModel }];
    }),
  );
  for (const [id, same] of groupBy(scorers, (scorer) => scorer.outcome.id)) {
    if (same.length > 1) throw new InputError(`Two outcomes are named "${id}". Give the task another name.`);
  }
  for (const same of groupBy(scorers, ({ outcome }) => outcome.label).values()) {
    for (const { outcome } of same.slice(1)) outcome.label = outcome.id;
  }
  return scorers;
}

export function traitsOf(outcome: Outcome): Traits {
  const found = KINDS.find(([, { kinds }]) => kinds.includes(outcome.kind));
  if (found) return found[1].traits(outcome);
  throw new InputError(
    `These results hold an outcome of the kind "${outcome.kind}", from a later release. Update cptscope.`,
  );
}

export function isAccuracy(outcome: Outcome): boolean {
  return traitsOf(outcome).unit === null;
}

export function directionOf(outcome: Outcome): 1 | -1 {
  return traitsOf(outcome).direction;
}

/** The language that it shows a model's command of, if any. */
export function languageOf(outcome: Outcome): string | undefined {
  return traitsOf(outcome).language;
}

/** Training should gain in a kept language, and may forget a restored one. A guard should only come to no harm. */
export function roleOf(outcome: Outcome, targets: readonly string[]): "kept" | "restored" | "guard" {
  const language = languageOf(outcome);
  return language === undefined ? "guard" : targets.includes(language) ? "kept" : "restored";
}

/** The targets' languages in their order, the other languages, the tasks, and the rest. */
export function inReadingOrder<Own extends Outcome>(outcomes: readonly Own[], targets: readonly string[] = []): Own[] {
  const rank = (outcome: Outcome): number => {
    const { language, isTask } = traitsOf(outcome);
    if (language === undefined) return targets.length + (isTask ? 1 : 2);
    return targets.includes(language) ? targets.indexOf(language) : targets.length;
  };
  return outcomes.toSorted((a, b) => rank(a) - rank(b));
}

/** The better of guessing at random and always giving the commonest answer. */
export function guessingLevel({ chance, majority }: Pick<Outcome, "chance" | "majority">): number {
  return Math.max(chance ?? 0, majority ?? 0);
}

/** Only an accuracy can be guessed, and a translation, by copying. */
export function beatsGuessing({ low }: Pick<Score, "low">, outcome: Outcome): boolean {
  return (!isAccuracy(outcome) && outcome.chance === null) || low > guessingLevel(outcome);
}

/** Models that all guess still differ, by which answer each favours. Such a difference is no finding. */
export function allGuess(scores: readonly Pick<Score, "low">[], outcome: Outcome): boolean {
  return !scores.some((score) => beatsGuessing(score, outcome));
}
