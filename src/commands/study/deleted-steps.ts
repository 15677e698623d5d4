// The checkpoints that a trainer deleted after a watching study had measured them. Their results are kept.

import { dirname } from "node:path";
import { digestOf } from "../../support/files.js";
import { listText } from "../../support/lists.js";
import type { Reporter } from "../../support/reporter.js";
import { correlationsOf, driftSummaryOf } from "./drift/analysis.js";
import { bestOf } from "./health.js";
import type { StudySettings } from "./input/settings.js";
import { type StudyResults, withNextStep } from "./results.js";
import type { ScoredSwap } from "./swaps/analysis.js";
import { isGone } from "./training/analysis.js";

const FLAG = {
  kind: "deleted",
  text: "Its folder is gone. Its scores are from before, with the swaps that still apply.",
} as const;

/**
 * Adds the steps of `earlier` whose folders are gone. Only a watching study starts to keep a step; any later one goes on
 * keeping it, unless it is skipped. What rested on another hub or other neurons cannot be measured again, and is dropped.
 */
export function withDeletedSteps(
  results: StudyResults,
  earlier: StudyResults | undefined,
  { watch, skip = [] }: StudySettings,
  reporter: Reporter,
): StudyResults {
  const final = results.checkpoints[results.checkpoints.length - 1];
  const deleted = (earlier?.checkpoints ?? []).filter((own) => {
    const isSkipped = skip.map(String).some((name) => name === own.name || name === String(own.step));
    const isMissing = own.step < final.step && results.checkpoints.every(({ step }) => step !== own.step);
    return (watch || isGone(own)) && !isSkipped && isMissing && dirname(own.source) === dirname(final.source);
  });
  if (!earlier || deleted.length === 0) return results;
  if (groundOf(earlier) !== groundOf(results)) {
    reporter.notice(
      `The deleted steps ${listText(deleted.map(({ step }) => step))} were measured on other data or settings, and are left out.`,
    );
    return results;
  }
  const swapKey = ({ variant, name, draws }: ScoredSwap): string => digestOf([variant, name, draws]);
  const current = new Set(final.swaps.map(swapKey));
  const sameNeurons = digestOf(earlier.neurons.neurons) === digestOf(results.neurons.neurons);
  const kept = deleted.map((own) => ({
    ...own,
    swaps: own.swaps.filter((swap) => current.has(swapKey(swap))),
    drift: driftSummaryOf(own.drift, results.hub),
    neurons: sameNeurons ? own.neurons : null,
    flags: isGone(own) ? own.flags : [...own.flags, FLAG],
  }));
  const checkpoints = [...kept, ...results.checkpoints].sort((a, b) => a.step - b.step);
  const all = { ...results, checkpoints, correlations: correlationsOf(checkpoints, results.outcomes) };
  const { health } = results;
  if (!health) return all;
  // Deleted steps keep the checks that they had. One is the best only where all that are left are broken.
  const models = checkpoints.flatMap(
    (own) => (isGone(own) ? earlier.health : health)?.models.find(({ name }) => name === own.name) ?? [],
  );
  return withNextStep({ ...all, health: { ...health, models, best: health.best ?? bestOf(models, all) } });
}

/** Of all that must be the same for two runs' scores to be comparable. */
function groundOf({ base, outcomes, languages, parallel, tasks, margin }: StudyResults): string {
  const scores = outcomes.map(({ id }) => [id, base.scores[id]]);
  return digestOf([base.weightsDigest, scores, languages, parallel, tasks.map(({ digest }) => digest), margin]);
}
