// Optimizer steps on given batches. The first step builds the graphs and the optimizer's state, and is not counted.

import { openBackend } from "../../dist/backend/open.js";
import { openModel } from "../../dist/model/model.js";
import { select } from "../../dist/model/selector.js";
import { quantile } from "../../dist/stats/descriptive.js";
import { silentReporter } from "../../dist/support/reporter.js";
import { type StepSettings, Trainer } from "../../dist/train/trainer.js";
import type { Place, Timed } from "../child.js";
import { timed } from "./timed.js";

interface TrainingJob extends Place {
  model: string;
  /** [step][window][token] */
  batches: number[][][];
  settings: StepSettings;
  learningRate: number;
  /** Train only the attention of this many layers, from the first. */
  attentionLayers?: number;
}

export async function train(job: TrainingJob): Promise<Timed> {
  const model = await openModel(job.model);
  const trained = job.attentionLayers
    ? select(model.architecture, `attention@0-${job.attentionLayers - 1}`).map(({ name }) => name)
    : [...model.tensors.keys()];
  const backend = await openBackend(job, silentReporter);
  const trainer = await Trainer.create(model, trained, job.settings, backend);
  const [times, losses]: number[][] = [[], []];
  for (const batch of job.batches) {
    const windows = batch.map((ids) => Int32Array.from(ids));
    const { seconds, result } = await timed(() => trainer.step(windows, job.learningRate));
    times.push(seconds);
    losses.push(result.loss);
  }
  await backend.close();
  return { seconds: quantile(times.slice(1), 0.5), answer: { losses }, details: { times, plan: trainer.plan } };
}
