// The backend for GPUs. A buffer is a number that stands for a tensor in the worker, and no call but `read` waits for
// it. Weights stay on the device while there is room, so the base and a checkpoint are sent once for all their hybrids.

import { availableParallelism } from "node:os";
import type { Program } from "../../graph/graph.js";
import { cached, mapValues, product } from "../../support/lists.js";
import { peakResidentBytes } from "../../support/memory.js";
import type { Reporter } from "../../support/reporter.js";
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
  type Loadable,
  partHolding,
  type Span,
  type Visibility,
} from "../backend.js";
import { type BackendSettings, type Device, hostMemoryOf, type Precision } from "../settings.js";
import { type BatchLayout, type Lowered, layoutOf, lower } from "./lowering.js";
import { Worker } from "./worker.js";

export const STARTING_LABEL = "Starting PyTorch";

/** Of a GPU's free memory. The rest is for PyTorch's libraries, and for what its allocator cannot use again. */
const USED_SHARE = 0.9;
/** Of that, the share for weights. */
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
  layout?: Omit<BatchLayout, "arrays"> & { arrays: Buffers };
}

interface Retained {
  id: number;
  sent: Promise<void>;
  bytes: number;
  users: number;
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
  /** The longest unused comes first. */
  private readonly retained = new Map<Loadable | string, Retained>();
  private retainedBytes = 0;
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
    // On a CPU the system's file cache holds the weights already, unless some memory is named for them.
    this.budget =
      this.device === "cpu" && !settings.deviceMemory
        ? { memory: hostMemory, workShare: 1, memoryFlag: "--memory", hostMemory, ...CPU_SIZES }
        : {
            memory: settings.deviceMemory ?? USED_SHARE * facts.freeBytes,
            workShare: 1 - WEIGHTS_SHARE,
            memoryFlag: "--device-memory",
            hostMemory,
            ...GPU_SIZES,
          };
  }

  static async start(settings: BackendSettings, reporter: Reporter, worker = new Worker()): Promise<TorchBackend> {
    const { device = "cpu", precision = "float32", threads = availableParallelism() } = settings;
    const progress = reporter.progress(STARTING_LABEL, 1);
    try {
      const { header } = await worker.ask<TorchFacts>({ action: "start", device, precision, threads });
      return new TorchBackend(worker, header, settings);
    } catch (error) {
      await worker.stop();
      throw error;
    } finally {
      progress.finish();
    }
  }

  async load(tensor: Loadable, { rows }: { rows?: Span } = {}): Promise<DeviceBuffer> {
    const wanted = rows ?? { start: 0, end: tensor.shape[0] };
    if (tensor.resident?.backend === this) return this.view(tensor.resident.buffer, wanted);
    const part = partHolding(tensor, wanted);
    if (part) return this.load(part[0], { rows: part[1] });
    if (tensor.shift) {
      const buffer = this.zeros(tensor.shape.with(0, wanted.end - wanted.start));
      await fillShifted(this, tensor, wanted, buffer);
      return buffer;
    }
    if (!this.retains(tensor)) {
      const id = this.nextId++;
      await this.send(id, tensor, wanted);
      return this.owned(id);
    }
    // A tensor that was opened twice is still the same bytes.
    const key = tensor.stored
      ? `${tensor.stored.stamp} ${tensor.stored.position} ${tensor.shape} ${tensor.stored.path}`
      : tensor;
    const used = cached(this.retained, key, () => {
      this.retainedBytes += bytesOf(tensor);
      this.makeRoom();
      const id = this.nextId++;
      return { id, sent: this.send(id, tensor, { start: 0, end: tensor.shape[0] }), bytes: bytesOf(tensor), users: 0 };
    });
    this.retained.delete(key);
    this.retained.set(key, used);
    used.users++;
    await used.sent;
    const release = (): void => {
      used.users--;
      this.makeRoom();
    };
    return handle({ id: used.id, rows: rows && [rows.start, rows.end], release });
  }

  retains(tensor: Loadable): boolean {
    if (tensor.shift) return this.retains(tensor.shift.to);
    if (tensor.parts) return false;
    return tensor.resident ? tensor.resident.backend === this : 2 * bytesOf(tensor) <= this.weightsRoom();
  }

  upload(array: HostArray): DeviceBuffer {
    const id = this.nextId++;
    this.worker.send({ action: "upload", id, ...describe(array) }, [array.values]);
    return this.owned(id);
  }

  zeros(shape: readonly number[]): DeviceBuffer {
    const [id, bytes] = [this.nextId++, 4 * product(shape)];
    this.zerosBytes += bytes;
    this.makeRoom();
    this.worker.send({ action: "zeros", id, shape });
    const release = (): void => {
      this.zerosBytes -= bytes;
      this.drop(id);
    };
    return handle({ id, release });
  }

  layOut(visibility: Visibility): DeviceBuffer {
    const layout = layoutOf(visibility);
    const arrays = mapValues(layout.arrays, (array) => this.upload(array));
    return handle({ id: -1, layout: { ...layout, arrays }, release: () => this.free(...Object.values(arrays)) });
  }

  view(buffer: DeviceBuffer, { start, end }: Span): DeviceBuffer {
    const { id, rows: [first] = [0] } = held(buffer);
    return handle({ id, rows: [first + start, first + end] });
  }

  async run(program: Program, inputs: Inputs, into: Buffers = {}): Promise<Buffers> {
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
    if (++this.runs % RUNS_AHEAD === 0) {
      const earlier = this.caughtUp;
      this.caughtUp = this.worker.ask({ action: "mark" });
      await earlier;
    }
    return Object.fromEntries(outputs.filter(([name]) => !into[name]));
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
    return {
      ...header,
      buffers: header.buffers - [...this.retained.values()].filter(({ users }) => users === 0).length,
    };
  }

  close(): Promise<void> {
    return this.worker.stop();
  }

  private define(program: Program, layout: Omit<BatchLayout, "arrays">): Lowered & { id: number } {
    return cached(this.programs, `${layout.kinds} ${layout.length} ${program.key}`, () => {
      const lowered = { ...lower(program, layout), id: this.programs.size };
      this.worker.send({ action: "define", ...lowered });
      return lowered;
    });
  }

  /** The worker reads a file itself. Values that are computed on reading pass through this process. */
  private async send(id: number, tensor: Loadable, { start, end }: Span): Promise<void> {
    const { stored, dtype, file } = tensor;
    const shape = tensor.shape.with(0, end - start);
    const first = start * product(shape.slice(1));
    if (!stored) {
      const values = new Float32Array(product(shape));
      await tensor.read(values, first);
      return this.worker.send({ action: "upload", id, ...describe({ values, shape }) }, [values]);
    }
    const position = stored.position + first * BYTES_PER_ELEMENT[dtype];
    this.worker.send({ action: "load", id, file, path: stored.path, stamp: stored.stamp, position, dtype, shape });
  }

  private weightsRoom(): number {
    return (1 - this.budget.workShare) * (this.budget.memory - this.zerosBytes);
  }

  /** Weights that are in use stay, even past the room. */
  private makeRoom(): void {
    for (const [key, entry] of this.retained) {
      if (this.retainedBytes <= this.weightsRoom()) return;
      if (entry.users > 0) continue;
      this.retained.delete(key);
      this.drop(entry.id);
      this.retainedBytes -= entry.bytes;
    }
  }

  private owned(id: number): DeviceBuffer {
    return handle({ id, release: () => this.drop(id) });
  }

  private drop(id: number): void {
    this.worker.send({ action: "free", id });
  }
}

function bytesOf({ shape, dtype, stored }: Loadable): number {
  return product(shape) * BYTES_PER_ELEMENT[stored ? dtype : "F32"];
}

function referenceTo(buffer: DeviceBuffer): number[] {
  const { id, rows = [] } = held(buffer);
  return [id, ...rows];
}
