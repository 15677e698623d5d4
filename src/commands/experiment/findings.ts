// An experiment's results in plain words.

import type { Outcome } from "../../scoring/kind.js";
import { allGuess, directionOf, guessingLevel } from "../../scoring/outcomes.js";
import { changeText, nameOf, percent, scoreText } from "../../scoring/wording.js";
import { sideOfZero } from "../../stats/intervals.js";
import { listText } from "../../support/lists.js";
import type { ArmCost, ArmResult, ExperimentResults } from "./results.js";

type Evidence = Pick<ExperimentResults, "outcomes" | "base" | "arms" | "margin">;

/** What the intervals cover. */
export function seedsText(arms: readonly ArmResult[]): string {
  const repeated = arms.filter(({ coversSeeds }) => coversSeeds).map(({ name }) => `“${name}”`);
  if (repeated.length === 0) return "Each arm was run once, so the intervals cover the test items but not the seed.";
  if (repeated.length === arms.length)
    return "Each arm is a mean over seeds, and the intervals cover the test items and the seed.";
  return (
    `The intervals cover the test items. They cover the seed only for ${listText(repeated)}, and for a difference only ` +
    "where both of its arms were repeated."
  );
}

export function findingsOf(evidence: Evidence): string[] {
  const { outcomes, base, arms } = evidence;
  const [first, ...others] = arms;
  const guessed = outcomes.filter((outcome) => isGuessed(outcome, evidence));
  const judged = outcomes.filter((outcome) => !guessed.includes(outcome));
  const moved = judged.filter(({ id }) => arms.some(({ gains }) => sideOfZero(gains[id]) !== 0));
  const unmoved = judged.filter((outcome) => !moved.includes(outcome));
  const ofFirst = moved.map(
    (outcome) =>
      `The arm “${first.name}” took ${nameOf(outcome)} from ${scoreText(outcome, base.scores[outcome.id].value)} to ` +
      `${scoreText(outcome, first.scores[outcome.id].value)}, a change of ${changeText(outcome, first.gains[outcome.id])}.`,
  );
  return [
    ...ofFirst,
    ...others.map((arm) => [costText(arm, evidence), ...moved.map((own) => standing(arm, own, evidence))].join(" ")),
    ...(unmoved.length > 0 ? [`No arm differs clearly from the base on ${listText(unmoved.map(nameOf))}.`] : []),
    ...guessed.map(
      (outcome) =>
        `No model clearly beats guessing (${percent(guessingLevel(outcome))}) on ${nameOf(outcome)}, so it does ` +
        "not rank the arms.",
    ),
    `${seedsText(arms)} They allow nothing for the choice of the learning rate, or for the number of comparisons.`,
  ];
}

export function isGuessed(outcome: Outcome, { base, arms }: Pick<Evidence, "base" | "arms">): boolean {
  return allGuess(
    [base, ...arms].map(({ scores }) => scores[outcome.id]),
    outcome,
  );
}

function costText(arm: ArmResult, { base, arms: [first] }: Evidence): string {
  const { name, repairOf, trainedParameters, tokens, cost } = arm;
  const effort =
    cost && cost.conditions === first.cost?.conditions
      ? `, in ${timeText(cost, first.cost)} and ` +
        `${percent(cost.peakMemory / first.cost.peakMemory)} of the memory of “${first.name}”`
      : "";
  if (repairOf) return `The arm “${name}” trained as “${repairOf}” and was then repaired${effort}.`;
  const length =
    tokens === first.tokens ? "" : ` on ${percent(tokens / first.tokens)} of the tokens of “${first.name}”`;
  return `The arm “${name}” trained ${percent(trainedParameters / base.parameters)} of the parameters${length}${effort}.`;
}

function timeText(own: ArmCost, first: ArmCost): string {
  const time = `${percent(own.seconds / first.seconds)} of the time`;
  if (!own.processorSeconds || !first.processorSeconds) return time;
  return `${time} (${percent(own.processorSeconds / first.processorSeconds)} of the processor’s)`;
}

function standing(arm: ArmResult, outcome: Outcome, { base, arms: [first], margin }: Evidence): string {
  const { change, gainRetained, status } = arm.scores[outcome.id];
  if (!change || !status) return "";
  const better = directionOf(outcome);
  const byStatus = { preserved: "is not", harmed: "is", inconclusive: "may be" };
  const isBetter = sideOfZero(change) === better;
  const verdict = isBetter ? "is better" : `${byStatus[status]} worse by more than the ${percent(margin)} margin`;
  const against = `On ${nameOf(outcome)} it differs from “${first.name}” by ${changeText(outcome, change)}, which ${verdict}.`;
  const gain = arm.gains[outcome.id];
  // Matching the first arm is no merit where both have forgotten, or where the base matches it too.
  if (sideOfZero(gain) === -better) return `${against} It is worse than the base: ${changeText(outcome, gain)}.`;
  const isWeak = status === "preserved" && !isBetter && base.scores[outcome.id].status !== "harmed";
  const caution = isWeak ? " That says little, since the base is not shown to be beyond the margin either." : "";
  return `${against}${caution}${gainRetained ? ` It has ${percent(gainRetained.value)} of the gain.` : ""}`;
}
