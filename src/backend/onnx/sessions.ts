// The only import of ONNX Runtime. Sessions are opened once and kept, because opening and releasing many leaks memory.
// So weights are inputs, and are not packed in advance. That would gain 5 to 8%, but cost 40 ms for each layer loaded.
import type { InferenceSession } from "onnxruntime-node";
import type { Graph } from "../../graph/graph.js";
import { InputError, messageOf } from "../../support/errors.js";
import type { HostArray } from "../backend.js";
import { keepFreedPages, release } from "./memory.js";
import { modelBytes } from "./model-bytes.js";

/** A `Uint16Array` holds the bits of half-precision values. */
export interface Operand {
  values: HostArray["values"] | Uint16Array;
  shape: readonly number[];
}

export interface SessionOptions {
  device: string;
  threads: number;
  /** An arena makes runs faster, and keeps for good as much memory as the largest took. */
  hasArena: boolean;
  /** Fail where the device cannot take every node. */
  forbidsCpu?: boolean;
}

/** How to get each device. */
const DEVICE_HELP: Record<string, string> = {
  cuda:
    "Install PyTorch, with which it is much faster. Without Python, it needs Linux on x64, an NVIDIA driver, CUDA " +
    'and cuDNN, and ONNX Runtime\'s CUDA provider: see "Devices" in the manual.',
  webgpu: "It needs a GPU with a Vulkan, Metal or Direct3D 12 driver.",
  coreml: "It needs macOS on Apple silicon.",
  dml: "It needs Windows with a Direct3D 12 GPU.",
};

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

  static async open(graph: Graph, { device, threads, hasArena, forbidsCpu }: SessionOptions): Promise<Session> {
    // CUDA would otherwise round the inputs of float32 products to 10 bits.
    if (device === "cuda") process.env.NVIDIA_TF32_OVERRIDE ??= "0";
    const opening = (await onnxRuntime()).InferenceSession.create(modelBytes(graph), {
      executionProviders: [device],
      intraOpNumThreads: threads,
      enableCpuMemArena: hasArena,
      // A memory pattern is kept for each new shape, and our shapes change with every block of text.
      enableMemPattern: false,
      logSeverityLevel: 4,
      // Each session has its own threads; those of an idle one must not spin on the cores of the next.
      extra: { session: { force_spinning_stop: "1", disable_cpu_ep_fallback: forbidsCpu ? "1" : "0" } },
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
      `The device "${device}" cannot be used here (${messageOf(error).trim()}). ${DEVICE_HELP[device]} Or pass --device cpu.`,
    );
  }
}
