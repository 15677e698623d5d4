// Does a device give what the CPU gives in float32? Not every device, driver and precision can be tried in advance, so
// any other backend first runs one of the user's own layers.
import type { Backend } from "../backend/backend.js";
import { OnnxBackend } from "../backend/onnx/backend.js";
import type { Precision } from "../backend/settings.js";
import { layerSlots } from "../model/layout.js";
import type { Weights } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { digestOf } from "../support/files.js";
import { allFinite, range } from "../support/lists.js";
import { Random } from "../support/random.js";
import { noProgress } from "../support/reporter.js";
import { backward } from "./backward.js";
import { forward, type RunContext } from "./forward.js";
import { type GradientPiece, GradientSums } from "./gradient-sinks.js";
import { PromptTree } from "./prompt-tree.js";
import { stagesOf } from "./stages.js";

/** Several times what rounding gives. A wrong kernel is off by far more, and so is float32 that is secretly TF32. */
export const TOLERANCES: Record<Precision, number> = { float32: 1e-4, float16: 0.02, bfloat16: 0.08 };

const TRIAL_TOKENS = 40;

const passed = new WeakMap<Backend, Set<string>>();

/** Long runs and short branches, so that both of the torch backend's ways of attending are used. */
function trialText({ architecture }: Weights): Int32Array[] {
  const random = new Random(0);
  const length = Math.max(2, Math.min(TRIAL_TOKENS, architecture.maxPositions));
  const tokens = (count: number): number[] => range(count).map(() => random.below(architecture.vocabularySize));
  const stem = tokens(length - 2);
  return [[...stem, ...tokens(2)], [...stem, ...tokens(2)], tokens(length)].map((ids) => Int32Array.from(ids));
}

/** What the layers add to the embeddings. */
async function updatesOf(model: Weights, context: RunContext): Promise<number[]> {
  const stages = stagesOf(model.architecture);
  const states: Float32Array[] = [];
  const prompts = new PromptTree(trialText(model));
  await forward([model], prompts, { ...context, chunkRows: prompts.rowCount }, () => ({
    async beforeStage(stage, input) {
      if (stage === stages[0] || stage.layer === null) states.push(await context.backend.read(input));
    },
  }));
  return Array.from(states[1], (value, index) => value - states[0][index]);
}

/** Of the first layer's first norm: everything above them bears on these. */
async function gradientsOf(model: Weights, context: RunContext): Promise<number[]> {
  const slots = layerSlots(model.architecture, 0);
  const { name } = slots.find(({ component }) => component === "norms") ?? slots[0];
  let values: number[] = [];
  const documents = trialText(model).map((ids) => ({ ids, weight: 1 }));
  const onGradients = async ([{ buffer }]: GradientPiece[]): Promise<void> => {
    values = Array.from(await context.backend.read(buffer));
  };
  await backward(model, documents, context, new GradientSums({ names: new Set([name]), onGradients }, context.backend));
  return values;
}

/** ‖theirs - the CPU's‖ / ‖the CPU's‖, or zero where the CPU's own values are not finite. */
export async function errorAgainstCpu(
  model: Weights,
  backend: Backend,
  sweep: "forward" | "backward",
): Promise<number> {
  const valuesOf = sweep === "forward" ? updatesOf : gradientsOf;
  const cpu = new OnnxBackend({ threads: 1 });
  const expected = await valuesOf(model, { backend: cpu, progress: noProgress }).finally(() => cpu.close());
  // The measure itself will name such a model.
  if (!allFinite(expected)) return 0;
  const found = await valuesOf(model, { backend, progress: noProgress });
  const normOf = (values: number[]): number => Math.sqrt(values.reduce((total, value) => total + value ** 2, 0));
  const error = normOf(found.map((value, index) => value - expected[index]));
  return error === 0 ? 0 : error / normOf(expected);
}

/** The first layer, and more where it takes more to reach softmax attention. */
function lowestLayers(model: Weights): Weights {
  const { layers } = model.architecture;
  const count = layers.findIndex(({ mixer }) => !mixer) + 1 || 1;
  return { ...model, architecture: { ...model.architecture, layers: layers.slice(0, count) } };
}

/** Once for each backend and architecture. */
export async function requireAgreement(model: Weights, backend: Backend, sweep: "forward" | "backward"): Promise<void> {
  const { architecture } = model;
  const key = digestOf([architecture, sweep]);
  if (backend.isReference || passed.get(backend)?.has(key)) return;
  const error = await errorAgainstCpu(lowestLayers(model), backend, sweep);
  const { engine, device, precision } = backend;
  if (!(error <= TOLERANCES[precision])) {
    throw new InputError(
      `On ${device} with ${engine} in ${precision}, the first layer of ${model.name} ${sweep === "forward" ? "gives values" : "gets gradients"} ` +
        `that differ from the CPU's by ${error.toPrecision(2)} of their size, where rounding explains ${TOLERANCES[precision]}. ` +
        `Run "cptscope doctor", and pass ${precision === "float32" ? "--device cpu" : "--precision float32"} meanwhile.`,
    );
  }
  passed.set(backend, (passed.get(backend) ?? new Set<string>()).add(key));
}
