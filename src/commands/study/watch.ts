// Trainers often keep only their last few checkpoints, so a watching study carries on the results of the others.

import { dirname } from "node:path";
import { digestOf } from "../../support/files.js";
import { listText } from "../../support/lists.js";
import type { Reporter } from "../../support/reporter.js";
import { correlationsOf, driftSummaryOf } from "./drift/analysis.js";
import type { StudySettings } from "./input/settings.js";
import type { CheckpointResult, StudyResults } from "./results.js";
import type { ScoredSwap } from "./swaps/analysis.js";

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
    const isWanted =
      (watch || own.flags.some(isDeletion)) &&
      !skip.map(String).some((name) => name === own.name || name === String(own.step));
    const isMissing = own.step < final.step && results.checkpoints.every(({ step }) => step !== own.step);
    return isWanted && isMissing && dirname(own.source) === dirname(final.source);
  });
  if (!earlier || deleted.length === 0) return results;
  const groundOf = ({ base, languages, parallel, tasks, margin }: StudyResults): string =>
    digestOf([base.weightsDigest, base.scores, languages, parallel, tasks.map(({ digest }) => digest), margin]);
  if (groundOf(earlier) !== groundOf(results)) {
    reporter.notice(
      `The deleted steps ${listText(deleted.map(({ step }) => step))} were measured on other data or settings, and are left out.`,
    );
    return results;
  }
  const swapKey = ({ variant, name, draws }: ScoredSwap): string => digestOf([variant, name, draws]);
  const current = new Set(final.swaps.map(swapKey));
  const sameNeurons = digestOf(earlier.neurons.neurons) === digestOf(results.neurons.neurons);
  const flag = {
    kind: "deleted",
    text: "Its folder is gone. Its scores are from before, with the swaps that still apply.",
  } as const;
  const kept = deleted.map((own) => ({
    ...own,
    swaps: own.swaps.filter((swap) => current.has(swapKey(swap))),
    drift: driftSummaryOf(own.drift, results.hub),
    neurons: sameNeurons ? own.neurons : null,
    flags: [...own.flags.filter((other) => !isDeletion(other)), flag],
  }));
  const checkpoints = [...kept, ...results.checkpoints].sort((a, b) => a.step - b.step);
  return { ...results, checkpoints, correlations: correlationsOf(checkpoints, results.outcomes) };
}

function isDeletion({ kind }: CheckpointResult["flags"][number]): boolean {
  return kind === "deleted";
}
