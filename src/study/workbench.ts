// Computes what the store lacks. Resuming, adding a checkpoint and sharing a study between jobs are all this.
import { dirname } from "node:path";
import type { Tensor } from "../checkpoint/tensor.js";
import { type Measurement, passKey } from "../measure/measurement.js";
import { type Model, weightsDigest } from "../model/model.js";
import type { Runtime } from "../runtime/runtime.js";
import { digestOf } from "../support/digest.js";
import { InputError } from "../support/errors.js";
import { groupBy, sum } from "../support/lists.js";
import type { Progress, Reporter } from "../support/reporter.js";
import type { Store } from "./store.js";

/** Raise this when a change to the code changes what a measure gives for the same input. */
const METHOD_VERSION = 1;

export interface Request {
  /** Whose measurements these are, for the progress bar. */
  subject: string;
  measurement: Measurement<unknown>;
  models: readonly Model[];
}

/** Requests, and a way to read their results once they are complete. */
export interface Work<Result> {
  requests: Request[];
  gather(workbench: Workbench): Promise<Result>;
}

/** One shared pass, and the key of each model's result. */
interface Job extends Request {
  keys: string[];
}

export class Workbench {
  private readonly computedKeys = new Set<string>();
  private readonly reusedKeys = new Set<string>();
  private readonly modelDigests = new WeakMap<Model, string>();

  constructor(
    private readonly store: Store,
    private readonly runtime: Runtime,
    private readonly reporter: Reporter,
  ) {}

  /** How many measurements were computed here, and how many were found in the store. */
  get counts(): { computed: number; reused: number } {
    return { computed: this.computedKeys.size, reused: this.reusedKeys.size };
  }

  async isComplete(requests: readonly Request[]): Promise<boolean> {
    return (await this.missing(requests)).length === 0;
  }

  async complete(label: string, requests: readonly Request[]): Promise<void> {
    const jobs = await this.missing(requests);
    if (jobs.length === 0) return;
    const prepared = [];
    for (const job of jobs) {
      const ready = await job.measurement.prepare(job.models[0]);
      prepared.push({ job, ready, flops: ready.cost(job.models, this.runtime.memory).flops });
    }
    const whole = this.reporter.progress(label, sum(prepared.map(({ flops }) => flops)));
    try {
      for (const { job, ready, flops } of prepared) {
        const title = `${job.subject}: ${job.measurement.label}`;
        const progress = shareOf(whole, flops, title);
        const context = { runtime: this.runtime, progress, scratchFolder: dirname(this.store.directory) };
        await ready.run(job.models, context, async (index, result) => {
          await this.store.write(job.keys[index], title, result);
          this.computedKeys.add(job.keys[index]);
        });
        progress.finish();
      }
    } finally {
      whole.finish();
    }
  }

  /** A result that `complete` has seen to. */
  async read<Result>(measurement: Measurement<Result>, model: Model): Promise<Result> {
    const result = await this.store.read(await this.keyOf(measurement, model));
    if (result !== undefined) return result as Result;
    throw new InputError(
      `The stored ${measurement.label} of ${model.name} was removed or damaged while the study ran. Run it again.`,
    );
  }

  async readEach<Result>(
    measurements: ReadonlyMap<string, Measurement<Result>>,
    model: Model,
  ): Promise<Record<string, Result>> {
    const entries = [...measurements].map(async ([name, measurement]) => [name, await this.read(measurement, model)]);
    return Object.fromEntries(await Promise.all(entries));
  }

  private async keyOf(measurement: Measurement<unknown>, model: Model): Promise<string> {
    const digest = this.modelDigests.get(model) ?? digestOf([passKey(model), await weightsDigest(model)]);
    this.modelDigests.set(model, digest);
    return digestOf([METHOD_VERSION, this.runtime.precision, digest, await measurement.identity(model)]);
  }

  private async missing(requests: readonly Request[]): Promise<Job[]> {
    const progress = this.reporter.progress("Hashing weights", sum(requests.map(({ models }) => models.length)));
    const planned = new Set<string>();
    const jobs: Job[] = [];
    try {
      for (const request of requests) {
        const lacking: { key: string; model: Model }[] = [];
        for (const model of request.models) {
          const key = await this.keyOf(request.measurement, model);
          progress.advance(1, request.subject);
          if (planned.has(key) || this.computedKeys.has(key) || this.reusedKeys.has(key)) continue;
          planned.add(key);
          if ((await this.store.read(key)) === undefined) lacking.push({ key, model });
          else this.reusedKeys.add(key);
        }
        for (const group of groupBy(lacking, ({ model }) => passKey(model)).values()) {
          const models = await withSharedTensors(group.map(({ model }) => model));
          jobs.push({ ...request, models, keys: group.map(({ key }) => key) });
        }
      }
    } finally {
      progress.finish();
    }
    return jobs;
  }
}

/** Equal tensors become one object, so that variants share the work of layers that training left alone. */
async function withSharedTensors(models: Model[]): Promise<Model[]> {
  const first = new Map<string, Tensor>();
  const shared: Model[] = [];
  for (const model of models) {
    const tensors = new Map<string, Tensor>();
    for (const [name, tensor] of model.tensors) {
      const digest = await tensor.digest();
      first.set(digest, first.get(digest) ?? tensor);
      tensors.set(name, first.get(digest) ?? tensor);
    }
    shared.push({ ...model, tensors });
  }
  return shared;
}

/** Moves `whole` by exactly `units` in the end, however far the work strays from its estimate. */
function shareOf(whole: Progress, units: number, detail: string): Progress {
  let left = units;
  const advance = (wanted: number): void => {
    const step = Math.min(left, wanted);
    left -= step;
    whole.advance(step, detail);
  };
  return { advance, finish: () => advance(left) };
}
