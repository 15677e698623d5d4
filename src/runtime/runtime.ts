// The one door to ONNX Runtime. Sessions are opened once and kept, because opening and releasing many leaks memory.
import { availableParallelism, totalmem } from "node:os";
import type { InferenceSession } from "onnxruntime-node";
import { InputError, messageOf } from "../support/errors.js";
import { DEVICE_HELP, DEVICES, type Device } from "./devices.js";
import { Graph } from "./graph.js";
import { onnxBytes } from "./onnx-bytes.js";

export interface RuntimeOptions {
  /** Default: `cpu`. A device that is not there is an error. */
  device?: Device;
  /** Default: every core that this process may use. */
  threads?: number;
  /** Bytes that the work should stay within. Default: half of the machine's memory. */
  memory?: number;
}

/** A `Uint8Array` holds booleans. */
export interface Feed {
  values: Float32Array | Int32Array | BigInt64Array | Uint8Array;
  shape: readonly number[];
}

export type Feeds = Record<string, Feed>;

/** A graph that is built on first use. Programs with the same key must build the same graph. */
export interface Program {
  key: string;
  build(graph: Graph): void;
}

const sessions = new Map<string, Promise<InferenceSession>>();

export class Runtime {
  readonly device: Device;
  readonly threads: number;
  readonly memory: number;

  constructor(options: RuntimeOptions = {}) {
    this.device = options.device ?? "cpu";
    this.threads = options.threads ?? availableParallelism();
    this.memory = options.memory ?? Math.min(totalmem(), process.constrainedMemory() || Infinity) / 2;
    if (!DEVICES.includes(this.device)) {
      throw new InputError(`There is no device "${this.device}". Choose one of ${DEVICES.join(", ")}.`);
    }
    if (!Number.isInteger(this.threads) || this.threads < 1 || this.threads > 1024) {
      throw new InputError(`--threads must be a whole number from 1 to 1024, not ${this.threads}.`);
    }
    if (!(this.memory > 0)) throw new InputError(`--memory must be a size such as 4GB, not ${this.memory}.`);
  }

  /** Feeds that the graph does not take are left out. The outputs are new arrays, which the caller owns. */
  async run(program: Program, feeds: Feeds): Promise<Record<string, Float32Array>> {
    const { Tensor } = await onnxRuntime();
    const session = await this.sessionOf(program);
    const inputs = session.inputNames.map((name) => {
      const { values, shape } = feeds[name];
      return [name, values instanceof Uint8Array ? new Tensor("bool", values, shape) : new Tensor(values, shape)];
    });
    const outputs = await session.run(Object.fromEntries(inputs));
    return Object.fromEntries(session.outputNames.map((name) => [name, outputs[name].data as Float32Array]));
  }

  private sessionOf(program: Program): Promise<InferenceSession> {
    const key = `${this.device} ${this.threads} ${program.key}`;
    const session = sessions.get(key) ?? this.open(program);
    sessions.set(key, session);
    return session;
  }

  private async open(program: Program): Promise<InferenceSession> {
    const graph = new Graph();
    program.build(graph);
    const { InferenceSession } = await onnxRuntime();
    try {
      return await InferenceSession.create(onnxBytes(graph), {
        executionProviders: [this.device],
        intraOpNumThreads: this.threads,
        // A memory pattern is kept for each new shape, and our shapes change with every block of text.
        enableMemPattern: false,
        logSeverityLevel: 3,
        // Each session has its own threads; those of an idle one must not spin on the cores of the next.
        extra: { session: { force_spinning_stop: "1" } },
      });
    } catch (error) {
      if (this.device === "cpu") throw error;
      throw new InputError(
        `The device "${this.device}" cannot be used here (${messageOf(error).trim()}). ${DEVICE_HELP[this.device]} ` +
          "Or pass --device cpu.",
      );
    }
  }
}

/** Loaded on first use, so that commands which only read files start quickly. */
async function onnxRuntime(): Promise<typeof import("onnxruntime-node")> {
  return import("onnxruntime-node");
}
