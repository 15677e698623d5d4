// What the run shows, in plain sentences, most important first.
import { meanOrNull } from "../../stats/descriptive.js";
import { sideOfZero } from "../../stats/estimate.js";
import type { Claim, NeuronResults, SwapScore, Verdict } from "../results.js";
import { beatsGuessing, type Evidence, guessingLevel, NEURONS_NOT_SOUGHT, swapOf } from "./evidence.js";
import { entryOf, scoreOf } from "./scorers.js";
import { changeBetween, type Reference, type Swap, swapScoreOf } from "./swaps.js";
import { changeText, estimateText, layersText, listText, nameOf, namesOf, percent, scoreText } from "./wording.js";

export const UNCHANGED_FINDING =
  "The final checkpoint has the base's weights, so there is nothing to judge. Check the paths of the base and the checkpoints.";

export function findingsOf(evidence: Evidence, verdicts: Verdict[], neurons: NeuronResults): string[] {
  const explain = (claim: Claim): string[] =>
    verdicts.filter((verdict) => verdict.claim === claim).map((verdict) => verdict.explanation);
  return [
    ...trainingFindings(evidence),
    ...explain("hub-exists"),
    ...hubSwapFindings(evidence),
    ...guessingFindings(evidence),
    ...explain("attention-drifts-more"),
    ...neuronFindings(evidence.study.targetLanguage, neurons),
    ...unstableFindings(evidence),
  ];
}

function trainingFindings({ references }: Evidence): string[] {
  const moved = (side: number): Reference[] =>
    references.filter(
      ({ base, cpt, direction }) => sideOfZero(changeBetween(cpt.sample, base.sample)) * direction === side,
    );
  const journeys = (some: Reference[]): string =>
    listText(
      some.map(
        ({ outcome, base, cpt }) =>
          `${nameOf(outcome)} from ${scoreText(outcome, base.sample.value)} to ${scoreText(outcome, cpt.sample.value)}`,
      ),
    );
  const [better, worse] = [moved(1), moved(-1)];
  return [
    better.length > 0
      ? `Training improved ${journeys(better)}.`
      : "Training improved no outcome beyond noise, so a harmless swap says little here.",
    ...(worse.length > 0 ? [`Training worsened ${journeys(worse)}.`] : []),
  ];
}

function hubSwapFindings(evidence: Evidence): string[] {
  const { study, judged } = evidence;
  const hubSwap = swapOf(evidence, "hub");
  if (!hubSwap || !study.hub.hubFound) return [];
  const random = swapOf(evidence, "random");
  const scoresOf = (swap: Swap, some: Reference[]): (Reference & SwapScore)[] =>
    some.flatMap((reference) => {
      const measured = swap.measured.get(reference.outcome.id);
      return measured ? [{ ...reference, ...swapScoreOf(measured, reference, study.margin) }] : [];
    });
  const changes = scoresOf(hubSwap, judged).map(
    ({ outcome, change, status }) => `${nameOf(outcome)} by ${changeText(outcome, change)}, ${status}`,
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
    .map(
      (reference) =>
        `On ${nameOf(reference.outcome)}, the checkpoint's ${percent(reference.cpt.sample.value)} is not clearly above ` +
        `the ${percent(guessingLevel(reference.outcome))} that guessing gets (n = ${reference.outcome.n}), so no swap is judged on it.`,
    );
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
