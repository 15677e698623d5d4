// The only import of ONNX Runtime. Sessions are opened once and kept, because opening and releasing many leaks memory.
// So weights are inputs, and are not packed in advance. That would gain 5 to 8%, but cost 40 ms for each layer loaded.

import { MessageChannel } from "node:worker_threads";
import type { InferenceSession } from "onnxruntime-node";
import protobuf from "protobufjs";
import type { Attribute, ElementType, Graph } from "../../graph/graph.js";
import { InputError, messageOf } from "../../support/errors.js";
import type { HostArray } from "../backend.js";

/** A `Uint16Array` holds the bits of half-precision values. */
export interface Operand {
  values: HostArray["values"] | Uint16Array;
  shape: readonly number[];
}

interface SessionOptions {
  device: string;
  threads: number;
  /** An arena makes runs faster, and keeps for good as much memory as the largest took. */
  hasArena: boolean;
}

let loading: Promise<typeof import("onnxruntime-node")> | undefined;

/** Loaded on first use, so that commands which only read files start quickly. */
function onnxRuntime(): Promise<typeof import("onnxruntime-node")> {
  loading ??= import("onnxruntime-node").then((library) => {
    // Errors come back as exceptions, so the log would only repeat them.
    library.env.logLevel = "fatal";
    keepFreedPages();
    return library;
  });
  return loading;
}

export async function onnxVersion(): Promise<string> {
  return (await onnxRuntime()).env.versions.common;
}

export class Session {
  private constructor(
    private readonly session: InferenceSession,
    private readonly device: string,
  ) {}

  static async open(graph: Graph, { device, threads, hasArena }: SessionOptions): Promise<Session> {
    const opening = (await onnxRuntime()).InferenceSession.create(modelBytes(graph), {
      executionProviders: [device],
      intraOpNumThreads: threads,
      enableCpuMemArena: hasArena,
      // A memory pattern is kept for each new shape, and our shapes change with every block of text.
      enableMemPattern: false,
      logSeverityLevel: 4,
      // Each session has its own threads; those of an idle one must not spin on the cores of the next.
      extra: { session: { force_spinning_stop: "1" } },
    });
    return new Session(await onDevice(device, opening), device);
  }

  /** Gives the outputs that are not in `into`, as new arrays. */
  async run(inputs: Record<string, Operand>, into: Record<string, Operand>): Promise<Record<string, Operand>> {
    const { session } = this;
    const { Tensor } = await onnxRuntime();
    const tensorOf = ({ values, shape }: Operand): InstanceType<typeof Tensor> =>
      values instanceof Uint8Array ? new Tensor("bool", values, shape) : new Tensor(values, shape);
    const feeds = session.inputNames.map((name) => [name, tensorOf(inputs[name])]);
    const places = session.outputNames.map((name) => [name, into[name] ? tensorOf(into[name]) : null]);
    const results = await onDevice(this.device, session.run(Object.fromEntries(feeds), Object.fromEntries(places)));
    const outputs: Record<string, Operand> = {};
    for (const [name, { data, dims }] of Object.entries(results)) {
      const values = data as Float32Array;
      if (!into[name]) outputs[name] = { values, shape: dims };
      // The binding also returns a copy of what it wrote in place.
      else if (values.buffer !== into[name].values.buffer) release(values.buffer);
    }
    return outputs;
  }
}

async function onDevice<Result>(device: string, work: Promise<Result>): Promise<Result> {
  try {
    return await work;
  } catch (error) {
    if (device === "cpu") throw error;
    throw new InputError(
      `The device "${device}" cannot be used here (${messageOf(error).trim()}). It needs a GPU with a Vulkan, ` +
        "Metal or Direct3D 12 driver. Or pass --device cpu.",
    );
  }
}

// Writes a graph as an ONNX model. The schema below holds only the fields that we fill.

/** WebGPU lags behind the newest operator set, so only graphs that need BitCast ask for its set. */
const OPSET = 23;
const BIT_CAST_OPSET = 26;
const IR_VERSION = 10;
const TYPE_CODES: Partial<Record<ElementType, number>> = { float32: 1, uint16: 4, int32: 6, int64: 7, bool: 9 };

const Model = protobuf
  .parse(`
    syntax = "proto2";
    message Model { optional int64 irVersion = 1; optional Graph graph = 7; repeated Opset opsets = 8; }
    message Opset { optional string domain = 1; optional int64 version = 2; }
    message Graph {
      repeated Node nodes = 1; optional string name = 2; repeated Constant constants = 5;
      repeated Port inputs = 11; repeated Port outputs = 12;
    }
    message Node {
      repeated string inputs = 1; repeated string outputs = 2; optional string name = 3;
      optional string operator = 4; repeated Attribute attributes = 5;
    }
    message Attribute {
      optional string name = 1; optional float real = 2; optional int64 integer = 3; optional bytes text = 4;
      repeated int64 integers = 8; optional int32 kind = 20;
    }
    message Constant {
      repeated int64 shape = 1; optional int32 code = 2; optional string name = 8; optional bytes data = 9;
    }
    message Port { optional string name = 1; optional Type type = 2; }
    message Type { optional TensorType tensor = 1; }
    message TensorType { optional int32 code = 1; }
  `)
  .root.lookupType("Model");

function encodeAttribute([name, value]: [string, Attribute]): object {
  if (typeof value === "number") return { name, kind: 2, integer: value };
  if (typeof value === "string") return { name, kind: 3, text: Buffer.from(value) };
  if (Array.isArray(value)) return { name, kind: 7, integers: value };
  return { name, kind: 1, real: value.float };
}

function encodePort(name: string, type: ElementType): object {
  return { name, type: { tensor: { code: TYPE_CODES[type] } } };
}

function modelBytes(graph: Graph): Uint8Array {
  const constants = [...graph.constants].map(([name, { shape, values }]) => ({
    name,
    shape,
    code: TYPE_CODES[values instanceof Float32Array ? "float32" : "int64"],
    data: new Uint8Array(values.buffer, values.byteOffset, values.byteLength),
  }));
  const castsBits = graph.nodes.some(({ operator }) => operator === "BitCast");
  return Model.encode({
    irVersion: IR_VERSION,
    opsets: [{ domain: "", version: castsBits ? BIT_CAST_OPSET : OPSET }],
    graph: {
      name: "cptscope",
      nodes: graph.nodes.map((node) => ({
        ...node,
        name: node.outputs[0],
        attributes: Object.entries(node.attributes).map(encodeAttribute),
      })),
      constants,
      inputs: [...graph.inputs].map((input) => encodePort(...input)),
      outputs: graph.outputs.map((name) => encodePort(name, "float32")),
    },
  }).finish();
}

// Main memory for ONNX Runtime's inputs and outputs. A pass makes gigabytes of them, so none waits for the garbage
// collector, and the large ones are used again: faulting in new pages costs several times as much as a copy.

const { port1: closedPort } = new MessageChannel();
closedPort.close();

/** Frees memory now, and leaves its arrays empty. What is transferred to a closed port has no owner left. */
export function release(memory: ArrayBufferLike): void {
  closedPort.postMessage(null, [memory as ArrayBuffer]);
}

/**
 * Lets each run's outputs take the pages that the last run's left: glibc keeps up to twice the largest block yet
 * freed, for blocks below 32 MB.
 */
function keepFreedPages(): void {
  release(new ArrayBuffer(31 * 2 ** 20));
}

/** Sizes that take turns, as those of a mixer and an FFN do, need a little more than is ever lent at once. */
const SLACK_BYTES = 2 ** 25;
/** What is taken loosely may lie in spare memory of up to so many times its size. */
const LOOSE_FIT = 1.5;

/** Spare memory by size. What is lent and what is spare add up to little more than was once lent at one time. */
export class Pool {
  /** The longest unused comes first. */
  private readonly spare: ArrayBuffer[] = [];
  private lent = 0;
  private held = 0;
  private mostLent = 0;

  /**
   * `isNew` memory is all zeros. Activations are taken loosely: their sizes change with every text, and making them
   * anew each time leaves holes that the system's allocator never gives back.
   */
  take(bytes: number, fit: "exactly" | "loosely" = "exactly"): { memory: ArrayBuffer; isNew: boolean } {
    const most = fit === "loosely" ? LOOSE_FIT * bytes : bytes;
    let index = this.spare.findLastIndex(({ byteLength }) => byteLength === bytes);
    if (index < 0) index = this.spare.findLastIndex(({ byteLength }) => byteLength > bytes && byteLength <= most);
    this.lent += this.spare[index]?.byteLength ?? bytes;
    this.mostLent = Math.max(this.mostLent, this.lent);
    if (index >= 0) return { memory: this.spare.splice(index, 1)[0], isNew: false };
    this.held += bytes;
    this.shrinkTo(this.mostLent + SLACK_BYTES);
    return { memory: new ArrayBuffer(bytes), isNew: true };
  }

  give(memory: ArrayBuffer): void {
    this.lent -= memory.byteLength;
    this.spare.push(memory);
  }

  shrinkTo(bytes: number): void {
    while (this.held > bytes && this.spare.length > 0) {
      const [memory] = this.spare.splice(0, 1);
      this.held -= memory.byteLength;
      release(memory);
    }
  }
}
