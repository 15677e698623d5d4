// What every analysis draws on: one checkpoint and its swaps, held against the base.

import { changeBetween, type Reference, referencesOf, statusOf } from "../../scoring/comparison.js";
import { scoreOf } from "../../scoring/kind.js";
import { allGuess, beatsGuessing, languageOf, type Scorer } from "../../scoring/outcomes.js";
import { benefitOf } from "../../scoring/wording.js";
import type { CheckpointRecords, StudyRecords } from "./records.js";
import type { Verdict } from "./results.js";
import { type Swap, swapsOf } from "./swaps/scores.js";
import type { Judgement } from "./verdicts.js";

export interface Evidence {
  study: StudyRecords;
  checkpoint: CheckpointRecords;
  references: Reference[];
  swaps: Swap[];
  /** The loss of the target and of any other language that was learned, and the accuracies that beat guessing. */
  judged: Reference[];
  /** Those of `judged` where training gained more than the margin. On the others, even the base would pass. */
  gained: Reference[];
  /** Every loss, and the accuracies on which the base or the checkpoint beats guessing. Only these can really change. */
  meaningful: Reference[];
  /** False where the checkpoint has the base's weights. */
  isTrained: boolean;
  /** With the further target languages' retrieval and swaps too. Absent where there are none. */
  ofAllTargets?: Evidence;
}

export interface ClaimRule extends Pick<Verdict, "claim" | "title"> {
  judge(evidence: Evidence): Judgement;
}

export function verdictsBy(rules: ClaimRule[], evidence: Evidence): Verdict[] {
  return evidence.isTrained ? rules.map(({ claim, title, judge }) => ({ claim, title, ...judge(evidence) })) : [];
}

export function evidenceOf(study: StudyRecords, scorers: Scorer[], checkpoint: CheckpointRecords): Evidence {
  const references = referencesOf(scorers, study.base, checkpoint.variants[0]);
  const judged = references.filter((reference) =>
    languageOf(reference.outcome)
      ? languageOf(reference.outcome) === study.targetLanguage ||
        statusOf(reference.base.sample, reference, study.margin) === "harmed"
      : beatsGuessing(scoreOf(reference.cpt), reference.outcome),
  );
  const gained = judged.filter(
    (reference) => statusOf(reference.base.sample, reference, study.margin, judged.length) === "harmed",
  );
  const meaningful = references.filter(({ outcome, base, cpt }) => !allGuess([base, cpt].map(scoreOf), outcome));
  return {
    study,
    checkpoint,
    references,
    swaps: swapsOf(scorers, checkpoint),
    judged,
    gained,
    meaningful,
    isTrained: !isUnchanged(study, checkpoint),
  };
}

/** The outcomes that training clearly improved (1) or worsened (-1), or neither (0). */
export function movedBy({ meaningful }: Evidence, benefit: number): Reference[] {
  return meaningful.filter(
    ({ outcome, base, cpt }) => benefitOf(outcome, changeBetween(cpt.sample, base.sample)) === benefit,
  );
}

export function swapOf({ swaps }: Evidence, kind: Swap["kind"]): Swap | undefined {
  return swaps.find((swap) => swap.kind === kind && !swap.draws[0].target);
}

function isUnchanged({ base }: StudyRecords, { weightsDigest, drift }: CheckpointRecords): boolean {
  if (weightsDigest === base.weightsDigest) return true;
  const parts = [...Object.values(drift.tensors), ...drift.matrices, drift.embeddings];
  return drift.embeddings.newRows === 0 && parts.every((part) => part.meanAbs === 0);
}
