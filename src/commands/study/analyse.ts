// From a study's records to its results. A pure function: the same records give the same results.

import { curvesOf } from "../../measure/retrieval.js";
import { changeBetween } from "../../scoring/comparison.js";
import { scoreOf } from "../../scoring/kind.js";
import { scorersOf } from "../../scoring/outcomes.js";
import { adviceAnalysis } from "./advice/analysis.js";
import { type Analysis, type Evidence, evidenceOf, verdictsBy } from "./analysis.js";
import { attributionAnalysis } from "./attribution.js";
import { driftAnalysis } from "./drift/analysis.js";
import { expertsAnalysis } from "./experts/analysis.js";
import { gainsAnalysis } from "./gains.js";
import { healthAnalysis } from "./health.js";
import { hubAnalysis, isOfOtherHub, retrievalOf } from "./hub/analysis.js";
import { itemsAnalysis } from "./items/analysis.js";
import { neuronsAnalysis } from "./neurons/analysis.js";
import type { CheckpointRecords, StudyRecords } from "./records.js";
import { type CheckpointResult, type Conclusions, documented, type ModelFacts, type StudyResults } from "./results.js";
import { swapsAnalysis } from "./swaps/analysis.js";
import { isSweep } from "./swaps/kinds.js";
import { trainingAnalysis } from "./training/analysis.js";

/** In the order of the findings and of the page. */
export const ANALYSES: readonly Analysis[] = [
  healthAnalysis,
  gainsAnalysis,
  attributionAnalysis,
  swapsAnalysis,
  adviceAnalysis,
  hubAnalysis,
  driftAnalysis,
  neuronsAnalysis,
  expertsAnalysis,
  trainingAnalysis,
  itemsAnalysis,
];

/** One set of records for each target language. The first one's results cover the others' swaps and retrieval too. */
export function analyse(...targets: StudyRecords[]): StudyResults {
  return documented(targets.map((study, index) => [study, conclusionsOf(study, index === 0 ? targets.slice(1) : [])]));
}

function conclusionsOf(study: StudyRecords, others: StudyRecords[]): Conclusions {
  const all = scorersOf(study);
  const ofTarget = all.filter(({ outcome }) => !isOfOtherHub(outcome));
  const final = study.checkpoints[study.checkpoints.length - 1];
  const own = evidenceOf(study, ofTarget, final);
  const scorers = others.length > 0 ? all : ofTarget;
  const reported = others.length > 0 ? evidenceOf(study, all, withSwapsOf(others, final)) : own;
  const checkpoints: CheckpointResult[] = [];
  for (const checkpoint of study.checkpoints) {
    const evidence = checkpoint === final ? reported : evidenceOf(study, scorers, checkpoint);
    checkpoints.push(checkpointResultOf(evidence, checkpoints));
  }

  const conclusions = ANALYSES.map((analysis) => analysis.conclude(own, reported, checkpoints));
  return Object.assign({}, ...conclusions, {
    findings: own.isTrained ? conclusions.flatMap((each) => each.findings ?? []) : [],
    verdicts: verdictsBy(Object.assign({}, ...ANALYSES.map(({ judges }) => judges)), own),
    outcomes: reported.references.map(({ outcome }) => outcome),
    base: {
      ...factsOf(study.base),
      scores: Object.fromEntries(
        [...reported.references, ...reported.trends].map(({ outcome, base }) => [outcome.id, scoreOf(base)]),
      ),
      retrieval: curvesOf(retrievalOf(study, study.base)),
    },
    checkpoints,
  });
}

/** Adds what the other targets' hubs and neurons chose, but for their controls and for repeats. */
function withSwapsOf(others: StudyRecords[], final: CheckpointRecords): CheckpointRecords {
  const swaps = [...final.swaps];
  for (const { targetLanguage: target, checkpoints } of others) {
    for (const swap of checkpoints[0].swaps) {
      const isControl = swap.kind === "random" || isSweep(swap.kind);
      if (!isControl && swaps.every(({ take }) => take !== swap.take)) swaps.push({ ...swap, target });
    }
  }
  return { ...final, swaps };
}

function checkpointResultOf(evidence: Evidence, earlier: readonly CheckpointResult[]): CheckpointResult {
  const { checkpoint } = evidence;
  const references = [...evidence.references, ...evidence.trends];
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
