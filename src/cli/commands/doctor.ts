import { type DoctorResult, type DoctorSettings, doctor } from "../../commands/doctor.js";
import { formatBytes } from "../../support/settings.js";
import { BAD_INPUT, type Flags, printResult, reporter, table } from "../command.js";

export async function runDoctor({ json, ...flags }: Flags<DoctorSettings>): Promise<void> {
  const result = await doctor(flags, { reporter });
  printResult(json, result, describeDoctor);
  if (!result.ok) process.exitCode = BAD_INPUT;
}

function describeDoctor({ machine, installed, pythonCommand, trials }: DoctorResult): string {
  const rows = trials.map((trial) => [
    trial.engine,
    trial.freeMemory ? `${trial.device} (${trial.name}, ${formatBytes(trial.freeMemory)} free)` : trial.device,
    trial.precision,
    trial.status,
    ...[trial.error, trial.gradientError].map((error) => error?.toExponential(1) ?? ""),
    trial.flopsPerSecond ? Math.round(trial.flopsPerSecond / 1e9).toLocaleString("en") : "",
  ]);
  return [
    `${machine.processor}, ${machine.cores} cores, ${formatBytes(machine.memory)}, ${machine.system}`,
    `cptscope ${installed.cptscope}, Node ${installed.node}, ONNX Runtime ${installed.onnxRuntime}` +
      (installed.torch ? `, PyTorch ${installed.torch} on Python ${installed.python} (${pythonCommand})` : ""),
    "",
    table([["Engine", "Device", "Precision", "Status", "Error", "Gradient's", "GFLOP/s"], ...rows]),
    "",
    "Errors are against onnx on the CPU in float32, as a share of the values' size. The speed is of a bare product.",
    ...trials.flatMap(({ engine, device, problem }) => (problem ? `${engine} on ${device}: ${problem}` : [])),
  ].join("\n");
}
