// A whole study into an empty folder, with its hashing, statistics and report.
import { join } from "node:path";
import * as cptscope from "../../dist/index.js";
import type { Neuron } from "../../dist/measure/records.js";
import { openModel } from "../../dist/model/model.js";
import { sum } from "../../dist/support/lists.js";
import type { Place, Timed } from "../child.js";
import { neuronCodes } from "./measures.js";
import { timed } from "./timed.js";

/** What the study chose, which the peers are then given. */
export interface StudyChoices {
  /** The draws of each kind of swap. */
  swaps: { take: string; layers: number[] }[][];
  tracked: Neuron[];
}

/** What `check` says beforehand. `exact` is the arithmetic that the peers are asked for, as cptscope would do it. */
export interface StudyPlan {
  seconds: number;
  flops: number;
  exact: { flops: number; ofTasks: number };
}

export async function study({
  folder,
  onlyBase,
  ...job
}: Place & Omit<cptscope.Study, "out"> & { onlyBase?: boolean }): Promise<
  Timed<{ choices: StudyChoices; plan: StudyPlan }>
> {
  await openModel(job.base);
  const settings = { ...job, health: false, out: join(folder, "study") };
  const estimate = { seconds: Number.NaN, flops: Number.NaN };
  const { seconds, result } = await timed((options) =>
    cptscope.study(settings, { ...options, onChecked: (found) => void Object.assign(estimate, found.estimate) }),
  );
  const exactFlops = async (changes: Partial<cptscope.Study>): Promise<number> =>
    (await cptscope.check({ ...settings, exact: true, ...changes })).estimate.flops;
  const flops = await exactFlops({});
  const exact = { flops, ofTasks: flops - (await exactFlops({ tasks: [] })) };

  // Only what both sides measure alike is compared: not the swaps' tasks, nor the swaps of earlier checkpoints.
  const { base, checkpoints, neurons, tasks, targetLanguage, layerCount } = result.results;
  const { swaps } = checkpoints[checkpoints.length - 1];
  const scored = [base, ...(onlyBase ? [] : checkpoints)];
  const answer = {
    layerAccuracies: scored.flatMap(({ retrieval }) => retrieval.accuracy),
    taskAccuracies: scored.flatMap(({ scores }) => tasks.map(({ name }) => scores[name].value)),
    ...(!onlyBase && { swapRetrieval: swaps.map(({ scores }) => scores.retrieval.value) }),
    logLikelihoods: tasks.flatMap(({ items }) =>
      ["base", ...(onlyBase ? [] : ["cpt"])].flatMap((kind) =>
        items.flatMap(({ answers }) => answers[kind].logLikelihoods ?? []),
      ),
    ),
    drift: checkpoints.flatMap(({ drift }) =>
      ["attention", "ffn"].map((component) => {
        const matrices = drift.matrices.filter((matrix) => matrix.component === component);
        return sum(matrices.map(({ meanAbs }) => meanAbs)) / layerCount;
      }),
    ),
    neurons: neuronCodes(neurons.neurons),
    activationChanges: checkpoints.map((own) => own.neurons?.activationChange ?? 0),
  };
  const choices = { swaps: swaps.map(({ draws }) => draws), tracked: neurons.neurons[targetLanguage] };
  return { seconds, answer, details: { choices, plan: { seconds: estimate.seconds, flops: estimate.flops, exact } } };
}
