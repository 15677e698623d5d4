// The paper's claims about swaps.

import { against, headroom, statusOf } from "../../../scoring/comparison.js";
import { changeText, nameOf, namesOf, percent } from "../../../scoring/wording.js";
import { leastBy } from "../../../stats/descriptive.js";
import { intervalOf } from "../../../stats/intervals.js";
import { formatRanges, layersText, mean } from "../../../support/lists.js";
import { needingBoth } from "../drift/analysis.js";
import type { ClaimRule, Evidence } from "../evidence.js";
import { swapOf } from "../evidence.js";
import { ARTEFACT, hubCaveats, noHubText } from "../hub/analysis.js";
import type { StudyResults } from "../results.js";
import type { Judgement } from "../verdicts.js";
import { inconclusive, NOTHING_TO_JUDGE, USE_FULL_CONTROLS } from "../verdicts.js";
import { contest, effectUnit } from "./contest.js";
import type { Swap } from "./scores.js";
import { sampleOf } from "./scores.js";

/** With fewer rivals, even first place has a p above 0.05. */
const FEWEST_RIVALS_FOR_P = 19;

export const HUB_SWAP_CLAIMS: ClaimRule[] = [
  { claim: "hub-survives-swap", title: "The hub survives being swapped", judge: needingHub(hubSurvives) },
  { claim: "hub-beats-random", title: "The hub swap beats random swaps", judge: needingHub(hubBeatsRandom) },
  {
    claim: "hub-beats-depth-matched",
    title: "The hub swap beats depth-matched swaps",
    judge: needingHub(hubBeatsWindows),
  },
];

export const COMPONENT_SWAP_CLAIM: ClaimRule = {
  claim: "attention-swap-hurts-more",
  title: "Attention swaps hurt more than FFN swaps",
  judge: needingBoth(swapHurtsMore),
};

function needingHub(judge: (evidence: Evidence, hubSwap: Swap) => Judgement): ClaimRule["judge"] {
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

function hubSurvives(evidence: Evidence, hubSwap: Swap): Judgement {
  const { study, judged, gained, checkpoint } = evidence;
  const { margin } = study;
  const results = judged.flatMap((reference) => {
    const measured = hubSwap.measured.get(reference.outcome.id);
    if (!measured) return [];
    return {
      outcome: reference.outcome,
      score: against(measured, reference, margin),
      harmed: statusOf(measured.sample, reference, margin, judged.length) === "harmed",
      gained: gained.includes(reference),
      leastHeadroom: intervalOf(headroom(measured.sample, reference, margin)).low / reference.cpt.sample.value,
    };
  });
  const harmed = results.filter((result) => result.harmed);
  const telling = results.filter((result) => result.gained);
  const open = telling.filter((result) => result.score.status !== "preserved");
  const deciding = [harmed, open, telling].find((list) => list.length > 0) ?? results;
  const weakest = leastBy(deciding, (result) => result.leastHeadroom);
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

function hubBeatsRandom(evidence: Evidence, hubSwap: Swap): Judgement {
  const random = swapOf(evidence, "random");
  if (!random) return inconclusive("No random swap was run.");
  const draws = random.draws.length;
  const name = draws > 1 ? `the mean of ${draws} random swaps` : "the random swap";
  const judgement = contest(evidence, { swap: hubSwap, name: "the hub swap" }, [{ swap: random, name }]);
  if (draws > 1) return judgement;
  return inconclusive("One random draw cannot show how much random swaps vary. Use more draws.", judgement.effect);
}

function otherWindows({ study, swaps }: Evidence): Swap[] {
  const hub = formatRanges(study.hub.hub);
  return swaps.filter((swap) => swap.kind === "window" && formatRanges(swap.draws[0].layers) !== hub);
}

function hubBeatsWindows(evidence: Evidence, hubSwap: Swap): Judgement {
  const windows = otherWindows(evidence);
  if (windows.length === 0) return inconclusive(`No other window of the hub's size was swapped. ${USE_FULL_CONTROLS}`);
  const judgement = contest(
    evidence,
    { swap: hubSwap, name: "the hub swap" },
    windows.map((swap) => ({ swap, name: `the best other window (${layersText(swap.draws[0].layers)})` })),
  );
  const depth = mean(evidence.study.hub.hub);
  if (judgement.verdict !== "supported" || windows.some((swap) => mean(swap.draws[0].layers) >= depth))
    return judgement;
  const reason = "But no other window lies as deep, so late layers may simply be the safest to swap.";
  return inconclusive(`${judgement.explanation} ${reason}`, judgement.effect);
}

export function hubRankOf(evidence: Evidence): StudyResults["hubRank"] {
  const hubSwap = swapOf(evidence, "hub");
  const windows = otherWindows(evidence);
  if (!hubSwap || windows.length === 0) return null;
  return Object.fromEntries(
    evidence.references.flatMap((reference) => {
      const own = sampleOf(hubSwap, reference);
      const rivals = windows.flatMap((swap) => sampleOf(swap, reference) ?? []);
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
  const [attentionLayers, ffnLayers] = [attention.draws[0].layers, ffn.draws[0].layers];
  const judgement = contest(evidence, { swap: ffn, name: `the FFN swap in ${layersText(ffnLayers)}` }, [
    { swap: attention, name: `the attention swap in ${layersText(attentionLayers)}` },
  ]);
  if (formatRanges(attentionLayers) === formatRanges(ffnLayers)) return judgement;
  const reason = "The two swap different layers; --controls full compares them in the same ones.";
  return inconclusive(`${judgement.explanation} ${reason}`, judgement.effect);
}
