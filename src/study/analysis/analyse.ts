import type { Hits, RetrievalRecord } from "../../measure/records.js";
import { mean } from "../../support/lists.js";
import { VERSION } from "../../support/version.js";
import { attributionOf } from "../attribution/analysis.js";
import type { ModelFacts, StudyMeasurements } from "../measurements.js";
import { type CheckpointResult, RESULTS_FORMAT_VERSION, type RetrievalCurves, type StudyResults } from "../results.js";
import { ATTENTION_CLAIMS } from "./attention-verdicts.js";
import { correlationsOf } from "./correlations.js";
import { driftSummaryOf } from "./drift-summary.js";
import { type Evidence, evidenceOf } from "./evidence.js";
import { findingsOf, UNCHANGED_FINDING } from "./findings.js";
import { flagsOf, isUnchanged } from "./flags.js";
import { HUB_CLAIMS, hubRankOf } from "./hub-verdicts.js";
import { activationChangeOf, neuronResultsOf } from "./neurons.js";
import { recommendationOf } from "./recommendation.js";
import { scoreOf, scorersOf } from "./scorers.js";
import { findSpikes } from "./spikes.js";
import { changeBetween, swapResultOf } from "./swaps.js";
import { taskDetailsOf } from "./task-details.js";

/** Everything that a study's measurements show. A pure function: the same measurements give the same results. */
export function analyse(study: StudyMeasurements): StudyResults {
  const scorers = scorersOf(study);
  const earlier = study.checkpoints.slice(0, -1).map((each) => checkpointResultOf(evidenceOf(study, scorers, each)));
  const final = evidenceOf(study, scorers, study.checkpoints[earlier.length]);
  const unflagged = [...earlier, checkpointResultOf(final)];
  const outcomes = final.references.map(({ outcome }) => outcome);
  const base = {
    ...factsOf(study.base),
    scores: Object.fromEntries(final.references.map(({ outcome, base }) => [outcome.id, scoreOf(base)])),
    retrieval: curvesOf(study.base.retrieval),
  };
  const spikes = findSpikes(study.trainingLog);
  const retrieval = [base, ...unflagged].map(({ scores }) => scores.retrieval);
  const checkpoints = unflagged.map((each, index) => ({ ...each, flags: flagsOf(study, index, retrieval, spikes) }));

  const trained = !isUnchanged(study, final.checkpoint);
  const claims = trained ? [...HUB_CLAIMS, ...ATTENTION_CLAIMS] : [];
  const verdicts = claims.map(({ claim, title, judge }) => ({ claim, title, ...judge(final) }));
  const neurons = neuronResultsOf(study, final.checkpoint);
  const attribution = trained ? attributionOf(study) : undefined;
  const { name, settings, controls, margin, family, layerCount, targetLanguage, languages, parallel } = study;
  return {
    formatVersion: RESULTS_FORMAT_VERSION,
    version: VERSION,
    name,
    findings: trained ? findingsOf(final, verdicts, neurons, attribution) : [UNCHANGED_FINDING],
    verdicts,
    recommendation: trained ? recommendationOf(final) : null,
    ...{ settings, controls, margin, family, layerCount, targetLanguage, languages, parallel },
    parameters: study.parameters,
    hub: study.hub,
    hubs: study.hubs,
    splitHalf: study.testSentences !== null,
    hubRank: hubRankOf(final),
    outcomes,
    base,
    checkpoints,
    skipped: study.skipped,
    correlations: correlationsOf(checkpoints, outcomes),
    neurons,
    ...(attribution && { attribution }),
    tasks: taskDetailsOf(study, final.checkpoint),
    training: { log: study.trainingLog, spikes: spikes.map(({ step }) => step) },
    notices: study.notices,
  };
}

function checkpointResultOf({ study, checkpoint, references, swaps }: Evidence): Omit<CheckpointResult, "flags"> {
  return {
    step: checkpoint.step,
    ...factsOf(checkpoint),
    scores: Object.fromEntries(references.map(({ outcome, cpt }) => [outcome.id, scoreOf(cpt)])),
    gains: Object.fromEntries(
      references.map(({ outcome, base, cpt }) => [outcome.id, changeBetween(cpt.sample, base.sample)]),
    ),
    retrieval: curvesOf(checkpoint.variants[0].retrieval),
    swaps: swaps.map((swap) => swapResultOf(swap, references, study.margin)),
    drift: driftSummaryOf(checkpoint.drift, study.hub),
    neurons: activationChangeOf(study, checkpoint),
  };
}

function factsOf({ name, source, weightsDigest, tokenizerDigest, addsBos }: ModelFacts): ModelFacts {
  return { name, source, weightsDigest, tokenizerDigest, addsBos };
}

/** Over all sentences, whichever of them the outcomes are judged on. */
function curvesOf({ hits, views, unstableLayers }: RetrievalRecord): RetrievalCurves {
  const byLayer = (some: Hits): number[] => some.map((layer) => mean(layer));
  return {
    accuracy: byLayer(hits),
    views: Object.fromEntries(Object.entries(views).map(([view, some]) => [view, byLayer(some)])),
    unstableLayers,
  };
}
