// The one door to ONNX Runtime. Sessions are opened once and kept, because opening and releasing many leaks memory.
// Only those that hold weights on a device are released.
import { availableParallelism, totalmem } from "node:os";
import type { InferenceSession } from "onnxruntime-node";
import { InputError, messageOf } from "../support/errors.js";
import { DEVICE_HELP, type Device } from "./devices.js";
import { Graph, type Value } from "./graph.js";
import type { Precision } from "./half-precision.js";
import { onnxBytes } from "./onnx-bytes.js";
import { keepFreedPages, release } from "./release.js";

export interface RuntimeOptions {
  /** Default: `cpu`. A device that is not there is an error. */
  device?: Device;
  /** Default: every core that this process may use. */
  threads?: number;
  /** Bytes that the work should stay within. Default: half of the machine's memory. */
  memory?: number;
  /** Bytes of layers that may stay on a device other than the CPU. */
  deviceMemory?: number;
  /** Of the matrix products in a layer's forward pass. Default: `float32`. */
  precision?: Precision;
}

/** A `Uint8Array` holds booleans. */
export interface Feed {
  values: Float32Array | Int32Array | Uint16Array | Uint8Array;
  shape: readonly number[];
}

export type Feeds = Record<string, Feed>;

/** A graph that is built on first use. Programs with the same key must build the same graph. */
export interface Program {
  key: string;
  build(graph: Graph): void;
}

/** A program whose weights are part of it, and so stay on the device until it is released. */
export interface BoundProgram {
  run(feeds: Feeds): Promise<Record<string, Float32Array>>;
  release(): Promise<void>;
}

const DEFAULT_DEVICE_MEMORY = 4 * 2 ** 30;

let loading: Promise<typeof import("onnxruntime-node")> | undefined;
const sessions = new Map<string, Promise<InferenceSession>>();

export class Runtime {
  readonly device: Device;
  readonly threads: number;
  readonly memory: number;
  readonly deviceMemory: number;
  readonly precision: Precision;

  constructor(options: RuntimeOptions = {}) {
    this.device = options.device ?? "cpu";
    this.threads = options.threads ?? availableParallelism();
    this.memory = options.memory ?? Math.min(totalmem(), process.constrainedMemory() || Infinity) / 2;
    this.deviceMemory = options.deviceMemory ?? DEFAULT_DEVICE_MEMORY;
    this.precision = options.precision ?? "float32";
    // CUDA would otherwise round the inputs of float32 products to 10 bits.
    if (this.device === "cuda") process.env.NVIDIA_TF32_OVERRIDE ??= "0";
  }

  /**
   * Feeds that the graph does not take are left out. The outputs are new arrays, which the caller owns, except for
   * those in `into`: they are written there, even over an input that nothing reads afterwards, and come back empty.
   */
  async run(program: Program, feeds: Feeds, into: Feeds = {}): Promise<Record<string, Float32Array>> {
    const key = `${this.device} ${this.threads} ${program.key}`;
    const session = sessions.get(key) ?? this.open(program);
    sessions.set(key, session);
    return this.runSession(await session, feeds, into);
  }

  /** `weights` are float32, and are copied: their arrays are free again when this returns. */
  async bind(program: Program, weights: Feeds): Promise<BoundProgram> {
    const session = await this.open(program, weights);
    return { run: (feeds) => this.runSession(session, feeds, {}), release: () => session.release() };
  }

  private async runSession(
    session: InferenceSession,
    feeds: Feeds,
    into: Feeds,
  ): Promise<Record<string, Float32Array>> {
    const { Tensor } = await onnxRuntime();
    const tensorOf = ({ values, shape }: Feed): InstanceType<typeof Tensor> =>
      values instanceof Uint8Array ? new Tensor("bool", values, shape) : new Tensor(values, shape);
    const inputs = session.inputNames.map((name) => [name, tensorOf(feeds[name])]);
    const places = session.outputNames.map((name) => [name, into[name] ? tensorOf(into[name]) : null]);
    const outputs = await this.onDevice(session.run(Object.fromEntries(inputs), Object.fromEntries(places)));
    // The binding also returns a copy of what it wrote in place.
    for (const [name, { values }] of Object.entries(into)) {
      const copy = outputs[name].data as Float32Array;
      if (copy.buffer !== values.buffer) release(copy);
    }
    return Object.fromEntries(session.outputNames.map((name) => [name, outputs[name].data as Float32Array]));
  }

  private async open(program: Program, weights: Feeds = {}): Promise<InferenceSession> {
    const graph = new Graph();
    program.build(graph);
    const bound = Object.entries(weights).filter(([name]) => graph.inputs.has(name as Value));
    const { InferenceSession } = await onnxRuntime();
    return this.onDevice(
      InferenceSession.create(onnxBytes(graph, new Map(bound.map(([name, { shape }]) => [name, shape]))), {
        executionProviders: [this.device],
        externalData: bound.map(([path, { values }]) => ({
          path,
          data: new Uint8Array(values.buffer, values.byteOffset, values.byteLength),
        })),
        intraOpNumThreads: this.threads,
        // A memory pattern is kept for each new shape, and our shapes change with every block of text.
        enableMemPattern: false,
        // Errors come back as exceptions, so the log would only repeat them.
        logSeverityLevel: 4,
        // Each session has its own threads; those of an idle one must not spin on the cores of the next.
        extra: { session: { force_spinning_stop: "1" } },
      }),
    );
  }

  private async onDevice<Result>(work: Promise<Result>): Promise<Result> {
    try {
      return await work;
    } catch (error) {
      if (this.device === "cpu") throw error;
      const half = this.precision === "float16" ? " It must also support --precision float16." : "";
      throw new InputError(
        `The device "${this.device}" cannot be used here (${messageOf(error).trim()}). ${DEVICE_HELP[this.device]}` +
          `${half} Or pass --device cpu.`,
      );
    }
  }
}

/** Loaded on first use, so that commands which only read files start quickly. */
function onnxRuntime(): Promise<typeof import("onnxruntime-node")> {
  loading ??= import("onnxruntime-node").finally(keepFreedPages);
  return loading;
}
