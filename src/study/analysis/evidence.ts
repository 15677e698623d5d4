// What the verdicts, the findings and the recommendation all draw on: the final checkpoint.
import type { CheckpointMeasurements, StudyMeasurements } from "../measurements.js";
import type { Claim, Outcome, Score, Verdict } from "../results.js";
import { type Scorer, scoreOf } from "./scorers.js";
import { type Reference, referencesOf, type Swap, statusOf, swapsOf } from "./swaps.js";

export interface Evidence {
  study: StudyMeasurements;
  checkpoint: CheckpointMeasurements;
  references: Reference[];
  swaps: Swap[];
  /** The target language's loss, and the accuracies on which the checkpoint beats guessing. */
  judged: Reference[];
  /** Those of `judged` where training gained more than the margin. On the others, even the base would pass. */
  gained: Reference[];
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
      ? reference.outcome.id === `loss:${study.targetLanguage}`
      : beatsGuessing(scoreOf(reference.cpt), reference.outcome),
  );
  const gained = judged.filter(
    (reference) => statusOf(reference.base.sample, reference, study.margin, judged.length) === "harmed",
  );
  return { study, checkpoint, references, swaps: swapsOf(scorers, checkpoint), judged, gained };
}

/** The better of guessing at random and always giving the commonest answer. */
export function guessingLevel({ chance, majority }: Outcome): number {
  return Math.max(chance ?? 0, majority ?? 0);
}

export function beatsGuessing({ low }: Score, outcome: Outcome): boolean {
  return low > guessingLevel(outcome);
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
