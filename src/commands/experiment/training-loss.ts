// An arm can fit its training batches as well as another and still be worse on held-out text, so both are reported.
import { isDeepStrictEqual } from "node:util";
import { percent } from "../../scoring/wording.js";
import { mean } from "../../support/lists.js";
import type { RunPlan } from "../../train/plan.js";
import type { ArmResult } from "./results.js";

const CLOSING_SHARE = 1 / 4;
/** How far an arm's two losses, each as a multiple of the first arm's, may part without a notice. A rule of thumb. */
const TOLERATED_FACTOR = 1.1;

/** The mean loss of the last quarter of a run's steps. */
export function closingLoss(steps: readonly { loss: number }[]): number {
  return mean(steps.slice(-Math.ceil(steps.length * CLOSING_SHARE)).map(({ loss }) => loss));
}

/** Whether two runs with one seed would take the same tokens in each step. Only then do their training losses compare. */
export function sharesBatches(first: RunPlan, second: RunPlan): boolean {
  const streamOf = ({ languages, mixture, window, settings, start }: RunPlan): unknown[] => [
    languages.map(({ corpora }) => corpora.map(({ digest }) => digest)),
    [mixture, window, settings.batch, start.tokenizer.digest],
  ];
  return isDeepStrictEqual(streamOf(first), streamOf(second));
}

/** Notices for the arms whose held-out loss tells another story. A mix's training loss is that of no one language. */
export function disagreements([first, ...others]: ArmResult[], trainedLanguages: string[]): string[] {
  const [language] = trainedLanguages;
  const id = `loss:${language}`;
  if (trainedLanguages.length !== 1 || !Object.hasOwn(first.scores, id)) return [];
  return others.flatMap(({ name, scores, trainingLoss }) => {
    if (trainingLoss === null || first.trainingLoss === null) return [];
    const heldOut = scores[id].value / first.scores[id].value;
    const training = trainingLoss / first.trainingLoss;
    if (Math.max(heldOut / training, training / heldOut) <= TOLERATED_FACTOR) return [];
    return (
      `${name} has ${percent(heldOut)} of the held-out ${language} loss of ${first.name}, but ${percent(training)} of its ` +
      "training loss. The held-out text may be of another kind, or show overfitting. Do not rank this arm by one loss alone."
    );
  });
}
