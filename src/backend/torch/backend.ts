// The backend for GPUs. A buffer is a number that stands for a tensor in the worker, and no call but `read` waits for
// it. Weights stay on the device while there is room, so the base and a checkpoint are sent once for all their hybrids.

import { availableParallelism } from "node:os";
import type { Program } from "../../graph/graph.js";
import { cached, mapValues, product } from "../../support/lists.js";
import { peakResidentBytes } from "../../support/memory.js";
import { type Reporter, withProgress } from "../../support/reporter.js";
import {
  awaitedLater,
  type Backend,
  type Budget,
  type Buffers,
  BYTES_PER_ELEMENT,
  type DeviceBuffer,
  fillShifted,
  type HostArray,
  type Inputs,
  keptBytes,
  type Loadable,
  type Narrowing,
  type Plan,
  partHolding,
  type Span,
  type Visibility,
} from "../backend.js";
import { type BackendSettings, type Device, hostMemoryOf, type Precision } from "../settings.js";
import { KeptWeights } from "./kept-weights.js";
import { type BatchKinds, type Lowered, layoutOf, lower, MASK } from "./lowering.js";
import { Worker } from "./worker.js";

export const STARTING_LABEL = "Starting PyTorch";

/** Of a GPU's free memory. The rest is for PyTorch's libraries, and for what its allocator cannot use again. */
const USED_SHARE = 0.9;
/** Of that, the share for weights, unless a plan says what its work takes. */
const WEIGHTS_SHARE = 0.6;
/** The worker is up to twice this many runs behind. That keeps a GPU fed, and progress bars near the truth. */
const RUNS_AHEAD = 8;

const CPU_SIZES = { blockRows: 2048, chunkRows: 32_768, vocabularyRows: 4000, pieceElements: 2 ** 18 };
const GPU_SIZES = { blockRows: 32_768, chunkRows: 2 ** 18, vocabularyRows: 8192, pieceElements: 2 ** 26 };

/** What the worker found. */
interface TorchFacts {
  python: string;
  torch: string;
  /** Of the device. */
  name: string;
  /** Zero for the CPU. */
  freeBytes: number;
  /** All that this PyTorch can use. */
  devices: Device[];
}

interface TorchBuffer {
  id: number;
  /** Set for a view. */
  rows?: [start: number, end: number];
  release?(): void;
  layout?: BatchKinds & { arrays: Buffers };
}

const held = (buffer: DeviceBuffer): TorchBuffer => buffer as DeviceBuffer & TorchBuffer;
const handle = (buffer: TorchBuffer): DeviceBuffer => buffer as DeviceBuffer & TorchBuffer;

function describe({ values, shape }: HostArray): { dtype: string; shape: readonly number[] } {
  return { dtype: values instanceof Float32Array ? "F32" : values instanceof Int32Array ? "I32" : "BOOL", shape };
}

export class TorchBackend implements Backend {
  readonly engine = "torch";
  readonly device: Device;
  readonly precision: Precision;
  readonly budget: Budget;
  readonly isReference: boolean;
  private readonly programs = new Map<string, Lowered & { id: number }>();
  private readonly kept = new KeptWeights<object>(
    () => this.weightsRoom(),
    (id) => this.drop(id),
  );
  /** The same bytes have the same two keys, however often their file was opened: as stored, and narrow. */
  private readonly keysByPlace = new Map<string, object[]>();
  private readonly keysByTensor = new WeakMap<Loadable, object[]>();
  private plan: { keys: Set<object>; runBytes?: number } = { keys: new Set() };
  private zerosBytes = 0;
  private nextId = 0;
  private runs = 0;
  private caughtUp: Promise<unknown> | undefined;

  private constructor(
    private readonly worker: Worker,
    readonly facts: TorchFacts,
    settings: BackendSettings,
  ) {
    this.device = settings.device ?? "cpu";
    this.precision = settings.precision ?? "float32";
    this.isReference = this.device === "cpu" && this.precision === "float32";
    const hostMemory = hostMemoryOf(settings);
    const common = { hostMemory, narrowBytes: this.precision === "float32" ? 4 : 2 };
    // On a CPU the system's file cache holds the weights already, unless some memory is named for them.
    this.budget =
      this.device === "cpu" && !settings.deviceMemory
        ? { memory: hostMemory, workShare: 1, memoryFlag: "--memory", ...common, ...CPU_SIZES }
        : {
            memory: settings.deviceMemory ?? USED_SHARE * facts.freeBytes,
            workShare: 1 - WEIGHTS_SHARE,
            memoryFlag: "--device-memory",
            ...common,
            ...GPU_SIZES,
          };
  }

  static async start(settings: BackendSettings, reporter: Reporter, worker = new Worker()): Promise<TorchBackend> {
    const { device = "cpu", precision = "float32", threads = availableParallelism() } = settings;
    try {
      const question = { action: "start", device, precision, threads };
      const { header } = await withProgress(reporter, STARTING_LABEL, 1, () => worker.ask<TorchFacts>(question));
      return new TorchBackend(worker, header, settings);
    } catch (error) {
      await worker.stop();
      throw error;
    }
  }

  async load(tensor: Loadable, { rows, isNarrow }: { rows?: Span } & Narrowing = {}): Promise<DeviceBuffer> {
    const wanted = rows ?? { start: 0, end: tensor.shape[0] };
    if (tensor.resident?.backend === this) return this.view(tensor.resident.buffer, wanted);
    const part = partHolding(tensor, wanted);
    if (part) return this.load(part[0], { rows: part[1], isNarrow });
    if (tensor.shift) {
      const buffer = this.zeros(tensor.shape.with(0, wanted.end - wanted.start));
      await fillShifted(this, tensor, wanted, buffer);
      return buffer;
    }
    const [key, bytes] = [this.keyOf(tensor, isNarrow), keptBytes({ tensor, isNarrow }, this.budget)];
    const send = (own: Span): { id: number; sent: Promise<void> } => {
      const id = this.nextId++;
      return { id, sent: this.send(id, tensor, own, this.narrows(tensor, isNarrow)) };
    };
    // Spliced rows may be in training, and the others are kept as their own table.
    if (tensor.spliced || !this.kept.admits(key, bytes)) {
      const { id, sent } = send(wanted);
      await sent;
      return this.owned(id);
    }
    const used = this.kept.use(key, bytes, () => send({ start: 0, end: tensor.shape[0] }));
    await used.sent;
    return handle({ id: used.id, rows: rows && [rows.start, rows.end], release: () => this.kept.release(used) });
  }

  loadsWhole(tensor: Loadable, rows: number): boolean {
    if (tensor.shift) return this.loadsWhole(tensor.shift.to, rows);
    if (tensor.resident || tensor.spliced) return tensor.resident?.backend === this;
    const bytes = keptBytes({ tensor }, this.budget);
    if (2 * bytes > this.weightsRoom()) return false;
    // Rows that are read here pass through this process, so a small table that must stream is still the cheaper way to many.
    return (
      this.kept.admits(this.keyOf(tensor), bytes) || (4 * rows > tensor.shape[0] && 10 * bytes < this.budget.memory)
    );
  }

  async withPlan<Result>({ weights, runBytes }: Plan, work: () => Promise<Result>): Promise<Result> {
    const keysOf = (tensor: Loadable, isNarrow?: boolean): object[] => {
      const { shift, parts, spliced } = tensor;
      if (spliced) return keysOf(spliced.table, isNarrow);
      if (shift) return [shift.to, shift.from, shift.start ?? shift.from].flatMap((term) => keysOf(term));
      return parts?.flatMap((part) => keysOf(part, isNarrow)) ?? [this.keyOf(tensor, isNarrow)];
    };
    const outer = this.plan;
    this.plan = { keys: new Set(weights.flatMap(({ tensor, isNarrow }) => keysOf(tensor, isNarrow))), runBytes };
    this.kept.name(this.plan.keys);
    try {
      return await work();
    } finally {
      this.plan = outer;
      this.kept.name(outer.keys);
    }
  }

  upload(array: HostArray): DeviceBuffer {
    const id = this.nextId++;
    this.worker.send({ action: "upload", id, ...describe(array) }, [array.values]);
    return this.owned(id);
  }

  zeros(shape: readonly number[], { isNarrow }: Narrowing = {}): DeviceBuffer {
    const [id, bytes] = [this.nextId++, (isNarrow ? this.budget.narrowBytes : 4) * product(shape)];
    this.zerosBytes += bytes;
    this.kept.makeRoom();
    this.worker.send({ action: "zeros", id, shape, isNarrow });
    const release = (): void => {
      this.zerosBytes -= bytes;
      this.drop(id);
    };
    return handle({ id, release });
  }

  layOut(visibility: Visibility): DeviceBuffer {
    const layout = layoutOf(visibility);
    const arrays = mapValues(layout.arrays, (array) => this.upload(array));
    for (const [name, inputs] of Object.entries(layout.masks)) arrays[name] = this.start(MASK, inputs).mask;
    return handle({ id: -1, layout: { ...layout, arrays }, release: () => this.free(...Object.values(arrays)) });
  }

  view(buffer: DeviceBuffer, { start, end }: Span): DeviceBuffer {
    const { id, rows: [first] = [0] } = held(buffer);
    return handle({ id, rows: [first + start, first + end] });
  }

  async run(program: Program, inputs: Inputs, into?: Buffers): Promise<Buffers> {
    const outputs = this.start(program, inputs, into);
    if (++this.runs % RUNS_AHEAD === 0) {
      const earlier = this.caughtUp;
      this.caughtUp = this.worker.ask({ action: "mark" });
      await earlier;
    }
    return outputs;
  }

  read(buffer: DeviceBuffer): Promise<Float32Array> {
    const reply = this.worker.ask({ action: "read", buffer: referenceTo(buffer) });
    return awaitedLater(reply.then(({ payload }) => new Float32Array(new Uint8Array(payload).buffer)));
  }

  /** PyTorch's allocator uses its memory again by itself. */
  keep(): void {}

  clear(buffer: DeviceBuffer): void {
    this.worker.send({ action: "clear", buffer: referenceTo(buffer) });
  }

  free(...buffers: DeviceBuffer[]): void {
    for (const own of buffers.map(held)) {
      own.release?.();
      own.release = undefined;
    }
  }

  async peakMemory(): Promise<number> {
    return peakResidentBytes() + (await this.usage()).peakBytes;
  }

  /** `buffers` leaves out the weights that are kept for later. */
  async usage(): Promise<{ peakBytes: number; buffers: number }> {
    const { header } = await this.worker.ask<{ peakBytes: number; buffers: number }>({ action: "usage" });
    return { ...header, buffers: header.buffers - this.kept.all.filter(({ users }) => users === 0).length };
  }

  close(): Promise<void> {
    return this.worker.stop();
  }

  private start(program: Program, inputs: Inputs, into: Buffers = {}): Buffers {
    const layout = Object.values(inputs).flatMap((input) => ("values" in input ? [] : (held(input).layout ?? [])))[0];
    const lowered = this.define(program, { kinds: layout?.kinds ?? [], length: layout?.length ?? 0 });
    const given = lowered.inputs.map((name) => inputs[name] ?? layout?.arrays[name]);
    const outputs = Object.keys(lowered.outputs).map(
      (name) => [name, into[name] ?? this.owned(this.nextId++)] as const,
    );
    this.worker.send(
      {
        action: "run",
        program: lowered.id,
        inputs: given.map((input) => ("values" in input ? describe(input) : referenceTo(input))),
        outputs: outputs.map(([name, buffer]) => (into[name] ? referenceTo(buffer) : held(buffer).id)),
      },
      given.flatMap((input) => ("values" in input ? input.values : [])),
    );
    return Object.fromEntries(outputs.filter(([name]) => !into[name]));
  }

  private define(program: Program, layout: BatchKinds): Lowered & { id: number } {
    return cached(this.programs, `${layout.kinds} ${layout.length} ${program.key}`, () => {
      const lowered = { ...lower(program, layout), id: this.programs.size };
      this.worker.send({ action: "define", ...lowered });
      return lowered;
    });
  }

  /** The worker reads a file itself. Values that are computed on reading pass through this process. */
  private async send(id: number, tensor: Loadable, { start, end }: Span, isNarrow: boolean): Promise<void> {
    const { stored, dtype, file } = tensor;
    const shape = tensor.shape.with(0, end - start);
    const first = start * product(shape.slice(1));
    if (!stored) {
      const values = new Float32Array(product(shape));
      await tensor.read(values, first);
      return this.worker.send({ action: "upload", id, isNarrow, ...describe({ values, shape }) }, [values]);
    }
    const position = stored.position + first * BYTES_PER_ELEMENT[dtype];
    this.worker.send({
      action: "load",
      id,
      file,
      path: stored.path,
      stamp: stored.stamp,
      position,
      dtype,
      shape,
      isNarrow,
    });
  }

  /** A run in float32 leaves weights in their own type, which may be smaller. */
  private narrows({ dtype, stored }: Loadable, isNarrow = false): boolean {
    const own = { float32: null, bfloat16: "BF16", float16: "F16" }[this.precision];
    return isNarrow && own !== null && (!stored || dtype !== own);
  }

  private keyOf(tensor: Loadable, isNarrow?: boolean): object {
    const { stored, shape } = tensor;
    const keys = cached(this.keysByTensor, tensor, () =>
      stored
        ? cached(this.keysByPlace, `${stored.stamp} ${stored.position} ${shape} ${stored.path}`, () => [{}, {}])
        : [{}, {}],
    );
    return keys[Number(this.narrows(tensor, isNarrow))];
  }

  private weightsRoom(): number {
    const { memory, workShare } = this.budget;
    const left = memory - this.zerosBytes;
    return workShare === 1 ? 0 : left - (this.plan.runBytes ?? workShare * left);
  }

  private owned(id: number): DeviceBuffer {
    return handle({ id, release: () => this.drop(id) });
  }

  private drop(id: number): void {
    this.worker.send({ action: "free", id });
  }
}

function referenceTo(buffer: DeviceBuffer): number[] {
  const { id, rows = [] } = held(buffer);
  return [id, ...rows];
}
