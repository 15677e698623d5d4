// What is installed, and how right and how fast each way of running is on this machine.

import { availableParallelism, cpus, totalmem } from "node:os";
import type { z } from "zod";
import type { Backend } from "../backend/backend.js";
import { onnxVersion } from "../backend/onnx/sessions.js";
import { enginesFor, withBackend } from "../backend/open.js";
import { DEVICES_OF, type Device, type Engine, type Precision } from "../backend/settings.js";
import { speedAt } from "../backend/speed.js";
import { TorchBackend } from "../backend/torch/backend.js";
import { memoryTensor } from "../checkpoint/tensor.js";
import { errorAgainstCpu, TOLERANCES } from "../engine/agreement.js";
import { architectureOf } from "../model/architecture.js";
import { slotsOf } from "../model/layout.js";
import type { Weights } from "../model/model.js";
import { COUNT, quantity, SIGNIFICANT } from "../report/numbers.js";
import type { Columns } from "../report/sections.js";
import { type Content, terminalTable } from "../report/text.js";
import { InputError } from "../support/errors.js";
import { VERSION } from "../support/files.js";
import { product } from "../support/lists.js";
import { pythonCommand } from "../support/python-process.js";
import { Random } from "../support/random.js";
import { silentReporter } from "../support/reporter.js";
import { formatBytes } from "../support/settings.js";
import { BAD_INPUT, DOCTOR, type Main } from "./declarations.js";
import { type CallOptions, libraryFunction, mainOf, type Run } from "./run.js";

export type DoctorSettings = z.input<typeof DOCTOR.schema>;

interface Way {
  engine: Engine;
  device: Device;
  precision: Precision;
}

/** One way of running. The figures are null where it could not start. */
interface DeviceTrial extends Way {
  status: "ok" | "unavailable" | "differs";
  /** Why it is not `ok`, and the way out. */
  problem: string | null;
  /** The device's own name, and its free memory in bytes, where the engine tells them. */
  name: string | null;
  freeMemory: number | null;
  /** Against onnx on the CPU in float32, as a share of the values' size: what two layers add, and their gradient. */
  error: number | null;
  gradientError: number | null;
  tolerance: number;
  /** Of a bare matrix product. */
  flopsPerSecond: number | null;
}

export interface DoctorResult {
  /** Whether nothing differs, and whatever was asked for by name can run. */
  ok: boolean;
  machine: { system: string; processor: string; cores: number; memory: number };
  /** Versions. The last two are null where PyTorch did not start, or was not tried. */
  installed: { cptscope: string; node: string; onnxRuntime: string; python: string | null; torch: string | null };
  pythonCommand: string;
  trials: DeviceTrial[];
  notices: string[];
}

/** Grouped keys, and a window shorter than the trial's text. */
const TRIAL_CONFIG = {
  model_type: "qwen2",
  vocab_size: 512,
  hidden_size: 256,
  intermediate_size: 512,
  num_hidden_layers: 2,
  num_attention_heads: 4,
  num_key_value_heads: 2,
  use_sliding_window: true,
  sliding_window: 16,
  max_window_layers: 1,
};

function trialModel(): Weights {
  const name = "the built-in model";
  const { tied: _tied, ...architecture } = architectureOf(TRIAL_CONFIG, name);
  const random = new Random(0);
  const tensors = slotsOf(architecture).map(({ name: own, shape, matrix }) => {
    const centre = shape.length === 1 && !matrix ? 1 : 0;
    const values = Float32Array.from({ length: product(shape) }, () => centre + 0.05 * random.normal());
    return [own, memoryTensor(values, shape)] as const;
  });
  return { name, config: TRIAL_CONFIG, architecture, tensors: new Map(tensors) };
}

/** With no settings, tries the CPU and every GPU that this system could have. */
export const doctor: (given?: DoctorSettings, options?: CallOptions) => Promise<DoctorResult> = (given = {}, options) =>
  libraryFunction(DOCTOR, tryEveryWay)(given, options);

async function tryEveryWay(run: Run<z.output<typeof DOCTOR.schema>>): Promise<DoctorResult> {
  const { settings, caveats: reporter } = run;
  const engines = enginesFor(settings);
  const installed: DoctorResult["installed"] = {
    cptscope: VERSION,
    node: process.versions.node,
    onnxRuntime: await onnxVersion(),
    python: null,
    torch: null,
  };
  const waysOf = (own: Engine, devices: Device[]): Way[] => {
    const usual: Precision[] = own === "torch" ? ["float32", "bfloat16"] : ["float32"];
    return devices.flatMap((on) =>
      (settings.precision ? [settings.precision] : usual).map((kind) => ({ engine: own, device: on, precision: kind })),
    );
  };
  const ways = engines.flatMap((own) =>
    waysOf(own, settings.device ? [settings.device] : own === "onnx" ? [...DEVICES_OF.onnx] : ["cpu"]),
  );
  const model = trialModel();
  const trials: DeviceTrial[] = [];
  const progress = reporter.progress("Trying devices", ways.length);
  // PyTorch's GPUs join the list once it has started.
  for (const way of ways) {
    const isHopeless = trials.some(
      (earlier) => earlier.engine === way.engine && earlier.device === way.device && earlier.status === "unavailable",
    );
    if (isHopeless) continue;
    const onStarted = (backend: Backend): void => {
      if (!(backend instanceof TorchBackend) || installed.torch) return;
      Object.assign(installed, { python: backend.facts.python, torch: backend.facts.torch });
      if (!settings.device) ways.push(...waysOf("torch", backend.facts.devices.slice(1)));
    };
    trials.push(await tryWay(way, settings.threads, model, onStarted));
    progress.advance(1, `${way.engine} on ${way.device}`);
  }
  progress.finish();
  return {
    ok: trials.some(({ status }) => status === "ok") && trials.every(({ status }) => status !== "differs"),
    machine: {
      system: `${process.platform} ${process.arch}`,
      processor: cpus()[0]?.model ?? "unknown",
      cores: availableParallelism(),
      memory: totalmem(),
    },
    installed,
    pythonCommand: pythonCommand(),
    trials,
    notices: reporter.notices,
  };
}

async function tryWay(
  way: Way,
  threads: number | undefined,
  model: Weights,
  onStarted: (backend: Backend) => void,
): Promise<DeviceTrial> {
  const tolerance = TOLERANCES[way.precision];
  const unmeasured = { error: null, gradientError: null, tolerance, flopsPerSecond: null };
  try {
    return await withBackend({ ...way, threads }, silentReporter, async (backend): Promise<DeviceTrial> => {
      onStarted(backend);
      const facts = backend instanceof TorchBackend ? backend.facts : null;
      const width = facts?.freeBytes ? 4096 : 1024;
      const figures = {
        ...way,
        tolerance,
        name: facts?.name ?? null,
        freeMemory: facts?.freeBytes || null,
        error: await errorAgainstCpu(model, backend, "forward"),
        // Nothing trains in float16.
        gradientError: way.precision === "float16" ? null : await errorAgainstCpu(model, backend, "backward"),
        flopsPerSecond: await speedAt(backend, width, width),
      };
      if (Math.max(figures.error, figures.gradientError ?? 0) <= tolerance)
        return { ...figures, status: "ok", problem: null };
      const problem = "Its results are not the CPU's. Do not use it, and try another driver.";
      return { ...figures, status: "differs", problem };
    });
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    return { ...way, name: null, freeMemory: null, ...unmeasured, status: "unavailable", problem: error.message };
  }
}

function contentOf({ machine, installed, pythonCommand: python, trials }: DoctorResult): Content {
  const columns: Columns<DeviceTrial> = {
    Engine: ({ engine }) => engine,
    Device: ({ device, name, freeMemory }) =>
      freeMemory ? `${device} (${name}, ${formatBytes(freeMemory)} free)` : device,
    Precision: ({ precision }) => precision,
    Status: ({ status }) => status,
    Error: ({ error }) => quantity(error, SIGNIFICANT),
    "Gradient's": ({ gradientError }) => quantity(gradientError, SIGNIFICANT),
    "GFLOP/s": ({ flopsPerSecond }) => quantity(flopsPerSecond && flopsPerSecond / 1e9, COUNT),
  };
  return [
    `${machine.processor}, ${machine.cores} cores, ${formatBytes(machine.memory)}, ${machine.system}`,
    `cptscope ${installed.cptscope}, Node ${installed.node}, ONNX Runtime ${installed.onnxRuntime}` +
      (installed.torch ? `, PyTorch ${installed.torch} on Python ${installed.python} (${python})` : ""),
    ...terminalTable(trials, columns),
    "Errors are against onnx on the CPU in float32, relative to the values' size. The speed is of a bare product.",
    ...trials.map(({ engine, device, problem }) => problem && `${engine} on ${device}: ${problem}`),
  ];
}

export const main: Main = mainOf(doctor, contentOf, ({ ok }) => (ok ? 0 : BAD_INPUT));
