// Every arm's scores from its runs' records: against the base, against the first arm, and against each other arm.

import { changeBetween } from "../../scoring/comparison.js";
import { type Measured, scoreOf } from "../../scoring/kind.js";
import type { OutcomeRecords } from "../../scoring/outcomes.js";
import { languageOf, roleOf, type Scorer, scorersOf } from "../../scoring/outcomes.js";
import type { Estimate } from "../../stats/intervals.js";
import type { OpenExperiment } from "./check.js";
import type { ArmPair, ArmResult, ExperimentResults, RunResult, Scores } from "./results.js";
import { changeOverSeeds, repeatsOf, scoreOverSeeds, standingOverSeeds, unseeded } from "./seeds.js";

interface ScoredArm extends Pick<ArmResult, "scores" | "gains" | "gain" | "forgetting" | "coversSeeds"> {
  runs: Pick<RunResult, "scores" | "gains">[];
}

interface Scored extends Pick<ExperimentResults, "outcomes" | "armPairs"> {
  base: Scores;
  arms: ScoredArm[];
}

/** `records` are [arm][run]. */
export function scoreArms(
  { settings, arms, suite, text }: OpenExperiment,
  base: OutcomeRecords,
  records: OutcomeRecords[][],
): Scored {
  const scorers = scorersOf({ base, tasks: suite.data.tasks });
  const outcomes = scorers.map((scorer) => {
    const before = unseeded(measure(scorer, base));
    const runs = records.map((own) => own.map((run) => measure(scorer, run)));
    const after = arms.map((arm, index) => repeatsOf(arm.runs.map(({ seed }, run) => [seed, runs[index][run]])));
    return { scorer, outcome: scorer.outcome, before, runs, after, ends: { first: after[0], base: before } };
  });
  type Measures = (typeof outcomes)[number];
  const byOutcome = <Value>(figureOf: (measures: Measures) => Value): Record<string, Value> =>
    Object.fromEntries(outcomes.map((measures) => [measures.outcome.id, figureOf(measures)]));
  const byLanguage = (
    role: "kept" | "restored",
    figureOf: (measures: Measures) => Estimate,
  ): Record<string, Estimate> =>
    Object.fromEntries(
      outcomes
        .filter(({ outcome }) => roleOf(outcome, text.targets) === role)
        .map((measures) => [languageOf(measures.outcome), figureOf(measures)]),
    );

  const scored = arms.map(
    (arm, index): ScoredArm => ({
      coversSeeds: arm.runs.length > 1,
      gain: byLanguage("kept", ({ before, after }) => changeOverSeeds(before, after[index])),
      forgetting: byLanguage("restored", ({ before, after }) => changeOverSeeds(after[index], before)),
      scores: byOutcome(({ scorer, after, ends }) =>
        index === 0 ? scoreOverSeeds(after[0]) : standingOverSeeds(after[index], ends, scorer, settings.margin),
      ),
      gains: byOutcome(({ before, after }) => changeOverSeeds(after[index], before)),
      runs: arm.runs.map((_, run) => ({
        scores: byOutcome(({ runs }) => scoreOf(runs[index][run])),
        gains: byOutcome(({ runs, before }) => changeBetween(runs[index][run].sample, before.mean.sample)),
      })),
    }),
  );
  const armPairs = arms.flatMap((earlier, against) =>
    arms.flatMap(({ name }, index): ArmPair[] => {
      if (index <= against) return [];
      const coversSeeds = scored[index].coversSeeds && scored[against].coversSeeds;
      const changes = byOutcome(({ after }) => changeOverSeeds(after[index], after[against]));
      return [{ arm: name, against: earlier.name, coversSeeds, changes }];
    }),
  );
  return {
    outcomes: outcomes.map(({ outcome }) => outcome),
    base: byOutcome(({ scorer, before, ends }) => standingOverSeeds(before, ends, scorer, settings.margin)),
    arms: scored,
    armPairs,
  };
}

function measure(scorer: Scorer, records: OutcomeRecords): Measured {
  const measured = scorer.measure(records);
  if (!measured) throw new Error(`A model was not measured on ${scorer.outcome.id}.`);
  return measured;
}
