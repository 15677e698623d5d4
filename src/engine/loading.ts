// Weights are loaded a step at a time: those of a stage, or of an expert. Only generation holds them for longer.
import {
  awaitedLater,
  type Backend,
  type Buffers,
  copyInto,
  type DeviceBuffer,
  type Span,
} from "../backend/backend.js";
import type { Tensor } from "../checkpoint/tensor.js";
import { residentTensor } from "../checkpoint/tensor.js";
import { slotsOf } from "../model/layout.js";
import { tensorOf, type Weights } from "../model/model.js";
import { product } from "../support/lists.js";
import type { Stage } from "./stages.js";

/** A tensor, or some of its rows, that a program takes as its input `localName`. */
export interface Wanted {
  localName: string;
  tensor: Tensor;
  rows?: Span;
}

export function weightsOf(model: Weights, stage: Stage | null): Wanted[] {
  return (stage?.loaded ?? []).map(({ name, localName }) => ({ localName, tensor: tensorOf(model, name) }));
}

/** Gives each step's weights in turn, and reads the next one's while the caller runs this one. */
export async function* loadInTurn<Step>(
  steps: readonly Step[],
  wantedBy: (step: Step) => Wanted[],
  { backend, runs }: { backend: Backend; runs: number },
): AsyncGenerator<[Step, Buffers]> {
  const load = (step: Step): Promise<Buffers> => {
    const entries = wantedBy(step).map(async ({ localName, tensor, rows }) => [
      localName,
      await backend.load(tensor, { rows, runs }),
    ]);
    return awaitedLater(Promise.all(entries).then(Object.fromEntries));
  };
  let next: Promise<Buffers> | undefined;
  for (const [index, step] of steps.entries()) {
    const weights = await (next ?? load(step));
    next = index + 1 < steps.length ? load(steps[index + 1]) : undefined;
    yield [step, weights];
    backend.free(...Object.values(weights));
  }
}

/**
 * Runs `work` on the same model, with as many of its tensors kept on the device, in float32, as `bytes` allows. Experts
 * are not. Generation runs every layer once for each token, on few rows, so loading would be most of its time.
 */
export async function withWeightsHeld<Given extends Weights, Value>(
  model: Given,
  backend: Backend,
  bytes: number,
  work: (held: Given) => Promise<Value>,
): Promise<Value> {
  const tensors = new Map(model.tensors);
  const buffers: DeviceBuffer[] = [];
  const ofExperts = new Set(slotsOf(model.architecture).flatMap((slot) => (slot.ofExperts ? slot.name : [])));
  let left = bytes;
  try {
    for (const [name, tensor] of model.tensors) {
      const { shape } = tensor;
      if (ofExperts.has(name) || backend.retains(tensor) || 4 * product(shape) > left) continue;
      left -= 4 * product(shape);
      const buffer = backend.zeros(shape);
      buffers.push(buffer);
      await copyInto(backend, tensor, buffer);
      tensors.set(name, residentTensor(backend, buffer, shape));
    }
    return await work({ ...model, tensors });
  } finally {
    backend.free(...buffers);
  }
}
