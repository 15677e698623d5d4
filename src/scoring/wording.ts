// Figures as they appear inside sentences.

import { type Estimate, sideOfZero } from "../stats/intervals.js";
import { listText } from "../support/lists.js";
import type { SwapScore } from "./comparison.js";
import type { Outcome, Score } from "./kind.js";
import { directionOf, isAccuracy, traitsOf } from "./outcomes.js";

/** Three significant digits, without trailing zeros. */
export function figure(value: number): string {
  return String(Number(value.toPrecision(3)));
}

/** In hundredths, to one decimal, or to two significant digits where that is finer. */
function hundredths(share: number): string {
  const scaled = 100 * share;
  return String(Number(Math.abs(scaled) >= 1 ? scaled.toFixed(1) : scaled.toPrecision(2)));
}

export function percent(share: number): string {
  return `${hundredths(share)}%`;
}

/** `+1.2 points (95% interval -0.4 to +2.8)` */
export function estimateText({ value, low, high }: Estimate, unit = ""): string {
  const write = unit === "%" || unit === " points" ? hundredths : figure;
  const signed = (number: number): string => (number > 0 ? "+" : "") + write(number);
  return `${signed(value)}${unit} (95% interval ${signed(low)} to ${signed(high)})`;
}

/** What an outcome that is no accuracy is measured in. */
export function unitName(outcome: Outcome): string {
  return traitsOf(outcome).unit ?? "%";
}

export function changeText(outcome: Outcome, change: Estimate): string {
  return estimateText(change, isAccuracy(outcome) ? " points" : ` ${unitName(outcome)}`);
}

export function scoreText(outcome: Outcome, value: number): string {
  return isAccuracy(outcome) ? percent(value) : `${figure(value)} ${unitName(outcome)}`;
}

/** What a model that knows nothing does. */
export function guessingName(outcome: Outcome): string {
  return isAccuracy(outcome) ? "guessing" : "copying the source";
}

/** The levels that such a model reaches, as sentences for a caption. */
export function guessingLevels(outcome: Outcome): string[] {
  const levels = {
    [isAccuracy(outcome) ? "Chance is" : "Copying the source scores"]: outcome.chance,
    "The majority class scores": outcome.majority,
  };
  return Object.entries(levels).flatMap(([words, level]) =>
    level === null ? [] : `${words} ${scoreText(outcome, level)}.`,
  );
}

/** The outcome's name in the middle of a sentence. */
export function nameOf(outcome: Outcome): string {
  return traitsOf(outcome).name;
}

export function namesOf(items: readonly { outcome: Outcome }[]): string {
  return listText(items.map(({ outcome }) => nameOf(outcome)));
}

/** 1 where the change is clearly for the better, -1 where it is clearly for the worse, else 0. */
export function benefitOf(outcome: Outcome, change: Estimate): number {
  return directionOf(outcome) * sideOfZero(change);
}

/** `status` says only whether the margin held, so it calls a clear improvement "preserved". */
export function statusText(outcome: Outcome, { status, change }: Score & Partial<SwapScore>): string | null {
  return change && benefitOf(outcome, change) > 0 ? "improved" : (status ?? null);
}
