// From a study's records to its results. A pure function: the same records give the same results.

import type { z } from "zod";
import { curvesOf } from "../../measure/retrieval-curves.js";
import { changeBetween } from "../../scoring/comparison.js";
import { scoreOf } from "../../scoring/kind.js";
import { scorersOf } from "../../scoring/outcomes.js";
import { VERSION } from "../../support/files.js";
import { NOTHING_TRAINED, nextStepOf } from "./advice/next-step.js";
import { ANALYSES } from "./analyses.js";
import type { Evidence } from "./evidence.js";
import { evidenceOf } from "./evidence.js";
import type { CheckpointRecords, StudyRecords } from "./records.js";
import { retrievalOf } from "./records.js";
import type { CheckpointResult, ModelFacts, StudyResults } from "./results.js";
import { CLAIMS, RESULTS_FORMAT_VERSION, studyFacts, targetResults } from "./results.js";
import { isSweep } from "./swaps/kinds.js";

/** One set of records for each target language. */
export function analyse(...[first, ...others]: StudyRecords[]): StudyResults {
  const final = first.checkpoints[first.checkpoints.length - 1];
  const variants = [...final.variants];
  for (const { targetLanguage: target, checkpoints } of others) {
    for (const variant of checkpoints[0].variants) {
      const isControl = variant.kind === "random" || isSweep(variant.kind);
      if (!isControl && variants.every(({ take }) => take !== variant.take)) variants.push({ ...variant, target });
    }
  }
  const results = resultsOf(first, others.length > 0 ? { ...final, variants } : undefined);
  if (others.length > 0) results.otherTargets = others.map((own) => picked(resultsOf(own), targetResults));
  return { ...results, nextStep: nextStepOf(results) };
}

/** `finalOfAll` is the final checkpoint with the further targets' swaps. */
function resultsOf(study: StudyRecords, finalOfAll?: CheckpointRecords): StudyResults {
  const all = scorersOf(study);
  const own = all.filter(({ outcome }) => outcome.kind !== "retrieval" || outcome.id === "retrieval");
  const final = evidenceOf(study, own, study.checkpoints[study.checkpoints.length - 1]);
  final.ofAllTargets = finalOfAll && evidenceOf(study, all, finalOfAll);
  const checkpoints: CheckpointResult[] = [];
  for (const earlier of study.checkpoints.slice(0, -1)) {
    checkpoints.push(checkpointResultOf(evidenceOf(study, finalOfAll ? all : own, earlier), checkpoints));
  }
  checkpoints.push(checkpointResultOf(final.ofAllTargets ?? final, checkpoints));

  const { references } = final.ofAllTargets ?? final;
  const conclusions = ANALYSES.map((analysis) => analysis.conclude?.(final, checkpoints) ?? {});
  const verdicts = conclusions.flatMap((each) => each.verdicts ?? []);
  return Object.assign(
    { formatVersion: RESULTS_FORMAT_VERSION, version: VERSION, ...picked(study, studyFacts) },
    ...conclusions,
    {
      findings: final.isTrained
        ? conclusions.flatMap((each) => each.findings ?? [])
        : [`${NOTHING_TRAINED.reason} ${NOTHING_TRAINED.action}`],
      verdicts: verdicts.sort((a, b) => CLAIMS.indexOf(a.claim) - CLAIMS.indexOf(b.claim)),
      outcomes: references.map(({ outcome }) => outcome),
      base: {
        ...factsOf(study.base),
        scores: Object.fromEntries(references.map(({ outcome, base }) => [outcome.id, scoreOf(base)])),
        retrieval: curvesOf(retrievalOf(study, study.base)),
      },
      checkpoints,
    },
  );
}

function checkpointResultOf(evidence: Evidence, earlier: readonly CheckpointResult[]): CheckpointResult {
  const { checkpoint, references } = evidence;
  const scored = {
    step: checkpoint.step,
    ...factsOf(checkpoint),
    scores: Object.fromEntries(references.map(({ outcome, cpt }) => [outcome.id, scoreOf(cpt)])),
    gains: Object.fromEntries(
      references.map(({ outcome, base, cpt }) => [outcome.id, changeBetween(cpt.sample, base.sample)]),
    ),
  };
  return Object.assign(scored, ...ANALYSES.map((analysis) => analysis.atCheckpoint?.(evidence, earlier)));
}

function factsOf({ name, source, weightsDigest, tokenizerDigest, addsBos }: ModelFacts): ModelFacts {
  return { name, source, weightsDigest, tokenizerDigest, addsBos };
}

/** Not by parsing, which would lose a language or task named `__proto__`. */
function picked<Schema extends z.ZodObject>(value: z.infer<Schema>, { shape }: Schema): z.infer<Schema> {
  return Object.fromEntries(Object.entries(value).filter(([key]) => Object.hasOwn(shape, key))) as z.infer<Schema>;
}
