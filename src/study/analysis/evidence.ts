// What the verdicts, the findings and the recommendation all draw on: the final checkpoint.
import type { CheckpointMeasurements, StudyMeasurements } from "../measurements.js";
import type { Claim, Verdict } from "../results.js";
import { beatsGuessing, type Scorer, scoreOf } from "./scorers.js";
import { changeBetween, type Reference, referencesOf, type Swap, statusOf, swapsOf } from "./swaps.js";
import { benefitOf } from "./wording.js";

export interface Evidence {
  study: StudyMeasurements;
  checkpoint: CheckpointMeasurements;
  references: Reference[];
  swaps: Swap[];
  /** The loss of the target and of any other language that was learned, and the accuracies that beat guessing. */
  judged: Reference[];
  /** Those of `judged` where training gained more than the margin. On the others, even the base would pass. */
  gained: Reference[];
  /** Every loss, and the accuracies on which the base or the checkpoint beats guessing. Only these can really change. */
  meaningful: Reference[];
}

export type Judgement = Omit<Verdict, "claim" | "title">;

export interface ClaimRule {
  claim: Claim;
  title: string;
  judge(evidence: Evidence): Judgement;
}

export const USE_FULL_CONTROLS = "Run the study with --controls full.";
export const NEURONS_NOT_SOUGHT = "No neurons were looked for, since that needs --text in two languages or more.";
export const NOTHING_TO_JUDGE =
  "The checkpoint is no better than guessing on any accuracy, and there is no loss for the target language.";

export function evidenceOf(study: StudyMeasurements, scorers: Scorer[], checkpoint: CheckpointMeasurements): Evidence {
  const references = referencesOf(scorers, study.base, checkpoint);
  const judged = references.filter((reference) =>
    reference.outcome.kind === "loss"
      ? reference.outcome.id === `loss:${study.targetLanguage}` ||
        statusOf(reference.base.sample, reference, study.margin) === "harmed"
      : beatsGuessing(scoreOf(reference.cpt), reference.outcome),
  );
  const gained = judged.filter(
    (reference) => statusOf(reference.base.sample, reference, study.margin, judged.length) === "harmed",
  );
  const meaningful = references.filter(
    ({ outcome, base, cpt }) =>
      outcome.kind === "loss" || [base, cpt].some((own) => beatsGuessing(scoreOf(own), outcome)),
  );
  return { study, checkpoint, references, swaps: swapsOf(scorers, checkpoint), judged, gained, meaningful };
}

/** The outcomes that training clearly improved (1) or worsened (-1), or neither (0). */
export function movedBy({ meaningful }: Evidence, benefit: number): Reference[] {
  return meaningful.filter(
    ({ outcome, base, cpt }) => benefitOf(outcome, changeBetween(cpt.sample, base.sample)) === benefit,
  );
}

export function swapOf({ swaps }: Evidence, kind: Swap["kind"]): Swap | undefined {
  return swaps.find((swap) => swap.kind === kind);
}

export function inconclusive(explanation: string, effect: Verdict["effect"] = null): Judgement {
  return { verdict: "inconclusive", effect, explanation };
}

export function verdictOfSide(side: number): Verdict["verdict"] {
  if (side === 0) return "inconclusive";
  return side > 0 ? "supported" : "contradicted";
}
