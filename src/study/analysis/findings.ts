// What the run shows, in plain sentences, most important first.

import { disputeText } from "../../measure/hubs.js";
import type { LossRecord } from "../../measure/records.js";
import { meanOrNull } from "../../stats/descriptive.js";
import { type Estimate, sideOfZero } from "../../stats/estimate.js";
import { layersText } from "../../support/lists.js";
import type { StudyAttribution } from "../attribution/analysis.js";
import { describeAttribution } from "../attribution/summary.js";
import type { Claim, NeuronResults, SwapScore, Verdict } from "../results.js";
import { type Evidence, movedBy, NEURONS_NOT_SOUGHT, swapOf } from "./evidence.js";
import { beatsGuessing, bitsPerByte, entryOf, guessingLevel, scoreOf } from "./scorers.js";
import { changeBetween, type Reference, type Swap, swapScoreOf } from "./swaps.js";
import {
  changeText,
  estimateText,
  figure,
  journeysOf,
  nameOf,
  namesOf,
  otherPairsText,
  percent,
  statusText,
} from "./wording.js";

export const UNCHANGED_FINDING =
  "The final checkpoint has the base's weights, so there is nothing to judge. Check the paths of the base and the checkpoints.";

export function findingsOf(
  evidence: Evidence,
  verdicts: Verdict[],
  neurons: NeuronResults,
  attribution?: StudyAttribution,
): string[] {
  const explain = (claim: Claim): string[] =>
    verdicts.filter((verdict) => verdict.claim === claim).map((verdict) => verdict.explanation);
  const { hub, hubs, pairsLackTarget, parallel, targetLanguage } = evidence.study;
  return [
    ...[disputeText(hub, hubs) ?? []].flat(),
    ...(pairsLackTarget ? [otherPairsText(parallel.names, targetLanguage)] : []),
    ...trainingFindings(evidence),
    ...firstTokenFindings(evidence),
    ...Object.entries(attribution?.languages ?? {}).flatMap(([language, own]) =>
      sideOfZero(own.change) === 0 ? [] : `On the text for attribution: ${describeAttribution(language, own)}`,
    ),
    ...explain("hub-exists"),
    ...hubSwapFindings(evidence),
    ...guessingFindings(evidence),
    ...explain("attention-drifts-more"),
    ...neuronFindings(targetLanguage, neurons),
    ...unstableFindings(evidence),
  ];
}

function trainingFindings(evidence: Evidence): string[] {
  const [better, worse] = [movedBy(evidence, 1), movedBy(evidence, -1)];
  // An interval that spans zero is no sign of a small change where it rests on a few documents.
  const unsettled = movedBy(evidence, 0).filter(
    ({ outcome, base, cpt }) =>
      outcome.kind === "loss" && Math.abs(cpt.sample.value / base.sample.value - 1) > evidence.study.margin,
  );
  const sentences = [
    better.length > 0 && `Training improved ${journeysOf(better)}.`,
    worse.length > 0 && `Training worsened ${journeysOf(worse)}.`,
    ...unsettled.map(
      (reference) =>
        `Training took ${journeysOf([reference])}, but there is too little text (n = ${reference.outcome.n}) to tell ` +
        "that from noise. Give more, or raise --loss-bytes.",
    ),
    better.length + unsettled.length === 0 &&
      "Training improved no outcome beyond noise, so a harmless swap says little here.",
  ];
  return sentences.filter((sentence) => sentence !== false);
}

/** A document's first token has no context. It shows which language the model expects, not how well it knows one. */
function firstTokenFindings({ study, checkpoint }: Evidence): string[] {
  return Object.entries(checkpoint.variants[0].loss).flatMap(([language, after]) => {
    const before = entryOf(study.base.loss, language);
    if (!before?.firstNats || !after.firstNats) return [];
    const changeIn = (nats: (record: LossRecord) => number[]): Estimate =>
      changeBetween(bitsPerByte({ ...after, nats: nats(after) }), bitsPerByte({ ...before, nats: nats(before) }));
    const whole = changeIn(({ nats }) => nats);
    const first = changeIn(({ firstNats = [] }) => firstNats);
    if (sideOfZero(first) === 0 || Math.abs(first.value) < Math.abs(whole.value) / 2) return [];
    const rest = changeIn(({ nats, firstNats = [] }) => nats.map((own, document) => own - firstNats[document]));
    return (
      `The documents' first tokens, which only show what language the model expects, decide much of the change in ` +
      `${language} loss. They give ${figure(first.value)}, and the other tokens ${estimateText(rest, " bits per byte")}.`
    );
  });
}

function hubSwapFindings(evidence: Evidence): string[] {
  const { study, judged } = evidence;
  const hubSwap = swapOf(evidence, "hub");
  if (!hubSwap || !study.hub.hubFound || study.hubs.isArtefact) return [];
  const random = swapOf(evidence, "random");
  const scoresOf = (swap: Swap, some: Reference[]): (Reference & SwapScore)[] =>
    some.flatMap((reference) => {
      const measured = swap.measured.get(reference.outcome.id);
      return measured ? [{ ...reference, ...swapScoreOf(measured, reference, study.margin) }] : [];
    });
  const changes = scoresOf(hubSwap, judged).map(
    (score) =>
      `${nameOf(score.outcome)} by ${changeText(score.outcome, score.change)}, ${statusText(score.outcome, score)}`,
  );
  const share = percent(hubSwap.draws[0].parameters / study.parameters.total);
  const findings =
    changes.length > 0
      ? [`Putting back the base's hub, ${share} of the parameters, changes ${changes.join("; ")}.`]
      : [];

  const accuracies = judged.filter(({ outcome }) => outcome.kind !== "loss");
  const [hubMean, randomMean] = [hubSwap, random].map((swap) =>
    swap ? meanOrNull(scoresOf(swap, accuracies).flatMap((score) => score.relativeChange ?? [])) : null,
  );
  const signed = (share: number): string => (share > 0 ? "+" : "") + percent(share);
  if (hubMean !== null && randomMean !== null) {
    findings.push(
      `Relative to the checkpoint, accuracy ${accuracies.length > 1 ? "averaged over" : "on"} ${namesOf(accuracies)} ` +
        `changes by ${signed(hubMean)} with the hub swap and by ${signed(randomMean)} with as many random layers.`,
    );
  }
  return findings;
}

function guessingFindings({ references }: Evidence): string[] {
  return references
    .filter(({ outcome, cpt }) => outcome.kind !== "loss" && !beatsGuessing(scoreOf(cpt), outcome))
    .map(({ outcome, cpt }) => {
      const level = guessingLevel(outcome);
      const standing = cpt.sample.value > level ? "not clearly above" : "no better than";
      return (
        `On ${nameOf(outcome)}, the checkpoint's ${percent(cpt.sample.value)} is ${standing} the ${percent(level)} ` +
        `that guessing gets (n = ${outcome.n}), so no swap is judged on it.`
      );
    });
}

function neuronFindings(language: string, results: NeuronResults): string[] {
  const count = entryOf(results.neurons, language)?.length;
  if (count === undefined) return [NEURONS_NOT_SOUGHT];
  if (count === 0) return [`No neurons specific to ${language} were found.`];
  const overlap = entryOf(results.halvesOverlap, language) ?? null;
  const silenced = entryOf(results.silencing ?? {}, language);
  const sentences = [`LAPE, which always returns some neurons, picked ${count} for ${language}.`];
  if (overlap !== null) sentences.push(`Two halves of the text agree on ${percent(overlap)} of their picks.`);
  if (silenced) {
    const rise = estimateText(silenced.difference, " bits per byte");
    sentences.push(`Against as many random neurons, silencing them changes ${language} loss by ${rise}.`);
  }
  return [sentences.join(" ")];
}

function unstableFindings({ study, checkpoint }: Evidence): string[] {
  const layers = new Set([study.base, ...checkpoint.variants].flatMap((model) => model.retrieval.unstableLayers));
  if (layers.size === 0) return [];
  return [
    `Retrieval's margin score is unreliable in ${layersText([...layers])} of the base, the final checkpoint or its ` +
      "swaps, where its denominator nears zero. Compare plain cosine there.",
  ];
}
