import { firstLayerText, HUB_DISPUTED } from "../../measure/hubs.js";
import { leastBy } from "../../stats/descriptive.js";
import { intervalOf } from "../../stats/samples.js";
import { formatRanges, layersText, listText, mean } from "../../support/lists.js";
import type { StudyResults } from "../results.js";
import { contest, effectUnit } from "./contest.js";
import {
  type ClaimRule,
  type Evidence,
  inconclusive,
  type Judgement,
  NOTHING_TO_JUDGE,
  swapOf,
  USE_FULL_CONTROLS,
} from "./evidence.js";
import { headroom, type Swap, sampleOf, statusOf, swapScoreOf } from "./swaps.js";
import { changeText, estimateText, nameOf, namesOf, percent } from "./wording.js";

/** A gap in accuracy that is surely below this rules a hub out; otherwise the sentences may just be too few. */
const NEGLIGIBLE_GAP = 0.02;
/** Near the floor or the ceiling all layers score alike, whether there is a hub or not. */
const LEAST_ROOM = 0.1;
/** With fewer rivals, even first place has a p above 0.05. */
const FEWEST_RIVALS_FOR_P = 19;

export const HUB_CLAIMS: ClaimRule[] = [
  { claim: "hub-exists", title: "A semantic hub exists", judge: hubExists },
  { claim: "hub-survives-swap", title: "The hub survives being swapped", judge: needingHub(hubSurvives) },
  { claim: "hub-beats-random", title: "The hub swap beats random swaps", judge: needingHub(hubBeatsRandom) },
  {
    claim: "hub-beats-depth-matched",
    title: "The hub swap beats depth-matched swaps",
    judge: needingHub(hubBeatsWindows),
  },
];

export function noHubText({ study }: Evidence): string {
  return `No hub was found: ${study.hub.reason}.`;
}

const ARTEFACT = "The split of the layers is an artefact of attention sinks, so it says nothing about a hub.";

/** To follow any statement about the hub. */
function hubCaveats({ study }: Evidence): string {
  const dispute = study.hubs.disputedBy.length > 0 ? ` ${HUB_DISPUTED}` : "";
  return dispute + (study.pairsLackTarget ? ` The pairs behind the hub have no side in ${study.targetLanguage}.` : "");
}

function hubExists(evidence: Evidence): Judgement {
  const { hub: split, hubs, parallel } = evidence.study;
  const { hub, hubFound, gap } = split;
  const effect = { ...gap, label: "Retrieval accuracy: hub layers minus interface layers" };
  if (hubs.isArtefact) return inconclusive(ARTEFACT, effect);
  const gapText = estimateText(gap, " points");
  if (hubFound) {
    const opening = `Retrieval between ${listText(parallel.names)} in ${layersText(hub)} stands above the other layers' by ${gapText}.`;
    const doubt = firstLayerText(split);
    const explanation = `${opening}${doubt ? ` ${doubt}` : ""}${hubCaveats(evidence)}`;
    return { verdict: doubt ? "inconclusive" : "supported", effect, explanation };
  }
  const opening = `${noHubText(evidence)}${hubCaveats(evidence)}`;
  const curve = evidence.checkpoint.variants[0].retrieval.hits.map((layer) => mean(layer));
  if (Math.max(...curve) < LEAST_ROOM) {
    return inconclusive(`${opening} The model finds too few translations for a hub to show.`, effect);
  }
  if (Math.min(...curve) > 1 - LEAST_ROOM) {
    return inconclusive(`${opening} Every layer finds nearly all translations, so a hub could not show.`, effect);
  }
  const explanation = `${opening} The best split of the layers has a gap of ${gapText}.`;
  if (gap.high < NEGLIGIBLE_GAP && parallel.pairs * NEGLIGIBLE_GAP >= 1 && hubCaveats(evidence) === "") {
    return { verdict: "contradicted", effect, explanation };
  }
  return inconclusive(`${explanation} More sentence pairs may settle it.`, effect);
}

function needingHub(judge: (evidence: Evidence, hubSwap: Swap) => Judgement): ClaimRule["judge"] {
  return (evidence) => {
    const { hub, hubFound } = evidence.study.hub;
    const hubSwap = swapOf(evidence, "hub");
    if (!hubSwap) return inconclusive(hubFound ? "The hub swap was not run." : noHubText(evidence));
    const judgement = judge(evidence, hubSwap);
    if (evidence.study.hubs.isArtefact) return inconclusive(ARTEFACT, judgement.effect);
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
      score: swapScoreOf(measured, reference, margin),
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
