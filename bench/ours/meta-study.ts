// A whole study, from its check to its report, and generation, on a worker that only pretends to compute.

import { join } from "node:path";
import { keyCount } from "../../dist/backend/tiles.js";
import { TorchBackend } from "../../dist/backend/torch/backend.js";
import { Worker } from "../../dist/backend/torch/worker.js";
import { byteLengthOf } from "../../dist/checkpoint/tensor.js";
import { openStudy } from "../../dist/commands/study/input/check.js";
import { studySchema } from "../../dist/commands/study/input/settings.js";
import { writeReport } from "../../dist/commands/study/page/write.js";
import { guessHubsAndNeurons, type HubAndNeurons } from "../../dist/commands/study/plan.js";
import { StudyRun } from "../../dist/commands/study/run.js";
import { headFlops, stateWidth } from "../../dist/engine/cost.js";
import { stagesOf } from "../../dist/engine/stages.js";
import type { Study } from "../../dist/index.js";
import { prepareGeneration } from "../../dist/measure/generation.js";
import type { Neuron } from "../../dist/measure/records.js";
import { openModel, parameterCount } from "../../dist/model/model.js";
import { Measurer } from "../../dist/store/measurer.js";
import { Store } from "../../dist/store/store.js";
import { product, range, sum } from "../../dist/support/lists.js";
import { type Reporter, recordNotices, silentReporter } from "../../dist/support/reporter.js";
import { loadTask } from "../../dist/tasks/load.js";
import type { GenerationTask } from "../../dist/tasks/task.js";
import type { Place, Timed } from "../child.js";
import { timed } from "./timed.js";

export interface Traffic {
  flops: number;
  sentBytes: number;
  distinctBytes: number;
  readBytes: number;
  /** Of anything that has a row for each token or sentence, and is as wide as the model. */
  activationReads: number;
}

interface Tally {
  sentBytes: number;
  shapesRead: number[][];
}

/** Results of zero give no hub and no neurons, so the later half is the hub, and every other layer has its 1% of them. */
class RunWithHub extends StudyRun {
  protected override async hubsAndNeurons(): Promise<HubAndNeurons[]> {
    const [[found], [guessed]] = [await super.hubsAndNeurons(), guessHubsAndNeurons(this.study)];
    const units = range(Math.round(this.study.base.architecture.ffnSize / 100));
    const neurons = guessed.neurons.flatMap(([layer]) => units.map((unit): Neuron => [layer, unit]));
    return [{ ...found, hub: guessed.hub, neurons }];
  }
}

export async function metaStudy({ folder, ...job }: Place & Omit<Study, "out">): Promise<Timed<Traffic>> {
  const settings = studySchema.parse({
    ...job,
    health: false,
    attributionBytes: 0,
    exact: true,
    device: "cuda",
    precision: "bfloat16",
    out: join(folder, "study"),
  });
  const worker = new Worker(join(import.meta.dirname, "meta_worker.py"));
  const tally = async (): Promise<Tally> => (await worker.ask<Tally>({ action: "tally" })).header;
  let flops = 0;
  const progress: Reporter["progress"] = (label, total) => {
    if (label.startsWith("Measuring") || label.startsWith("Finding")) flops += total;
    return { advance: () => {}, finish: () => {} };
  };
  const reporter = { ...recordNotices(), progress };
  const backend = await TorchBackend.start(settings, reporter, worker);
  const { seconds, result } = await timed(async () => {
    const { study, found } = await openStudy(settings, backend, reporter);
    const models = [study.base, ...study.checkpoints.map(({ model }) => model)];
    // Hashing is left out, and the hollow files would all be equal.
    for (const model of models)
      for (const [name, tensor] of model.tensors) tensor.digest = async () => `${model.name} ${name}`;
    // The check of the first layer against the CPU has read a few rows, as it must.
    const { shapesRead: checked } = await tally();
    const run = new RunWithHub(
      study,
      found,
      new Measurer(new Store(join(settings.out, "store"), reporter), backend, reporter),
      reporter,
    );
    await run.measure();
    await writeReport(await run.results(), settings.out);
    return { models, checked: checked.length };
  });
  const { sentBytes, shapesRead } = await tally();
  await backend.close();
  const { hiddenSize, ffnSize } = result.models[0].architecture;
  const shapes = shapesRead.slice(result.checked);
  // The neurons' sums have two rows, one for each half of the text.
  const isActivation = (shape: number[]): boolean =>
    shape.length > 1 &&
    [hiddenSize, ffnSize].includes(shape[shape.length - 1]) &&
    product(shape) > 2 * ffnSize * Number(shape.at(-1) === ffnSize);
  const traffic = {
    flops,
    sentBytes,
    distinctBytes: 2 * sum(result.models.map(parameterCount)),
    readBytes: 4 * sum(shapes.map(product)),
    activationReads: shapes.filter(isActivation).length,
  };
  return { seconds, details: traffic };
}

export interface Passes {
  /** Each block of rows that went through the layers. `keyBytes` counts what items share once. */
  passes: { flops: number; keyBytes: number }[];
  /** Of the layers and the head, in bfloat16. */
  weightBytes: number;
  /** Of the model's files. */
  sentShare: number;
}

/** Every item writes all its `tokens`. The check against the CPU, which a run makes once, is left out. */
export async function metaWriting(
  job: Place & { model: string; parallel: string[]; tokens: number; deviceMemory: number },
): Promise<Timed<Passes>> {
  const model = await openModel(job.model);
  const task = (await loadTask(`translate:${job.parallel}`, { shots: 5 })) as GenerationTask;
  const worker = new Worker(join(import.meta.dirname, "meta_worker.py"));
  const backend = await TorchBackend.start({ ...job, device: "cuda", precision: "bfloat16" }, silentReporter, worker);
  await worker.ask({ action: "babble" });
  const stages = stagesOf(model.architecture);
  const [ofLayers, ofHead] = [sum(stages.map(({ cost }) => cost.flops)), headFlops(model.architecture)];
  const passes: Passes["passes"] = [];
  const layOut = backend.layOut.bind(backend);
  backend.layOut = (visibility) => {
    const { block, queries, parents } = visibility;
    const isStep = parents[block.end - 1] < block.start;
    const keyBytes = isStep ? 2 * keyCount(visibility) * sum(stages.map(stateWidth)) : 0;
    // The prompts' last layer has a layout of its own, with fewer queries.
    if (queries.length === block.end - block.start)
      passes.push({ flops: queries.length * (ofLayers + (isStep ? ofHead : 0)), keyBytes });
    return layOut(visibility);
  };
  const { seconds } = await timed(async () => {
    const contexts = task.items.map(({ context }) => context);
    const writing = { stop: task.stop, maxTokens: job.tokens };
    const prepared = await prepareGeneration(model, "", contexts, writing, (written) => written);
    await prepared.run([model], { backend, progress: silentReporter.progress("", 0) }, async (_model, written) => {
      if (written.some(({ ids }) => ids.length < job.tokens)) throw new Error("An item ended early.");
    });
  });
  const { sentBytes } = (await worker.ask<Tally>({ action: "tally" })).header;
  await backend.close();
  const sentShare = sentBytes / sum([...model.tensors.values()].map(byteLengthOf));
  // Each weight is two operations for a row, and two bytes.
  return { seconds, details: { passes, weightBytes: ofLayers + ofHead, sentShare } };
}
