// Every arm's scores: against the base, the first arm and each other arm, with intervals that cover items and seeds.
//
// An arm's score is the mean over its runs. That errs in two ways: by the choice of items, which the interval of any
// score covers, and by the choice of seeds, which Student's t covers on the runs' own scores. The two reaches are added
// in squares, each with its own multiple (Banerjee, 1961), which keeps 95% whatever their sizes. Welch's formula, which
// pools the degrees of freedom, does not: two seeds that happen to agree make it trust the items alone.
//
// A difference covers the seeds only if both of its arms were repeated. Otherwise it is that of the runs that were made.
import jStat from "jstat";
import {
  against,
  changeBetween,
  headroom,
  meanOfMeasured,
  type SwapScore,
  statusOfHeadroom,
} from "../../scoring/comparison.js";
import { type Measured, type Score, scoreOf } from "../../scoring/kind.js";
import { languageOf, type OutcomeRecords, roleOf, type Scorer, scorersOf } from "../../scoring/outcomes.js";
import { variance } from "../../stats/descriptive.js";
import { ALPHA, clampEstimate, type Estimate, intervalOf, type Sample, sideOfZero } from "../../stats/intervals.js";
import type { OpenExperiment } from "./index.js";
import type { ArmPair, ArmResult, ExperimentResults, RunResult, Scores } from "./results.js";

/** A model on one outcome. */
interface Repeats {
  mean: Measured;
  /** Empty for the base, which no seed moves. */
  bySeed: Map<number, Sample>;
}

export function unseeded(measured: Measured): Repeats {
  return { mean: measured, bySeed: new Map() };
}

export function repeatsOf(runs: [seed: number, measured: Measured][]): Repeats {
  const bySeed = new Map(runs.map(([seed, { sample }]) => [seed, sample]));
  if (runs.length === 1) return { mean: runs[0][1], bySeed };
  const { sample, details } = meanOfMeasured(runs.map(([, measured]) => measured));
  // `draws` would bring in Welch's formula.
  return { mean: { sample: { ...sample, draws: undefined }, details }, bySeed };
}

/** Half the width of Student's interval for the mean. */
function reachOf(values: number[]): number {
  const { length } = values;
  return length < 2 ? 0 : jStat.studentt.inv(1 - ALPHA / 2, length - 1) * Math.sqrt(variance(values) / length);
}

/** How far the choice of seeds may move a linear function of two models' scores. */
function seedReach(first: Repeats, second: Repeats, figureOf: (first: Sample, second: Sample) => number): number {
  if (first.bySeed.size === 1 || second.bySeed.size === 1) return 0;
  // Runs with one seed share the order of their text, so what that does to both drops out.
  const paired = [...first.bySeed].flatMap(([seed, own]) => {
    const other = second.bySeed.get(seed);
    return other ? figureOf(own, other) : [];
  });
  if (paired.length === first.bySeed.size && paired.length === second.bySeed.size) return reachOf(paired);
  // Some seeds may still be shared. A plain sum holds however the two errors go together.
  return (
    reachOf([...first.bySeed.values()].map((own) => figureOf(own, second.mean.sample))) +
    reachOf([...second.bySeed.values()].map((own) => figureOf(first.mean.sample, own)))
  );
}

/** Each side by itself, since the interval of an accuracy or of chrF is lopsided. */
function widened({ value, low, high }: Estimate, reach: number): Estimate {
  if (reach === 0) return { value, low, high };
  return { value, low: value - Math.hypot(value - low, reach), high: value + Math.hypot(high - value, reach) };
}

function scoreOverSeeds({ mean, bySeed }: Repeats): Score {
  const score = scoreOf(mean);
  const interval = widened(score, reachOf([...bySeed.values()].map(({ value }) => value)));
  return { ...score, ...clampEstimate(interval, score.low < 0 ? -Infinity : 0, mean.sample.accuracy ? 1 : Infinity) };
}

/** `first` minus `second`. */
export function changeOverSeeds(first: Repeats, second: Repeats): Estimate {
  const reach = seedReach(first, second, (a, b) => a.value - b.value);
  const change = widened(changeBetween(first.mean.sample, second.mean.sample), reach);
  return first.mean.sample.accuracy ? clampEstimate(change, -1, 1) : change;
}

/** A model stands to the first arm as a swap does to its checkpoint, and is judged by the same statistics. */
function standingOverSeeds(
  own: Repeats,
  { first, base }: { first: Repeats; base: Repeats },
  scorer: Scorer,
  margin: number,
): SwapScore {
  const reference = { ...scorer, base: base.mean, cpt: first.mean };
  const { gainRetained, forgettingUndone, ...plain } = against(own.mean, reference, margin);
  const roomOf = (model: Sample, sample: Sample): Sample => headroom(model, { ...reference, cpt: { sample } }, margin);
  const roomReach = seedReach(own, first, (model, cpt) => roomOf(model, cpt).value);

  // A share of the first arm's change errs by its residual over that change, which is taken at its least.
  const whole = changeOverSeeds(first, base);
  const isClear = sideOfZero(whole) !== 0;
  const start = base.mean.sample.value;
  const share = (own.mean.sample.value - start) / whole.value;
  const residual = seedReach(own, first, (model, cpt) => model.value - start - share * (cpt.value - start));
  const shareReach = residual / Math.min(Math.abs(whole.low), Math.abs(whole.high));
  return {
    ...plain,
    ...scoreOverSeeds(own),
    change: changeOverSeeds(own, first),
    gainRetained: gainRetained && isClear ? widened(gainRetained, shareReach) : null,
    ...(forgettingUndone && isClear && { forgettingUndone: widened(forgettingUndone, shareReach) }),
    status: statusOfHeadroom(widened(intervalOf(roomOf(own.mean.sample, first.mean.sample)), roomReach)),
  };
}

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
