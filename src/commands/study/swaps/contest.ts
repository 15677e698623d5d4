// "This swap does less harm than those", judged over several outcomes at once.

import { changeBetween, type Reference } from "../../../scoring/comparison.js";
import type { Outcome } from "../../../scoring/kind.js";
import { isAccuracy } from "../../../scoring/outcomes.js";
import { changeText, nameOf, namesOf, unitName } from "../../../scoring/wording.js";
import { leastBy } from "../../../stats/descriptive.js";
import { ALPHA, difference, intervalOf, type Sample, sideOfZero } from "../../../stats/intervals.js";
import type { Evidence } from "../evidence.js";
import { inconclusive, type Judgement, NOTHING_TO_JUDGE, verdictOfSide } from "../verdicts.js";
import { type Swap, sampleOf } from "./scores.js";

interface Entrant {
  swap: Swap;
  /** As in "the hub swap". */
  name: string;
}

interface Round {
  outcome: Outcome;
  /** 1 where the favourite beats every rival, -1 where some rival beats it. */
  side: number;
  effect: NonNullable<Judgement["effect"]>;
  text: string;
}

/** Supported if the favourite wins on some outcome and loses on none; contradicted if the reverse. */
export function contest(evidence: Evidence, favourite: Entrant, rivals: Entrant[]): Judgement {
  const shared = evidence.judged.filter((reference) =>
    [favourite, ...rivals].every(({ swap }) => sampleOf(swap, reference)),
  );
  const rounds = shared.flatMap((reference) => roundOf(reference, favourite, rivals, shared.length) ?? []);
  if (rounds.length === 0) return inconclusive(NOTHING_TO_JUDGE);
  const won = rounds.filter((round) => round.side > 0);
  const lost = rounds.filter((round) => round.side < 0);
  const { effect, text } = rounds.find((round) => round.side !== 0) ?? rounds[0];
  const standing = [
    ...(won.length > 0 ? [`less harm on ${namesOf(won)}`] : []),
    ...(lost.length > 0 ? [`more harm on ${namesOf(lost)}`] : []),
  ];
  const allowance = `the number of comparisons${rivals[0].swap.kind === "random" ? " and the draws not made" : ""}`;
  const summary =
    standing.length > 0
      ? `Beyond noise, it does ${standing.join(" but ")}.`
      : `Allowing for ${allowance}, there is no clear difference on ${namesOf(rounds)}.`;
  const verdict = verdictOfSide(Math.sign(won.length) - Math.sign(lost.length));
  return { verdict, effect, explanation: `${text} ${summary}` };
}

function roundOf(reference: Reference, favourite: Entrant, rivals: Entrant[], outcomes: number): Round | null {
  const { outcome, direction } = reference;
  const own = sampleOf(favourite.swap, reference);
  if (!own) return null;
  const leads = rivals.flatMap(({ swap, name }) => {
    const sample = sampleOf(swap, reference);
    return sample ? [{ name, sample, lead: difference(own, sample, direction) }] : [];
  });
  // Beating every rival needs no allowance for their number; losing to any one of them does.
  const winners = leads.filter(({ lead }) => sideOfZero(intervalOf(lead, outcomes * leads.length)) < 0);
  const beatsAll = leads.every(
    ({ lead, sample }) => sideOfZero(intervalOf(lead, outcomes)) > 0 && outlastsUnseenDraws(own, sample, reference),
  );
  const best = leastBy(winners.length > 0 ? winners : leads, ({ lead }) => lead.value);
  if (!best) return null;
  const change = changeBetween(own, best.sample);
  return {
    outcome,
    side: winners.length > 0 ? -1 : Number(beatsAll),
    effect: { ...change, label: `${effectUnit(outcome)}: ${favourite.name} minus ${best.name}` },
    text: `On ${nameOf(outcome)}, ${favourite.name} differs from ${best.name} by ${changeText(outcome, change)}.`,
  };
}

/**
 * A few draws can all be harmful, and alike, although many others would be harmless. If k are harmful, that shows
 * only that a share of 0.05^(1/k) of all draws are, so the favourite must do less than that share of their harm.
 */
function outlastsUnseenDraws(own: Sample, rival: Sample, { cpt, direction }: Reference): boolean {
  if (!rival.draws) return true;
  const harmOf = ({ value }: Sample): number => direction * (cpt.sample.value - value);
  return harmOf(own) < ALPHA ** (1 / (rival.draws.degreesOfFreedom + 1)) * harmOf(rival);
}

export function effectUnit(outcome: Outcome): string {
  return isAccuracy(outcome) ? `${outcome.label} accuracy` : `${outcome.label} in ${unitName(outcome)}`;
}
