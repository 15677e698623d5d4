// Chooses the backend for some settings, and sees that it is closed.
import { InputError } from "../support/errors.js";
import type { Reporter } from "../support/reporter.js";
import type { Backend } from "./backend.js";
import { OnnxBackend } from "./onnx/backend.js";
import { type BackendSettings, DEVICES_OF, ENGINES, type Engine } from "./settings.js";
import { TorchBackend } from "./torch/backend.js";

export async function withBackend<Result>(
  settings: BackendSettings,
  reporter: Reporter,
  work: (backend: Backend) => Promise<Result>,
): Promise<Result> {
  const backend = await openBackend(settings, reporter);
  return work(backend).finally(() => backend.close());
}

export async function openBackend(settings: BackendSettings, reporter: Reporter): Promise<Backend> {
  if (enginesFor(settings).includes("onnx")) return OnnxBackend.start(settings);
  const backend = await TorchBackend.start(settings, reporter);
  if (!settings.engine) reporter.notice(`The torch engine runs on ${backend.device} (${backend.facts.name}).`);
  return backend;
}

/** The engines that can do what the settings ask: at least one. Starts nothing. */
export function enginesFor({ engine, device = "cpu", precision }: BackendSettings): Engine[] {
  const lackOf = (own: Engine): string | null => {
    const devices: readonly string[] = DEVICES_OF[own];
    if (!devices.includes(own === "torch" ? device.split(":")[0] : device)) return `--device ${device}`;
    return own === "onnx" && precision === "bfloat16" ? "--precision bfloat16" : null;
  };
  const wanted = engine ? [engine] : ENGINES;
  const able = wanted.filter((own) => lackOf(own) === null);
  if (able.length > 0) return able;
  const lacks = wanted.map((own) => `the ${own} engine has no ${lackOf(own)}`).join(", and ");
  throw new InputError(`These settings cannot run: ${lacks}. Leave out ${engine ? "--engine" : "--precision"}.`);
}
