// An arm stands to the first arm as a swap does to its checkpoint, and is judged by the same statistics.
import { scoreOf, scorersOf } from "../study/analysis/scorers.js";
import { changeBetween, swapScoreOf } from "../study/analysis/swaps.js";
import type { Outcomes } from "../study/measurements.js";
import type { Outcome } from "../study/results.js";
import type { OpenExperiment } from "./check.js";
import type { ArmResult, Scores } from "./results.js";

interface Scored {
  outcomes: Outcome[];
  base: Scores;
  arms: Pick<ArmResult, "scores" | "gains">[];
}

export function scoreArms({ settings, tasks }: OpenExperiment, base: Outcomes, arms: Outcomes[]): Scored {
  const scored: Scored = { outcomes: [], base: {}, arms: arms.map(() => ({ scores: {}, gains: {} })) };
  for (const scorer of scorersOf({ base, tasks, testSentences: null })) {
    const { id } = scorer.outcome;
    const [before, ...after] = [base, ...arms].flatMap((model) => scorer.measure(model) ?? []);
    const reference = { ...scorer, base: before, cpt: after[0] };
    scored.outcomes.push(scorer.outcome);
    scored.base[id] = swapScoreOf(before, reference, settings.margin);
    for (const [index, own] of after.entries()) {
      scored.arms[index].scores[id] = index === 0 ? scoreOf(own) : swapScoreOf(own, reference, settings.margin);
      scored.arms[index].gains[id] = changeBetween(own.sample, before.sample);
    }
  }
  return scored;
}
