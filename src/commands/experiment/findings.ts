// Which way to train, and what bears on that choice. The arms' other figures are left to the tables.

import { namesWith } from "../../report/health.js";
import { languageTitle } from "../../report/numbers.js";
import type { Check } from "../../scoring/health.js";
import type { Outcome } from "../../scoring/kind.js";
import { lossId } from "../../scoring/kinds/loss.js";
import { allGuess, directionOf, guessingLevel, languageOf } from "../../scoring/outcomes.js";
import { benefitOf, changeText, estimateText, figure, guessingName, nameOf, scoreText } from "../../scoring/wording.js";
import { type Estimate, sideOfZero } from "../../stats/intervals.js";
import { listText, mean, sum } from "../../support/lists.js";
import type { ArmResult, ExperimentResults } from "./results.js";

type Scored = Pick<ExperimentResults, "outcomes" | "base" | "arms" | "armPairs" | "margin" | "health">;

const UNIT = " bits per byte";

const quoted = (arms: readonly ArmResult[]): string => listText(arms.map(({ name }) => `“${name}”`));

export function titleOf(language: string, { gain, forgetting }: ArmResult): string {
  return languageTitle(language, Object.keys({ ...gain, ...forgetting }));
}

/** The checks that have this status in any run of the arm. Null where its health was not checked. */
export function checksWith(status: Check["status"], arm: string, { health }: Pick<Scored, "health">): string[] | null {
  // A run is named `ARM` or `ARM.seed-N`.
  const runs = health?.models.filter(({ name }) => name.split(".")[0] === arm) ?? [];
  return health && runs.length > 0 ? [...new Set(runs.flatMap((run) => namesWith(health, run, status)))] : null;
}

export function isGuessed(outcome: Outcome, { base, arms }: Pick<Scored, "base" | "arms">): boolean {
  return allGuess(
    [base, ...arms].map(({ scores }) => scores[outcome.id]),
    outcome,
  );
}

/** The score of `arm` minus that of `other`. */
function changeOf(id: string, arm: ArmResult, other: ArmResult, { armPairs }: Scored): Estimate {
  const names = [arm.name, other.name];
  const [pair] = armPairs.filter((own) => names.includes(own.arm) && names.includes(own.against));
  const { value, low, high } = pair.changes[id];
  return pair.arm === arm.name ? { value, low, high } : { value: -value, low: -high, high: -low };
}

/** The mean gain less the mean forgetting. */
function netGain({ gain, forgetting }: ArmResult): number {
  const [gained, forgotten] = [gain, forgetting].map((side) => Object.values(side).map(({ value }) => value));
  return mean(gained) - (forgotten.length > 0 ? mean(forgotten) : 0);
}

/** In net gain. The languages' half-widths are added plainly, which holds however a seed moves them together. */
function leadOf(arm: ArmResult, other: ArmResult, scored: Scored): Estimate {
  const halfWidths = [arm.gain, arm.forgetting].map(Object.keys).flatMap((languages) =>
    languages.map((language) => {
      const { low, high } = changeOf(lossId(language), arm, other, scored);
      return (high - low) / 2 / languages.length;
    }),
  );
  const value = netGain(arm) - netGain(other);
  return { value, low: value - sum(halfWidths), high: value + sum(halfWidths) };
}

export function conclusionsOf(scored: Scored): Pick<ExperimentResults, "choice" | "verdict" | "findings"> {
  const { arms, outcomes } = scored;
  const gaining = arms.filter(({ gain }) => Object.values(gain).some((own) => sideOfZero(own) > 0));
  const broken = arms.filter(({ name }) => checksWith("broken", name, scored)?.length);
  const ranked = gaining.filter((arm) => !broken.includes(arm)).sort((a, b) => netGain(b) - netGain(a));
  const chosen = ranked.at(0);
  // An arm that does not differ at all is the same model, as where a repair changed nothing.
  const next = chosen && ranked.find((arm) => netGain(arm) !== netGain(chosen));
  const closeCall = chosen && next && closeCallText(chosen, next, scored);
  const findings = [
    broken.length > 0 && `Training broke ${quoted(broken)}, and no broken arm is chosen.`,
    closeCall,
    ...(chosen && arms.length > 1 ? tradeOffTexts(ranked, scored) : []),
    ...outcomes.filter((outcome) => !languageOf(outcome)).map((outcome) => taskText(outcome, ranked, scored)),
    `${seedsText(arms)} They allow nothing for the choice of the learning rate, or for the number of comparisons.`,
  ].filter((text) => typeof text === "string");
  if (!chosen) {
    const reason =
      gaining.length > 0
        ? "every arm that gains is broken, so add one with selfReplay, a repair or a lower rate"
        : Object.keys(arms[0].gain).length > 0
          ? "no arm clearly gains, so train for longer, or hold out more text"
          : "no gain was measured, so give the recipe held-out text in the new language";
    return { choice: null, verdict: `No way to train can be chosen: ${reason}.`, findings };
  }
  const figures = (side: Record<string, Estimate>, unit = ""): string =>
    listText(
      Object.entries(side).map(([language, { value }]) => `${figure(value)}${unit} in ${titleOf(language, chosen)}`),
    );
  const forgets = figures(chosen.forgetting);
  const verdict =
    netGain(chosen) > 0
      ? `Train as ${quoted([chosen])}${next && closeCall ? ` (${quoted([next])} is close)` : ""}: ` +
        `it gains ${figures(chosen.gain, UNIT)}${forgets && ` and forgets ${forgets}`}, ` +
        `the best ${forgets ? "balance " : ""}of the arms${checksWith("broken", chosen.name, scored) ? " that are not broken" : ""}.`
      : `Every sound arm forgets more than it gains, and ${quoted([chosen])} comes nearest to breaking even.`;
  return { choice: chosen.name, verdict, findings };
}

/** Only where more text, or another seed, might turn the choice. */
function closeCallText(chosen: ArmResult, next: ArmResult, scored: Scored): string | false {
  const lead = leadOf(chosen, next, scored);
  const coversSeeds = chosen.coversSeeds && next.coversSeeds;
  const isClose = sideOfZero(lead) === 0 || (!coversSeeds && lead.value < scored.margin * Math.abs(netGain(chosen)));
  const wayOut = coversSeeds
    ? "That covers the seeds."
    : "To see whether that holds for other seeds, give both arms “seeds”.";
  return (
    isClose &&
    `The choice is a close call: ${quoted([chosen])} leads ${quoted([next])} by ${estimateText(lead, UNIT)}. ${wayOut}`
  );
}

/** For a reader who weighs gain and forgetting otherwise. `ranked` are the arms that could be chosen. */
function tradeOffTexts(ranked: ArmResult[], scored: Scored): string[] {
  const { arms, outcomes } = scored;
  if (Object.keys(arms[0].forgetting).length === 0) return [];
  const leaders = (["gain", "forgetting"] as const).flatMap((side) =>
    Object.keys(arms[0][side]).map((language) => {
      const [best] = ranked.toSorted((a, b) => a.scores[lossId(language)].value - b.scores[lossId(language)].value);
      return `${quoted([best])} ${side === "gain" ? "gains most in" : "forgets least"} ${titleOf(language, best)}`;
    }),
  );
  const leads = `The choice goes by gain less forgetting. Of the arms that could be chosen, ${listText(leaders)}.`;
  const beats = (arm: ArmResult, other: ArmResult): boolean =>
    arm !== other && outcomes.filter(languageOf).every(({ id }) => sideOfZero(changeOf(id, arm, other, scored)) < 0);
  const beaten = arms.flatMap((arm) => {
    const winners = ranked.filter((other) => beats(other, arm));
    return winners.length > 0 ? `${quoted([arm])} by ${quoted(winners)}` : [];
  });
  return [leads, ...(beaten.length > 0 ? [`Clearly beaten on both gain and forgetting: ${beaten.join("; ")}.`] : [])];
}

/** How the chosen arm stands on an outcome that had no part in the choice. */
function taskText(outcome: Outcome, [chosen, ...others]: ArmResult[], scored: Scored): string | undefined {
  const { id } = outcome;
  if (isGuessed(outcome, scored)) {
    return `No model clearly beats ${guessingName(outcome)} (${scoreText(outcome, guessingLevel(outcome))}) on ${nameOf(outcome)}, so it does not rank the arms.`;
  }
  if (!chosen) return undefined;
  const standing = ["is worse than", "does not clearly differ from", "is better than"][
    benefitOf(outcome, chosen.gains[id]) + 1
  ];
  const ahead = others
    .filter((other) => benefitOf(outcome, changeOf(id, other, chosen, scored)) > 0)
    .sort((a, b) => directionOf(outcome) * (b.scores[id].value - a.scores[id].value));
  const rivals = ahead.length > 0 ? ` It is clearly behind ${quoted(ahead)}, which may outweigh the losses.` : "";
  return `On ${nameOf(outcome)}, ${quoted([chosen])} ${standing} the base: ${changeText(outcome, chosen.gains[id])}.${rivals}`;
}

/** What the intervals cover. */
function seedsText(arms: readonly ArmResult[]): string {
  const repeated = arms.filter(({ coversSeeds }) => coversSeeds);
  if (repeated.length === 0) return "Each arm was run once, so the intervals cover the test items but not the seed.";
  if (repeated.length === arms.length)
    return "Each arm is a mean over seeds, and the intervals cover the test items and the seed.";
  return (
    `The intervals cover the test items. They cover the seed only for ${quoted(repeated)}, and for a difference only ` +
    "where both of its arms were repeated."
  );
}
