// What training gained and lost, and what those figures cannot show. Its table is the first exhibit of the page.

import { languageName } from "../../data/languages.js";
import { disputeText } from "../../measure/hubs.js";
import type { LossRecord } from "../../measure/records.js";
import { type Quantity, quantity, SIGNED_DECIMAL, unitsOf } from "../../report/numbers.js";
import { type SectionItem, tableOf } from "../../report/sections.js";
import { changeBetween } from "../../scoring/comparison.js";
import { type Outcome, scoreOf } from "../../scoring/kind.js";
import { lossSample } from "../../scoring/kinds/loss.js";
import { allGuess, beatsGuessing, guessingLevel, languageOf } from "../../scoring/outcomes.js";
import { benefitOf, estimateText, figure, journeysOf, nameOf, percent, unitName } from "../../scoring/wording.js";
import { type Estimate, sideOfZero } from "../../stats/intervals.js";
import { entryOf } from "../../support/lists.js";
import { type Analysis, type Evidence, movedBy } from "./analysis.js";
import { otherPairsText } from "./input/open-study.js";
import type { Results } from "./results.js";

export const gainsAnalysis: Analysis = {
  conclude(evidence, reported) {
    const { hub, hubs, pairsLackTarget, parallel, targetLanguage } = evidence.study;
    const findings = [
      ...[(hubs && disputeText(hub, hubs)) ?? []].flat(),
      ...(pairsLackTarget ? [otherPairsText(parallel.names, targetLanguage)] : []),
      ...trainingFindings(reported),
      ...firstTokenFindings(reported),
      ...guessingFindings(reported),
    ];
    return { findings };
  },
  page: async () => ({ overview }),
};

function trainingFindings(evidence: Evidence): string[] {
  const [better, worse] = [movedBy(evidence, 1), movedBy(evidence, -1)];
  // An interval that spans zero is no sign of a small change where it rests on a few documents.
  const unsettled = movedBy(evidence, 0).filter(
    ({ outcome, base, cpt }) =>
      languageOf(outcome) && Math.abs(cpt.sample.value / base.sample.value - 1) > evidence.study.margin,
  );
  const sentences = [
    better.length > 0 && `Training improved ${journeysOf(better)}.`,
    worse.length > 0 && `Training worsened ${journeysOf(worse)}.`,
    ...unsettled.map(
      (reference) =>
        `Training took ${journeysOf([reference])}, but there is too little text (n = ${reference.outcome.n}) to tell ` +
        "that from noise. Give more, or raise --loss-bytes.",
    ),
    better.length + unsettled.length === 0 &&
      "Training improved no outcome beyond noise, so a harmless swap says little here.",
  ];
  return sentences.filter((sentence) => sentence !== false);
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
      return (
        `On ${nameOf(outcome)}, the checkpoint's ${percent(cpt.sample.value)} is ${standing} the ${percent(level)} ` +
        `that guessing gets (n = ${outcome.n}), so no swap is judged on it.`
      );
    });
}

/** 1 where training clearly improved the outcome, -1 where it clearly worsened it. Guesses do neither. */
export function trainingBenefit(results: Results, outcome: Outcome): number {
  return isGuessedByBoth(results, outcome) ? 0 : benefitOf(outcome, results.final.gains[outcome.id]);
}

function isGuessedByBoth({ base, final }: Results, outcome: Outcome): boolean {
  return allGuess([base.scores[outcome.id], final.scores[outcome.id]], outcome);
}

interface GainRow {
  label: string;
  base: Quantity;
  final: Quantity;
  change: Quantity;
  /** One or two words. */
  reading: string;
}

function changesOf(results: Results): GainRow[] {
  const { final } = results;
  return results.outcomes.map((outcome) => {
    const units = unitsOf(outcome);
    const benefit = trainingBenefit(results, outcome);
    const unclear = isGuessedByBoth(results, outcome) ? "guessing" : "unclear";
    return {
      label: languageOf(outcome) ? nameOf(outcome) : `${outcome.label}, ${unitName(outcome)}`,
      base: quantity(results.base.scores[outcome.id].value, units.score),
      final: quantity(final.scores[outcome.id].value, units.score),
      change: quantity(final.gains[outcome.id], languageOf(outcome) ? SIGNED_DECIMAL : units.change),
      reading: benefit === 0 ? unclear : benefit > 0 ? "better" : "worse",
    };
  });
}

export function overview(results: Results): SectionItem[] {
  const about = {
    name: "base-and-final",
    title: "Base against final",
    caption: "Loss is in bits per byte, and lower is better. Intervals are 95%.",
    half: true,
  };
  return tableOf(about, changesOf(results), {
    Measure: ({ label }) => label,
    Base: ({ base }) => base,
    Final: ({ final }) => final,
    Change: ({ change }) => change,
    Is: ({ reading }) => reading,
  });
}
