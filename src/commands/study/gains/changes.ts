// Base against final, from the results alone, for the page, the terminal and the advice.

import type { Quantity } from "../../../report/numbers.js";
import { quantity, SIGNED_DECIMAL, unitsOf } from "../../../report/numbers.js";
import type { Outcome } from "../../../scoring/kind.js";
import { lossLabel } from "../../../scoring/kinds/loss.js";
import { allGuess, inReadingOrder, languageOf } from "../../../scoring/outcomes.js";
import { benefitOf, nameOf, unitName } from "../../../scoring/wording.js";
import type { StudyResults } from "../results.js";
import { byTarget, finalCheckpoint } from "../results.js";

/** 1 where training clearly improved the outcome, -1 where it clearly worsened it. Guesses do neither. */
export function trainingBenefit(results: StudyResults, outcome: Outcome): number {
  const final = finalCheckpoint(results);
  return isGuessedByBoth(results, outcome) ? 0 : benefitOf(outcome, final.gains[outcome.id]);
}

function isGuessedByBoth(results: StudyResults, outcome: Outcome): boolean {
  const scores = [results.base, finalCheckpoint(results)].map((model) => model.scores[outcome.id]);
  return allGuess(scores, outcome);
}

export function targetsOf(results: StudyResults): string[] {
  return byTarget(results).map(({ targetLanguage }) => targetLanguage);
}

/** The new languages' losses, the other losses, the tasks, and retrieval. Each has its language's or task's name. */
export function outcomesInOrder(results: StudyResults): Outcome[] {
  // Format 1 also allows a language's code in the label.
  const named = (own: Outcome, language = languageOf(own)): Outcome =>
    language && own.label === `Loss (${language})` ? { ...own, label: lossLabel(language) } : own;
  return inReadingOrder(
    results.outcomes.map((own) => named(own)),
    targetsOf(results),
  );
}

export interface Change {
  label: string;
  base: Quantity;
  final: Quantity;
  change: Quantity;
  /** One or two words. */
  reading: string;
}

export function changesOf(results: StudyResults): Change[] {
  const final = finalCheckpoint(results);
  return outcomesInOrder(results).map((outcome) => {
    const units = unitsOf(outcome);
    const benefit = trainingBenefit(results, outcome);
    const unclear = isGuessedByBoth(results, outcome) ? "guessing" : "unclear";
    return {
      label: languageOf(outcome) ? nameOf(outcome) : `${outcome.label}, ${unitName(outcome)}`,
      base: quantity(results.base.scores[outcome.id].value, units.score),
      final: quantity(final.scores[outcome.id].value, units.score),
      change: quantity(final.gains[outcome.id], languageOf(outcome) ? SIGNED_DECIMAL : units.change),
      reading: benefit === 0 ? unclear : benefit > 0 ? "better" : "worse",
    };
  });
}
