// An experiment's results in plain words.
import { sideOfZero } from "../stats/estimate.js";
import { changeText, listText, nameOf, percent, scoreText } from "../study/analysis/wording.js";
import type { Outcome } from "../study/results.js";
import type { ArmResult, ExperimentResults } from "./results.js";

type Evidence = Pick<ExperimentResults, "outcomes" | "base" | "arms" | "margin">;

const LIMITS =
  "Each arm was trained once. The intervals cover the choice of test items, but not that of the seed or the learning " +
  "rate, and allow nothing for the number of comparisons.";

export function findingsOf(evidence: Evidence): string[] {
  const { outcomes, base, arms } = evidence;
  const [first, ...others] = arms;
  const moved = outcomes.filter(({ id }) => arms.some(({ gains }) => sideOfZero(gains[id]) !== 0));
  const unmoved = outcomes.filter((outcome) => !moved.includes(outcome));
  const ofFirst = moved.map(
    (outcome) =>
      `The arm “${first.name}” took ${nameOf(outcome)} from ${scoreText(outcome, base.scores[outcome.id].value)} to ` +
      `${scoreText(outcome, first.scores[outcome.id].value)}, a change of ${changeText(outcome, first.gains[outcome.id])}.`,
  );
  return [
    ...ofFirst,
    ...others.map((arm) => [costText(arm, evidence), ...moved.map((own) => standing(arm, own, evidence))].join(" ")),
    ...(unmoved.length > 0 ? [`No arm differs clearly from the base on ${listText(unmoved.map(nameOf))}.`] : []),
    LIMITS,
  ];
}

function costText({ name, trainedParameters, cost }: ArmResult, { base, arms: [first] }: Evidence): string {
  const effort =
    cost && cost.conditions === first.cost?.conditions
      ? `, in ${percent(cost.seconds / first.cost.seconds)} of the time and ` +
        `${percent(cost.peakMemory / first.cost.peakMemory)} of the memory of “${first.name}”`
      : "";
  return `The arm “${name}” trained ${percent(trainedParameters / base.parameters)} of the parameters${effort}.`;
}

function standing(arm: ArmResult, outcome: Outcome, { base, arms: [first], margin }: Evidence): string {
  const { change, gainRetained, status } = arm.scores[outcome.id];
  if (!change || !status) return "";
  const worse = `worse by more than the ${percent(margin)} margin`;
  const baseToo = base.scores[outcome.id].status === "harmed" ? "" : ", but nor is the base shown to be";
  const byStatus = { preserved: `is not ${worse}${baseToo}`, harmed: `is ${worse}`, inconclusive: `may be ${worse}` };
  const isBetter = sideOfZero(change) === (outcome.kind === "loss" ? -1 : 1);
  const kept = gainRetained ? ` It has ${percent(gainRetained.value)} of the gain.` : "";
  const difference = `On ${nameOf(outcome)} it differs from “${first.name}” by ${changeText(outcome, change)}`;
  return `${difference}, which ${isBetter ? "is better" : byStatus[status]}.${kept}`;
}
