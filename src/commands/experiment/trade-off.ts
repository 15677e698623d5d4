// Gain against forgetting in plain words: which arms lead, which another one beats on both, and which two are closest.

import { languageOf } from "../../scoring/outcomes.js";
import { estimateText } from "../../scoring/wording.js";
import { leastBy } from "../../stats/descriptive.js";
import { type Estimate, sideOfZero } from "../../stats/intervals.js";
import { listText } from "../../support/lists.js";
import type { ArmPair, ArmResult, ExperimentResults } from "./results.js";

type Evidence = Pick<ExperimentResults, "outcomes" | "arms" | "armPairs">;

const UNIT = " bits per byte";

export function tradeOffFindings(evidence: Evidence): string[] {
  const { arms } = evidence;
  const [targets, others] = [Object.keys(arms[0].gain), Object.keys(arms[0].forgetting)];
  if (arms.length < 2 || targets.length === 0) return [];
  const leads = [
    ...targets.map((language) => leadText(arms, `gains most in ${language}`, ({ gain }) => gain[language], -1)),
    ...others.map((language) => leadText(arms, `forgets least ${language}`, (arm) => arm.forgetting[language], 1)),
  ];
  return [leads.join(" "), ...(others.length > 0 ? [beatenText(evidence)] : []), ...closestCallText(evidence)];
}

/** `sign` is 1 where less is better. */
function leadText(arms: ArmResult[], feat: string, estimateOf: (arm: ArmResult) => Estimate, sign: number): string {
  const best = leastBy(arms, (arm) => sign * estimateOf(arm).value) as ArmResult;
  return `The arm “${best.name}” ${feat}: ${estimateText(estimateOf(best), UNIT)}.`;
}

/** By language. */
function lossChanges({ changes }: ArmPair, { outcomes }: Evidence): [string, Estimate][] {
  return outcomes.filter(languageOf).map((outcome) => [languageOf(outcome) as string, changes[outcome.id]]);
}

function beatenText(evidence: Evidence): string {
  const contests = evidence.armPairs.flatMap((pair) => {
    const sides = lossChanges(pair, evidence).map(([, change]) => sideOfZero(change));
    if (sides.every((side) => side < 0)) return [{ winner: pair.arm, loser: pair.against }];
    return sides.every((side) => side > 0) ? [{ winner: pair.against, loser: pair.arm }] : [];
  });
  const beaten = evidence.arms.flatMap(({ name }) => {
    const winners = contests.filter(({ loser }) => loser === name).map(({ winner }) => `“${winner}”`);
    return winners.length > 0 ? `“${name}” by ${listText(winners)}` : [];
  });
  if (beaten.length === 0) return "No arm both gains clearly more and forgets clearly less than another.";
  return `Clearly beaten on both gain and forgetting: ${beaten.join("; ")}.`;
}

/** Two arms are as far apart as the language in which their difference is the largest multiple of its interval's width. */
function closestCallText(evidence: Evidence): string[] {
  const distanceOf = (pair: ArmPair): number =>
    Math.max(...lossChanges(pair, evidence).map(([, { value, low, high }]) => value && Math.abs(value) / (high - low)));
  // Arms that do not differ at all are one model, as where a repair changed nothing.
  const closest = leastBy(evidence.armPairs.filter(distanceOf), distanceOf);
  if (!closest) return [];
  const changes = lossChanges(closest, evidence).map(([language, own]) => `${estimateText(own, UNIT)} in ${language}`);
  return [
    `The closest call is “${closest.arm}” against “${closest.against}”: its loss differs by ${listText(changes)}. ` +
      (closest.coversSeeds
        ? "That covers the seeds."
        : "To see whether that holds for other seeds, give both arms “seeds”."),
  ];
}
