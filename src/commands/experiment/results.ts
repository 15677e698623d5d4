// The shape of `experiment.json`, and what it says in words. Keys may be added; none may be removed or change meaning
// within a format version.

import type { SwapScore } from "../../scoring/comparison.js";
import type { Health } from "../../scoring/health.js";
import type { Outcome, Score } from "../../scoring/kind.js";
import { allGuess, directionOf, guessingLevel, languageOf } from "../../scoring/outcomes.js";
import { changeText, estimateText, nameOf, percent, scoreText } from "../../scoring/wording.js";
import { leastBy } from "../../stats/descriptive.js";
import type { Estimate } from "../../stats/intervals.js";
import { sideOfZero } from "../../stats/intervals.js";
import { listText } from "../../support/lists.js";

export const EXPERIMENT_FORMAT_VERSION = 1;

export interface Trial {
  lr: number;
  /** The mean training loss of the last quarter of its steps, in nats per token; null if it diverged. */
  loss: number | null;
}

export interface ArmCost {
  /**
   * In steps, without tokenizing, scoring and saving. For a resumed run, scaled up from its `timedSteps` last ones.
   * For a repaired one, the training and the repair together.
   */
  seconds: number;
  /**
   * The same work in the time of all cores together, which other programs disturb less. Only where the onnx engine did
   * it on the CPU, in more than one step.
   */
  processorSeconds?: number;
  timedSteps: number;
  /** Bytes of its largest process: resident, or under torchrun on GPUs those of its GPU. */
  peakMemory: number;
  /** The processor, and the settings that bear on time and memory. Costs compare only where these are equal. */
  conditions: string;
}

/** By outcome id. `change`, `gainRetained` and `status` hold a model against the first arm, which has none of them. */
export type Scores = Record<string, Score & Partial<SwapScore>>;

/** An arm with one seed. Its intervals cover only the items. */
export interface RunResult {
  seed: number;
  cost: ArmCost | null;
  /** The mean of the last quarter of its steps, in nats per token; null for a repair. */
  trainingLoss: number | null;
  /** Its model's folder, from the experiment's. */
  checkpoint: string;
  weightsDigest: string;
  /** From step 0; empty for a repair. */
  heldOut: { step: number; bitsPerByte: Record<string, number> }[];
  scores: Scores;
  /** This score minus the base's, paired by item. */
  gains: Record<string, Estimate>;
}

/**
 * The figures are means over its runs, and memory their most. `checkpoint` and `weightsDigest` are the first run's.
 * A repaired arm says how the arm that it repairs was trained.
 */
export interface ArmResult extends Omit<RunResult, "seed"> {
  name: string;
  selector: string;
  /** The keys of the recipe that it replaces, besides `only`. */
  overrides: Record<string, unknown>;
  /** The name of the arm that it repairs. */
  repairOf: string | null;
  /** The layers that it trains in, ascending. */
  layers: number[];
  trainedParameters: number;
  /** Of each run. */
  steps: number;
  tokens: number;
  lr: number;
  /** In order of rate; empty without a search. */
  trials: Trial[];
  searchSteps: number | null;
  /** By target language: the base's bits per byte less the arm's. */
  gain: Record<string, Estimate>;
  /** By each other language: the arm's bits per byte less the base's. */
  forgetting: Record<string, Estimate>;
  /** Whether its intervals cover the seed as well as the items. Those against the first arm need that of both. */
  coversSeeds: boolean;
  runs: RunResult[];
}

/** An arm held against one that is listed before it. */
export interface ArmPair {
  arm: string;
  against: string;
  /** Only where both were repeated. */
  coversSeeds: boolean;
  /** By outcome id: the score of `arm` minus that of `against`, paired by item. */
  changes: Record<string, Estimate>;
}

export interface ExperimentResults {
  formatVersion: number;
  /** The release of cptscope. */
  version: string;
  name: string;
  /** In the form of an experiment file, and of a recipe, with their defaults. */
  settings: Record<string, unknown>;
  recipe: Record<string, unknown>;
  margin: number;
  /** Of the first arm. */
  steps: number;
  tokens: number;
  /** For each rate of the first arm that has a search; null if none has. */
  searchSteps: number | null;
  outcomes: Outcome[];
  base: { name: string; parameters: number; weightsDigest: string; scores: Scores };
  arms: ArmResult[];
  armPairs: ArmPair[];
  /** Of each run that starts from the base. `ok` says that none is broken, and `best` is null: the scores rank them. */
  health?: Health;
  findings: string[];
  notices: string[];
}

type Scored = Pick<ExperimentResults, "outcomes" | "base" | "arms" | "armPairs" | "margin">;

/** What the intervals cover. */
export function seedsText(arms: readonly ArmResult[]): string {
  const repeated = arms.filter(({ coversSeeds }) => coversSeeds).map(({ name }) => `“${name}”`);
  if (repeated.length === 0) return "Each arm was run once, so the intervals cover the test items but not the seed.";
  if (repeated.length === arms.length)
    return "Each arm is a mean over seeds, and the intervals cover the test items and the seed.";
  return (
    `The intervals cover the test items. They cover the seed only for ${listText(repeated)}, and for a difference only ` +
    "where both of its arms were repeated."
  );
}

export function findingsOf(scored: Scored): string[] {
  const { outcomes, base, arms } = scored;
  const [first, ...others] = arms;
  const guessed = outcomes.filter((outcome) => isGuessed(outcome, scored));
  const judged = outcomes.filter((outcome) => !guessed.includes(outcome));
  const moved = judged.filter(({ id }) => arms.some(({ gains }) => sideOfZero(gains[id]) !== 0));
  const unmoved = judged.filter((outcome) => !moved.includes(outcome));
  const ofFirst = moved.map(
    (outcome) =>
      `The arm “${first.name}” took ${nameOf(outcome)} from ${scoreText(outcome, base.scores[outcome.id].value)} to ` +
      `${scoreText(outcome, first.scores[outcome.id].value)}, a change of ${changeText(outcome, first.gains[outcome.id])}.`,
  );
  return [
    ...ofFirst,
    ...others.map((arm) => [costText(arm, scored), ...moved.map((own) => standing(arm, own, scored))].join(" ")),
    ...(unmoved.length > 0 ? [`No arm differs clearly from the base on ${listText(unmoved.map(nameOf))}.`] : []),
    ...guessed.map(
      (outcome) =>
        `No model clearly beats guessing (${percent(guessingLevel(outcome))}) on ${nameOf(outcome)}, so it does ` +
        "not rank the arms.",
    ),
    `${seedsText(arms)} They allow nothing for the choice of the learning rate, or for the number of comparisons.`,
  ];
}

export function isGuessed(outcome: Outcome, { base, arms }: Pick<Scored, "base" | "arms">): boolean {
  return allGuess(
    [base, ...arms].map(({ scores }) => scores[outcome.id]),
    outcome,
  );
}

function costText(arm: ArmResult, { base, arms: [first] }: Scored): string {
  const { name, repairOf, trainedParameters, tokens, cost } = arm;
  const effort =
    cost && cost.conditions === first.cost?.conditions
      ? `, in ${timeText(cost, first.cost)} and ` +
        `${percent(cost.peakMemory / first.cost.peakMemory)} of the memory of “${first.name}”`
      : "";
  if (repairOf) return `The arm “${name}” trained as “${repairOf}” and was then repaired${effort}.`;
  const length =
    tokens === first.tokens ? "" : ` on ${percent(tokens / first.tokens)} of the tokens of “${first.name}”`;
  return `The arm “${name}” trained ${percent(trainedParameters / base.parameters)} of the parameters${length}${effort}.`;
}

function timeText(own: ArmCost, first: ArmCost): string {
  const time = `${percent(own.seconds / first.seconds)} of the time`;
  if (!own.processorSeconds || !first.processorSeconds) return time;
  return `${time} (${percent(own.processorSeconds / first.processorSeconds)} of the processor’s)`;
}

function standing(arm: ArmResult, outcome: Outcome, { base, arms: [first], margin }: Scored): string {
  const { change, gainRetained, status } = arm.scores[outcome.id];
  if (!change || !status) return "";
  const better = directionOf(outcome);
  const byStatus = { preserved: "is not", harmed: "is", inconclusive: "may be" };
  const isBetter = sideOfZero(change) === better;
  const verdict = isBetter ? "is better" : `${byStatus[status]} worse by more than the ${percent(margin)} margin`;
  const against = `On ${nameOf(outcome)} it differs from “${first.name}” by ${changeText(outcome, change)}, which ${verdict}.`;
  const gain = arm.gains[outcome.id];
  // Matching the first arm is no merit where both have forgotten, or where the base matches it too.
  if (sideOfZero(gain) === -better) return `${against} It is worse than the base: ${changeText(outcome, gain)}.`;
  const isWeak = status === "preserved" && !isBetter && base.scores[outcome.id].status !== "harmed";
  const caution = isWeak ? " That says little, since the base is not shown to be beyond the margin either." : "";
  return `${against}${caution}${gainRetained ? ` It has ${percent(gainRetained.value)} of the gain.` : ""}`;
}

const UNIT = " bits per byte";

/** Which arms lead, which another one beats on both gain and forgetting, and which two are closest. */
export function tradeOffFindings(scored: Scored): string[] {
  const { arms } = scored;
  const [targets, others] = [Object.keys(arms[0].gain), Object.keys(arms[0].forgetting)];
  if (arms.length < 2 || targets.length === 0) return [];
  const leads = [
    ...targets.map((language) => leadText(arms, `gains most in ${language}`, ({ gain }) => gain[language], -1)),
    ...others.map((language) => leadText(arms, `forgets least ${language}`, (arm) => arm.forgetting[language], 1)),
  ];
  return [leads.join(" "), ...(others.length > 0 ? [beatenText(scored)] : []), ...closestCallText(scored)];
}

/** `sign` is 1 where less is better. */
function leadText(arms: ArmResult[], feat: string, estimateOf: (arm: ArmResult) => Estimate, sign: number): string {
  const best = leastBy(arms, (arm) => sign * estimateOf(arm).value) as ArmResult;
  return `The arm “${best.name}” ${feat}: ${estimateText(estimateOf(best), UNIT)}.`;
}

/** By language. */
function lossChanges({ changes }: ArmPair, { outcomes }: Scored): [string, Estimate][] {
  return outcomes.filter(languageOf).map((outcome) => [languageOf(outcome) as string, changes[outcome.id]]);
}

function beatenText(scored: Scored): string {
  const contests = scored.armPairs.flatMap((pair) => {
    const sides = lossChanges(pair, scored).map(([, change]) => sideOfZero(change));
    if (sides.every((side) => side < 0)) return [{ winner: pair.arm, loser: pair.against }];
    return sides.every((side) => side > 0) ? [{ winner: pair.against, loser: pair.arm }] : [];
  });
  const beaten = scored.arms.flatMap(({ name }) => {
    const winners = contests.filter(({ loser }) => loser === name).map(({ winner }) => `“${winner}”`);
    return winners.length > 0 ? `“${name}” by ${listText(winners)}` : [];
  });
  if (beaten.length === 0) return "No arm both gains clearly more and forgets clearly less than another.";
  return `Clearly beaten on both gain and forgetting: ${beaten.join("; ")}.`;
}

/** Two arms are as far apart as the language in which their difference is the largest multiple of its interval's width. */
function closestCallText(scored: Scored): string[] {
  const distanceOf = (pair: ArmPair): number =>
    Math.max(...lossChanges(pair, scored).map(([, { value, low, high }]) => value && Math.abs(value) / (high - low)));
  // Arms that do not differ at all are one model, as where a repair changed nothing.
  const closest = leastBy(scored.armPairs.filter(distanceOf), distanceOf);
  if (!closest) return [];
  const changes = lossChanges(closest, scored).map(([language, own]) => `${estimateText(own, UNIT)} in ${language}`);
  return [
    `The closest call is “${closest.arm}” against “${closest.against}”: its loss differs by ${listText(changes)}. ` +
      (closest.coversSeeds
        ? "That covers the seeds."
        : "To see whether that holds for other seeds, give both arms “seeds”."),
  ];
}
