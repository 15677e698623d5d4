// The paper's claims about swaps.

import { changeBetween, headroom, type Reference, statusOf } from "../../../scoring/comparison.js";
import type { Outcome } from "../../../scoring/kind.js";
import { isAccuracy } from "../../../scoring/outcomes.js";
import { changeText, nameOf, namesOf, percent, unitName } from "../../../scoring/wording.js";
import { leastBy } from "../../../stats/descriptive.js";
import { ALPHA, difference, intervalOf, type Sample, sideOfZero } from "../../../stats/intervals.js";
import { formatRanges, layersText, mean } from "../../../support/lists.js";
import {
  type Evidence,
  inconclusive,
  type Judge,
  type Judgement,
  type MeasuredSwap,
  sampleOf,
  scoresOf,
  swapOf,
  USE_FULL_CONTROLS,
  verdictOfSide,
} from "../analysis.js";
import { needingBoth } from "../drift/analysis.js";
import { ARTEFACT, hubCaveats, noHubText } from "../hub/analysis.js";
import type { StudyResults } from "../results.js";

/** With fewer rivals, even first place has a p above 0.05. */
const FEWEST_RIVALS_FOR_P = 19;

const NOTHING_TO_JUDGE =
  "The checkpoint is no better than guessing on any accuracy, and there is no loss for the target language.";

export const SWAP_JUDGES = {
  "hub-survives-swap": needingHub(hubSurvives),
  "hub-beats-random": needingHub(hubBeatsRandom),
  "hub-beats-depth-matched": needingHub(hubBeatsSpans),
  "attention-swap-hurts-more": needingBoth(swapHurtsMore),
};

function needingHub(judge: (evidence: Evidence, hubSwap: MeasuredSwap) => Judgement): Judge {
  return (evidence) => {
    const { hub, hubFound } = evidence.study.hub;
    const hubSwap = swapOf(evidence, "hub");
    if (!hubSwap) return inconclusive(hubFound ? "The hub swap was not run." : noHubText(evidence));
    const judgement = judge(evidence, hubSwap);
    if (evidence.study.hubs?.isArtefact) return inconclusive(ARTEFACT, judgement.effect);
    if (hubFound) return { ...judgement, explanation: judgement.explanation + hubCaveats(evidence) };
    const explanation = `${noHubText(evidence)} The swap of ${layersText(hub)} says nothing about a hub.`;
    return inconclusive(explanation, judgement.effect);
  };
}

function hubSurvives(evidence: Evidence, hubSwap: MeasuredSwap): Judgement {
  const { study, judged, gained, checkpoint } = evidence;
  const { margin } = study;
  const results = scoresOf(hubSwap, judged, margin);
  const harmed = results.filter((own) => statusOf(own.sample, own, margin, judged.length) === "harmed");
  const telling = results.filter((own) => gained.some(({ outcome }) => outcome === own.outcome));
  const open = telling.filter((result) => result.score.status !== "preserved");
  const deciding = [harmed, open, telling].find((list) => list.length > 0) ?? results;
  const weakest = leastBy(deciding, (own) => intervalOf(headroom(own.sample, own, margin)).low / own.cpt.sample.value);
  if (!weakest) return inconclusive(NOTHING_TO_JUDGE);

  const { outcome, score } = weakest;
  const effect = { ...score.change, label: `${effectUnit(outcome)}: the hub swap minus the checkpoint` };
  const kept = score.gainRetained ? `, and keeps ${percent(score.gainRetained.value)} of training's gain` : "";
  const opening = `Putting back the base's hub changes ${nameOf(outcome)} by ${changeText(outcome, score.change)}${kept}.`;
  const conclude = (verdict: Judgement["verdict"], reason: string): Judgement => ({
    verdict,
    effect,
    explanation: `${opening} ${reason}`,
  });
  const marginText = `the ${percent(margin)} margin`;
  if (harmed.length > 0) return conclude("contradicted", `The harm exceeds ${marginText} on ${namesOf(harmed)}.`);
  if (telling.length === 0) {
    const reason = `Training did not clearly gain more than ${marginText} on any outcome, so there was nothing to lose.`;
    return conclude("inconclusive", reason);
  }
  if (open.length > 0) {
    return conclude("inconclusive", `Harm beyond ${marginText} cannot be ruled out on ${namesOf(open)}.`);
  }
  const frozen = checkpoint.drift.matrices.every((row) => row.meanAbs === 0 || !study.hub.hub.includes(row.layer));
  const note = frozen ? " The hub's matrices did not change in training, so this was bound to hold." : "";
  return conclude("supported", `It is within ${marginText} wherever training gained more: ${namesOf(telling)}.${note}`);
}

function hubBeatsRandom(evidence: Evidence, hubSwap: MeasuredSwap): Judgement {
  const random = swapOf(evidence, "random");
  if (!random) return inconclusive("No random swap was run.");
  const draws = random.draws.length;
  const name = draws > 1 ? `the mean of ${draws} random swaps` : "the random swap";
  const judgement = contest(evidence, { swap: hubSwap, name: "the hub swap" }, [{ swap: random, name }]);
  if (draws > 1) return judgement;
  return inconclusive("One random draw cannot show how much random swaps vary. Use more draws.", judgement.effect);
}

function otherSpans({ study, swaps }: Evidence): MeasuredSwap[] {
  const hub = formatRanges(study.hub.hub);
  return swaps.filter((swap) => swap.kind === "window" && formatRanges(swap.layers) !== hub);
}

function hubBeatsSpans(evidence: Evidence, hubSwap: MeasuredSwap): Judgement {
  const spans = otherSpans(evidence);
  if (spans.length === 0) return inconclusive(`No other span of the hub's size was swapped. ${USE_FULL_CONTROLS}`);
  const judgement = contest(
    evidence,
    { swap: hubSwap, name: "the hub swap" },
    spans.map((swap) => ({ swap, name: `the best other span (${layersText(swap.layers)})` })),
  );
  const depth = mean(evidence.study.hub.hub);
  if (judgement.verdict !== "supported" || spans.some((swap) => mean(swap.layers) >= depth)) return judgement;
  const reason = "But no other span lies as deep, so late layers may simply be the safest to swap.";
  return inconclusive(`${judgement.explanation} ${reason}`, judgement.effect);
}

export function hubRankOf(evidence: Evidence): StudyResults["hubRank"] {
  const hubSwap = swapOf(evidence, "hub");
  const spans = otherSpans(evidence);
  if (!hubSwap || spans.length === 0) return null;
  return Object.fromEntries(
    evidence.references.flatMap((reference) => {
      const own = sampleOf(hubSwap, reference);
      const rivals = spans.flatMap((swap) => sampleOf(swap, reference) ?? []);
      if (!own || rivals.length === 0) return [];
      // A tie counts against the hub.
      const rank = 1 + rivals.filter((rival) => reference.direction * (rival.value - own.value) >= -1e-12).length;
      const of = rivals.length + 1;
      return [[reference.outcome.id, { rank, of, p: rivals.length >= FEWEST_RIVALS_FOR_P ? rank / of : null }]];
    }),
  );
}

function swapHurtsMore(evidence: Evidence): Judgement {
  const attention = swapOf(evidence, "attention") ?? swapOf(evidence, "all-attention");
  const ffn = swapOf(evidence, "ffn-interface") ?? swapOf(evidence, "all-ffn") ?? swapOf(evidence, "ffn");
  if (!attention) return inconclusive("The attention swap was not run.");
  if (!ffn) return inconclusive(`No FFN swap was run. ${USE_FULL_CONTROLS}`);
  const [attentionLayers, ffnLayers] = [attention.layers, ffn.layers];
  const judgement = contest(evidence, { swap: ffn, name: `the FFN swap in ${layersText(ffnLayers)}` }, [
    { swap: attention, name: `the attention swap in ${layersText(attentionLayers)}` },
  ]);
  if (formatRanges(attentionLayers) === formatRanges(ffnLayers)) return judgement;
  const reason = "The two swap different layers; --controls full compares them in the same ones.";
  return inconclusive(`${judgement.explanation} ${reason}`, judgement.effect);
}

interface NamedSwap {
  swap: MeasuredSwap;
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

/** That the favourite does less harm: supported if it wins on some outcome and loses on none; contradicted if the reverse. */
function contest(evidence: Evidence, favourite: NamedSwap, rivals: NamedSwap[]): Judgement {
  const measured = evidence.judged.flatMap((reference) => {
    const each = [favourite, ...rivals].flatMap(({ swap, name }) => {
      const sample = sampleOf(swap, reference);
      return sample ? { name, sample } : [];
    });
    return each.length > rivals.length ? { reference, each } : [];
  });
  const rounds = measured.map(({ reference, each }) => roundOf(reference, each, measured.length));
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

function roundOf(
  reference: Reference,
  [favourite, ...rivals]: { name: string; sample: Sample }[],
  outcomes: number,
): Round {
  const { outcome, direction } = reference;
  const own = favourite.sample;
  const leads = rivals.map((rival) => ({ ...rival, lead: difference(own, rival.sample, direction) }));
  // Beating every rival needs no allowance for their number; losing to any one of them does.
  const winners = leads.filter(({ lead }) => sideOfZero(intervalOf(lead, outcomes * leads.length)) < 0);
  const beatsAll = leads.every(
    ({ lead, sample }) => sideOfZero(intervalOf(lead, outcomes)) > 0 && outlastsUnseenDraws(own, sample, reference),
  );
  const [best] = (winners.length > 0 ? winners : leads).toSorted((a, b) => a.lead.value - b.lead.value);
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
 * only that a fraction 0.05^(1/k) of all draws are, so the favourite must do less than that fraction of their harm.
 */
function outlastsUnseenDraws(own: Sample, rival: Sample, { cpt, direction }: Reference): boolean {
  if (!rival.draws) return true;
  const harmOf = ({ value }: Sample): number => direction * (cpt.sample.value - value);
  return harmOf(own) < ALPHA ** (1 / (rival.draws.degreesOfFreedom + 1)) * harmOf(rival);
}

function effectUnit(outcome: Outcome): string {
  return isAccuracy(outcome) ? `${outcome.label} accuracy` : `${outcome.label} in ${unitName(outcome)}`;
}
