// Computes what the store lacks. Resuming, adding a checkpoint and sharing a study between jobs are all this. Without a
// store, results stay in memory and no weights are hashed.
//
// A result's key needs the digests of its weights, and hashing a large model takes longer than a GPU needs for a
// measure. So hashing goes on in the background. A few values of each tensor tell whether the store has met a model
// before. If not, there is no result to look for: the arithmetic starts at once, and each result is written when its key
// is known.
import { dirname } from "node:path";
import { awaitedLater, type Backend } from "../backend/backend.js";
import { withBackend } from "../backend/open.js";
import type { BackendSettings, Precision } from "../backend/settings.js";
import type { Tensor } from "../checkpoint/tensor.js";
import { requireAgreement } from "../engine/agreement.js";
import type { RunContext } from "../engine/forward.js";
import { checkScoringMemory, type Deliver, type Measurement, sweepKey } from "../measure/measurement.js";
import { type Model, weightsDigest } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { digestOf } from "../support/files.js";
import { cached, groupBy, product, sum } from "../support/lists.js";
import {
  cappedProgress,
  noProgress,
  type Progress,
  type Reporter,
  silentReporter,
  withProgress,
} from "../support/reporter.js";
import type { Store } from "./store.js";

/** Raise this when a change to the code changes what a measure gives for the same input. */
const METHOD_VERSION = 1;
/** Work done over work estimated. Estimates are rough, so less is not worth a word. */
const NOTABLE_OVERRUN = 1.5;

export interface WorkRequest {
  /** Whose measurements these are, for the progress bar. */
  subject: string;
  measurement: Measurement<unknown>;
  models: readonly Model[];
}

/** Requests, and a way to read their results once they are complete. */
export interface Work<Result> {
  requests: WorkRequest[];
  gather(measurer: Measurer): Promise<Result>;
}

/** One request for each measurement and subject, so that all its models share a sweep. */
export function merged(requests: readonly WorkRequest[]): WorkRequest[] {
  return [...groupBy(requests, ({ measurement }) => measurement).values()].flatMap((same) =>
    [...groupBy(same, ({ subject }) => subject).values()].map((own) => ({
      ...own[0],
      models: [...new Set(own.flatMap(({ models }) => models))],
    })),
  );
}

export class Measurer {
  /** Whether single log-likelihoods are stored too, for a later run on a larger sample. Stored ones are always used. */
  keepsScores = false;
  readonly digests = new ModelDigests();
  private readonly computedKeys = new Set<string>();
  private readonly reusedKeys = new Set<string>();
  /** By `nameOf`: what this run has measured. A result stands here until it is in the store. */
  private readonly measured = new Map<string, unknown>();
  private readonly writes: Promise<void>[] = [];
  /** That of `track`. */
  private bar = noProgress;

  /** `precision` is that of the results, where the backend is there only to read them. */
  constructor(
    readonly store: Store | undefined,
    readonly backend: Backend,
    private readonly reporter: Reporter,
    private readonly precision: Precision = backend.precision,
  ) {}

  /** How many measurements were computed here, and how many were found in the store. Call `flush` first. */
  get counts(): { computed: number; reused: number } {
    return { computed: this.computedKeys.size, reused: this.reusedKeys.size };
  }

  async isComplete(requests: readonly WorkRequest[]): Promise<boolean> {
    return (await this.missing(requests)).length === 0;
  }

  /** Afterwards `read` gives every result, though some may not be stored until `flush`. Says if any was lacking. */
  async complete(label: string, requests: readonly WorkRequest[], bar?: Reporter["progress"]): Promise<boolean> {
    const { backend, digests, store } = this;
    const hashing = bar ? silentReporter : this.reporter;
    if (store) digests.start(requests.flatMap(({ models }) => models));
    const hadKeys = digests.isIdle;
    const jobs: (WorkRequest & { flops: number })[] = [];
    for (const job of await this.missing(requests, hashing)) {
      const { cost } = await job.measurement.prepare(job.models[0]);
      jobs.push({ ...job, flops: cost(digests.sharing(job.models), backend.budget).flops });
    }
    if (jobs.length === 0) return false;
    await withProgress(
      bar ? { progress: bar } : this.reporter,
      label,
      sum(jobs.map(({ flops }) => flops)),
      async (whole) => {
        for (const { flops, ...job } of jobs) {
          const title = `${job.subject}: ${job.measurement.label}`;
          const progress = jobProgress(whole, flops, title);
          const context = { backend, progress, scratchFolder: store && dirname(store.directory) };
          // Once the keys are known, they may show that equal weights were measured already.
          for (const own of !hadKeys && digests.isIdle ? await this.missing([job], hashing) : [job])
            await this.measure(own, title, context);
          progress.finish();
        }
      },
    );
    return true;
  }

  /** One result, which is refused if it would not fit in memory. */
  async get<Result>(measurement: Measurement<Result>, model: Model): Promise<Result> {
    await checkScoringMemory(measurement, model, this.backend);
    await this.complete("Measuring", [{ subject: model.name, measurement, models: [model] }]);
    return this.read(measurement, model);
  }

  /** Many small jobs under one progress bar. `work` asks for `results` of about `units` in all. */
  track<Result>(label: string, units: number, work: () => Promise<Result>): Promise<Result> {
    return withProgress(this.reporter, label, units, (bar) => {
      this.bar = bar;
      return work();
    });
  }

  /** A small job, which stands for so many `units` of the bar of `track`. By measurement. */
  async results<Result>(measurements: readonly Measurement<Result>[], model: Model, units = 1): Promise<Result[]> {
    // With its keys known, a job looks into the store first, and is stored as soon as it is done.
    if (this.store) await this.digests.of(model);
    const own = cappedProgress(this.bar, units);
    const requests = measurements.map((measurement) => ({ subject: model.name, measurement, models: [model] }));
    await this.complete("", requests, (_, all) => ({
      advance: (done) => own.advance((units * done) / all),
      finish() {},
    }));
    own.finish();
    return Promise.all(measurements.map((measurement) => this.read(measurement, model)));
  }

  /** Waits until every result so far is in the store. */
  flush(): Promise<void> {
    return withProgress(this.reporter, "Hashing weights", this.writes.length, async (progress) => {
      for (const write of this.writes.splice(0)) progress.advance(await write.then(() => 1));
    });
  }

  /** Stores what is measured, also after a failure, and ends the hashing. */
  async close(): Promise<void> {
    await Promise.allSettled(this.writes);
    this.digests.stop();
  }

  /** A result that `complete` has seen to. */
  async read<Result>(measurement: Measurement<Result>, model: Model): Promise<Result> {
    const stored = async (): Promise<unknown> => this.store?.read(await this.keyOf(measurement, model));
    const result =
      this.measured.get(this.nameOf(measurement, model)) ??
      (await stored()) ??
      // It may have been measured for a model of equal weights, and still be on its way.
      (await Promise.all(this.writes).then(stored));
    if (result !== undefined) return result as Result;
    throw new InputError(
      `The stored ${measurement.label} of ${model.name} was removed or damaged while the command ran. Run it again.`,
    );
  }

  async readEach<Result>(
    measurements: ReadonlyMap<string, Measurement<Result>>,
    model: Model,
  ): Promise<Record<string, Result>> {
    const entries = [...measurements].map(async ([name, measurement]) => [name, await this.read(measurement, model)]);
    return Object.fromEntries(await Promise.all(entries));
  }

  private async measure({ measurement, models }: WorkRequest, title: string, context: RunContext): Promise<void> {
    const scoresKey = (model: Model): Promise<string> =>
      this.keyOf({ identity: () => ["log-likelihoods", measurement.label] }, model);
    const subjects = [];
    for (const model of models) {
      const stored = (await this.mayBeStored(model)) ? await this.store?.read(await scoresKey(model)) : undefined;
      subjects.push({ model, known: new Map(stored as [string, number][] | undefined) });
    }
    for (const own of groupBy(subjects, ({ known }) => known.size).values()) {
      const deliver: Deliver<unknown> = async (index, result) => {
        const { model, known } = own[index];
        if (this.keepsScores && known.size > 0) {
          const write = scoresKey(model).then((key) => this.write(key, model, `${title}, item by item`, [...known]));
          this.writes.push(awaitedLater(write));
        }
        await this.keep(measurement, model, title, result);
      };
      const known = this.keepsScores || own[0].known.size > 0 ? own.map((subject) => subject.known) : undefined;
      const shared = this.digests.sharing(own.map(({ model }) => model));
      await requireAgreement(shared[0], this.backend, "forward");
      await (await measurement.prepare(shared[0])).run(shared, context, deliver, known);
    }
  }

  /** Once all is hashed, looking costs nothing. */
  private async mayBeStored(model: Model): Promise<boolean> {
    const { store, digests } = this;
    return !!store && (digests.isIdle || store.mayHold(await digests.fingerprintOf(model)));
  }

  private async write(key: string, model: Model, title: string, result: unknown): Promise<void> {
    await this.store?.list(await this.digests.fingerprintOf(model));
    await this.store?.write(key, title, result);
  }

  private async keyOf(measurement: Pick<Measurement<unknown>, "identity">, model: Model): Promise<string> {
    const digest = digestOf([sweepKey(model), await this.digests.of(model)]);
    return digestOf([METHOD_VERSION, this.precision, digest, await measurement.identity(model)]);
  }

  /** Stands in for the key within this run. It goes by which objects are asked about, not by their content. */
  private nameOf(measurement: Measurement<unknown>, model: Model): string {
    const objects = [measurement, model.architecture, model.config, model.tokenizer, ...model.tensors.values()];
    return digestOf([!!model.isHybrid, this.digests.numbersOf(objects)]);
  }

  private async keep(measurement: Measurement<unknown>, model: Model, title: string, result: unknown): Promise<void> {
    const name = this.nameOf(measurement, model);
    this.measured.set(name, result);
    if (!this.store) return;
    const write = this.keyOf(measurement, model).then(async (key) => {
      await this.write(key, model, title, result);
      this.computedKeys.add(key);
      this.measured.set(name, undefined);
    });
    this.writes.push(awaitedLater(write));
    if (this.digests.isIdle) await Promise.all(this.writes.splice(0));
  }

  /** Each job's models can share one sweep. */
  private async missing(requests: readonly WorkRequest[], reporter = this.reporter): Promise<WorkRequest[]> {
    if (this.digests.isIdle) await this.flush();
    const planned = new Set<string>();
    const jobs: WorkRequest[] = [];
    await withProgress(
      reporter,
      "Hashing weights",
      sum(requests.map(({ models }) => models.length)),
      async (progress) => {
        for (const request of requests) {
          const lacking: Model[] = [];
          for (const model of request.models) {
            const name = this.nameOf(request.measurement, model);
            const isSought = !this.measured.has(name) && (await this.mayBeStored(model));
            const key = isSought ? await this.keyOf(request.measurement, model) : name;
            progress.advance(1, request.subject);
            const known = [planned, this.measured, this.computedKeys, this.reusedKeys];
            if (known.some((own) => own.has(key) || own.has(name))) continue;
            planned.add(key).add(name);
            if (isSought && (await this.store?.read(key)) !== undefined) this.reusedKeys.add(key);
            else lacking.push(model);
          }
          for (const models of groupBy(lacking, sweepKey).values()) jobs.push({ ...request, models });
        }
      },
    );
    return jobs;
  }
}

/** Holds a backend only while `work` runs. What it measures is stored, also if it then fails. */
export function withMeasurer<Result>(
  where: BackendSettings,
  store: Store | undefined,
  reporter: Reporter,
  work: (measurer: Measurer) => Promise<Result>,
): Promise<Result> {
  return withBackend(where, reporter, async (backend) => {
    const measurer = new Measurer(store, backend, reporter);
    try {
      const result = await work(measurer);
      await measurer.flush();
      return result;
    } finally {
      await measurer.close();
    }
  });
}

/** Moves `whole` by exactly `units` in the end. Work that goes past that estimate shows in the detail alone. */
function jobProgress(whole: Progress, units: number, title: string): Progress {
  const capped = cappedProgress(whole, units);
  let done = 0;
  let latest: string | undefined;
  const advance = (more: number, detail = latest): void => {
    done += more;
    latest = detail;
    const overrun = units > 0 && done >= NOTABLE_OVERRUN * units && `${(done / units).toFixed(1)} times its estimate`;
    capped.advance(more, [title, detail, overrun].filter(Boolean).join(", "));
  };
  return { advance, finish: () => advance(Math.max(0, units - done)) };
}

/** Of each tensor, for a fingerprint. */
const GLIMPSED_VALUES = 64;

/** Found one model after another while the arithmetic goes on. One that is asked for does not wait its turn. */
class ModelDigests {
  private readonly ofModels = new WeakMap<Model, Promise<string>>();
  /** Those found so far. */
  private readonly ofTensors = new WeakMap<Tensor, string>();
  private readonly hashing = new WeakMap<Tensor, Promise<string>>();
  private readonly glimpses = new WeakMap<Tensor, Promise<string>>();
  private readonly numbers = new Map<object, number>();
  private last: Promise<unknown> = Promise.resolve();
  private waiting = 0;
  private isStopped = false;

  get isIdle(): boolean {
    return this.waiting === 0;
  }

  start(models: readonly Model[]): void {
    for (const model of models.filter((own) => !this.ofModels.has(own))) {
      this.waiting++;
      const digest = this.last.then(() => this.of(model));
      this.last = digest.catch(() => {}).finally(() => this.waiting--);
    }
  }

  of(model: Model): Promise<string> {
    const digestOf = async (tensor: Tensor): Promise<string> => {
      if (this.isStopped) throw new Error("The command has ended.");
      const digest = await cached(this.hashing, tensor, () => tensor.digest());
      this.ofTensors.set(tensor, digest);
      return digest;
    };
    return cached(this.ofModels, model, () => awaitedLater(weightsDigest(model, digestOf)));
  }

  /** Equal for equal weights, and seldom otherwise. It reads next to nothing. */
  fingerprintOf(model: Model): Promise<string> {
    return weightsDigest(model, (tensor) =>
      cached(this.glimpses, tensor, async () => {
        const values = new Float32Array(Math.min(GLIMPSED_VALUES, product(tensor.shape)));
        await tensor.read(values, 0);
        return Buffer.from(values.buffer).toString("base64");
      }),
    );
  }

  stop(): void {
    this.isStopped = true;
  }

  /** Equal for the very same object. */
  numbersOf(objects: readonly object[]): number[] {
    return objects.map((object) => cached(this.numbers, object, () => this.numbers.size));
  }

  /** Tensors that are known to be equal become one object, so that variants share the work of what training left alone. */
  sharing(models: readonly Model[]): Model[] {
    const first = new Map<string | Tensor, Tensor>();
    const shared = (tensor: Tensor): Tensor => cached(first, this.ofTensors.get(tensor) ?? tensor, () => tensor);
    return models.map((model) => ({
      ...model,
      tensors: new Map([...model.tensors].map(([name, own]) => [name, shared(own)])),
    }));
  }
}
