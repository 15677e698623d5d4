// What training gained and lost: in one sentence, in the page's first table, and with what those figures cannot show.

import { languageName } from "../../data/languages.js";
import { disputeText } from "../../measure/hubs.js";
import type { LossRecord } from "../../measure/records.js";
import { healthSummary } from "../../report/health.js";
import { quantity, SIGNED_DECIMAL, unitsOf } from "../../report/numbers.js";
import { type SectionItem, tableOf } from "../../report/sections.js";
import { COMPONENT_NAMES } from "../../scoring/attribution.js";
import { changeBetween } from "../../scoring/comparison.js";
import { type Outcome, scoreOf } from "../../scoring/kind.js";
import { lossSample } from "../../scoring/kinds/loss.js";
import { allGuess, beatsGuessing, guessingLevel, languageOf } from "../../scoring/outcomes.js";
import { benefitOf, estimateText, figure, guessingName, nameOf, scoreText, unitName } from "../../scoring/wording.js";
import { leastBy } from "../../stats/descriptive.js";
import { type Estimate, sideOfZero } from "../../stats/intervals.js";
import { entryOf, listText } from "../../support/lists.js";
import { type Analysis, type Evidence, movedBy } from "./analysis.js";
import type { Results } from "./results.js";

export const gainsAnalysis: Analysis = {
  conclude({ study: { hub, hubs } }, reported) {
    const caveats = [unsettledFindings, firstTokenFindings, guessingFindings].map((findingsOf) => findingsOf(reported));
    return { findings: [(hubs && disputeText(hub, hubs)) ?? [], ...caveats].flat() };
  },
  page: async () => ({ overview }),
};

/** An interval that spans zero is no sign of a small change where it rests on a few documents. */
function unsettledFindings(evidence: Evidence): string[] {
  return movedBy(evidence, 0).flatMap(({ outcome, base, cpt }) =>
    languageOf(outcome) && Math.abs(cpt.sample.value / base.sample.value - 1) > evidence.study.margin
      ? `Training moved ${nameOf(outcome)} by more than the margin, but there is too little text (n = ${outcome.n}) ` +
        "to tell that from noise. Give more, or raise --loss-bytes."
      : [],
  );
}

/** A separate line's first token has no context. It shows which language the model expects, not how well it knows one. */
function firstTokenFindings({ study, checkpoint }: Evidence): string[] {
  return Object.entries(checkpoint.loss).flatMap(([language, after]) => {
    const before = entryOf(study.base.loss, language);
    if (!before?.firstNats || !after.firstNats) return [];
    const changeIn = (nats: (record: LossRecord) => number[]): Estimate =>
      changeBetween(lossSample({ ...after, nats: nats(after) }), lossSample({ ...before, nats: nats(before) }));
    const whole = changeIn(({ nats }) => nats);
    const first = changeIn(({ firstNats = [] }) => firstNats);
    if (sideOfZero(first) === 0 || Math.abs(first.value) < Math.abs(whole.value) / 2) return [];
    const rest = changeIn(({ nats, firstNats = [] }) => nats.map((own, document) => own - firstNats[document]));
    return (
      `The documents' first tokens, which only show what language the model expects, decide much of the change in ` +
      `${languageName(language)} loss. They give ${figure(first.value)}, and the other tokens ${estimateText(rest, " bits per byte")}.`
    );
  });
}

function guessingFindings({ references }: Evidence): string[] {
  return references
    .filter(({ outcome, cpt }) => !beatsGuessing(scoreOf(cpt), outcome))
    .map(({ outcome, cpt }) => {
      const level = guessingLevel(outcome);
      const standing = cpt.sample.value > level ? "not clearly above" : "no better than";
      return `On ${nameOf(outcome)}, the checkpoint is ${standing} the ${scoreText(outcome, level)} that ${guessingName(outcome)} gets, so no swap is judged on it.`;
    });
}

/** 1 where training clearly improved the outcome, -1 where it clearly worsened it. Guesses do neither. */
export function trainingBenefit(results: Results, outcome: Outcome): number {
  return isGuessedByBoth(results, outcome) ? 0 : benefitOf(outcome, results.final.gains[outcome.id]);
}

function isGuessedByBoth({ base, final }: Results, outcome: Outcome): boolean {
  return allGuess([base.scores[outcome.id], final.scores[outcome.id]], outcome);
}

/** The outcomes that training clearly improved, and those that it clearly worsened. */
export function movedOutcomes(results: Results): Outcome[][] {
  return [1, -1].map((benefit) => results.outcomes.filter((outcome) => trainingBenefit(results, outcome) === benefit));
}

/** What training did, where, and whether it broke the model. The figures are left to the table. */
export function answerOf(results: Results): string {
  const { final, health, attribution, isTrained } = results;
  if (!isTrained) return `${final.name} has the base's weights, so training changed nothing.`;
  const [better, worse] = movedOutcomes(results);
  const [improved, worsened] = [better, worse].map((some) => listText(some.map(nameOf)));
  const clauses = [
    `Training improved ${improved || "no score beyond noise"}${worsened && `, and worsened ${worsened}`}`,
  ];
  const language = better.map(languageOf).find(Boolean) ?? "";
  const shares = entryOf(attribution?.languages ?? {}, language);
  const most = shares?.addsUp && shares.change.low > 0 && leastBy(shares.components, ({ value }) => -value);
  if (most) {
    const place = most.component === "attention" ? "attention" : `the ${COMPONENT_NAMES[most.component]}`;
    clauses.push(`the largest share of the gain in ${languageName(language)} lies in ${place}`);
  }
  return clauses.join("; ") + (health ? `; ${healthSummary({ ...health, models: health.models.slice(-1) })}` : ".");
}

export function overview(results: Results): SectionItem[] {
  const { base, final } = results;
  const about = {
    name: "base-and-final",
    title: "Base against final",
    caption: "Loss is in bits per byte, and lower is better. Intervals are 95%.",
    half: true,
  };
  return tableOf(about, results.outcomes, {
    Measure: (own) => (languageOf(own) ? nameOf(own) : `${own.label}, ${unitName(own)}`),
    Base: (own) => quantity(base.scores[own.id].value, unitsOf(own).score),
    Final: (own) => quantity(final.scores[own.id].value, unitsOf(own).score),
    Change: (own) => quantity(final.gains[own.id], languageOf(own) ? SIGNED_DECIMAL : unitsOf(own).change),
    Is: (own) =>
      isGuessedByBoth(results, own) ? "guessing" : ["worse", "unclear", "better"][1 + trainingBenefit(results, own)],
  });
}
