// What is lost when parts of the base are put back. The plan scores every variant, since all share their sweeps.

import type { Reference, SwapScore } from "../../../scoring/comparison.js";
import { against } from "../../../scoring/comparison.js";
import { isAccuracy } from "../../../scoring/outcomes.js";
import { changeText, nameOf, namesOf, percent, statusText } from "../../../scoring/wording.js";
import { meanOrNull } from "../../../stats/descriptive.js";
import type { Analysis } from "../analysis.js";
import type { Evidence } from "../evidence.js";
import { swapOf, verdictsBy } from "../evidence.js";
import type { Swap } from "./scores.js";
import { swapResultOf } from "./scores.js";
import { COMPONENT_SWAP_CLAIM, HUB_SWAP_CLAIMS, hubRankOf } from "./verdicts.js";

export const swapsAnalysis: Analysis = {
  atCheckpoint: ({ study, swaps, references }) => ({
    swaps: swaps.map((swap) => swapResultOf(swap, references, study.margin)),
  }),
  conclude: (evidence) => ({
    verdicts: verdictsBy([...(evidence.study.hubs ? HUB_SWAP_CLAIMS : []), COMPONENT_SWAP_CLAIM], evidence),
    findings: hubSwapFindings(evidence),
    hubRank: hubRankOf(evidence),
  }),
  page: () => import("./section.js"),
};

function hubSwapFindings(evidence: Evidence): string[] {
  const { study, judged } = evidence;
  const hubSwap = swapOf(evidence, "hub");
  if (!hubSwap || !study.hub.hubFound || study.hubs?.isArtefact) return [];
  const random = swapOf(evidence, "random");
  const scoresOf = (swap: Swap, some: Reference[]): (Reference & SwapScore)[] =>
    some.flatMap((reference) => {
      const measured = swap.measured.get(reference.outcome.id);
      return measured ? [{ ...reference, ...against(measured, reference, study.margin) }] : [];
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

  const accuracies = judged.filter(({ outcome }) => isAccuracy(outcome));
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
