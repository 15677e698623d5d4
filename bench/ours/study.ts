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

export async function study({
  folder,
  onlyBase,
  ...job
}: Place & Omit<cptscope.Study, "out"> & { onlyBase?: boolean }): Promise<Timed<StudyChoices>> {
  await openModel(job.base);
  const { seconds, result } = await timed((options) =>
    cptscope.study({ ...job, health: false, out: join(folder, "study") }, options),
  );
  const { base, checkpoints, neurons, tasks, targetLanguage, layerCount } = result.results;
  const scoresOf = (outcome: string): number[] =>
    checkpoints.flatMap((own) => [own, ...own.swaps].map(({ scores }) => scores[outcome].value ?? Number.NaN));
  const { swaps } = checkpoints[0];
  const kinds = ["base", ...(onlyBase ? [] : ["cpt", ...swaps.map(({ variant }) => variant)])];
  const answer = {
    layerAccuracies: [base, ...(onlyBase ? [] : checkpoints)].flatMap(({ retrieval }) => retrieval.accuracy),
    ...(!onlyBase && {
      swapRetrieval: scoresOf("retrieval"),
      swapAccuracies: tasks.flatMap(({ name }) => scoresOf(name)),
    }),
    logLikelihoods: tasks.flatMap(({ items }) =>
      kinds.flatMap((kind) => items.flatMap(({ answers }) => answers[kind].logLikelihoods ?? [])),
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
  return {
    seconds,
    answer,
    details: { swaps: swaps.map(({ draws }) => draws), tracked: neurons.neurons[targetLanguage] },
  };
}
