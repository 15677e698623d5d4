// Weights are loaded a step at a time: those of a stage, or of an expert.
import { awaitedLater, type Backend, type Buffers, type Span } from "../backend/backend.js";
import type { Tensor } from "../checkpoint/tensor.js";
import { tensorOf, type Weights } from "../model/model.js";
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
