// Variants form a tree: models that hold the same tensors up to some stage share all the work up to there.
// The stages are the embeddings, each layer, and the output (final norm and head).
import type { Tensor } from "../checkpoint/tensor.js";
import { groupBy, range, sum } from "../support/lists.js";
import { embeddingSlots, finalNormSlots, layerSlots } from "./layout.js";
import { headOf, type Model, tensorOf } from "./model.js";

export interface Branch {
  /** Indices of the models that this stage's work serves. */
  models: number[];
  /** The next stage. The largest comes last, so that it can take over this one's activations. */
  children: Branch[];
}

/** The branches of the first stage. All models must have one architecture. */
export function variantTree(models: readonly Model[]): Branch[] {
  const { architecture } = models[0];
  const stages = [
    embeddingSlots(architecture),
    ...range(architecture.layers.length).map((layer) => layerSlots(architecture, layer)),
    finalNormSlots(architecture),
  ];
  const numbers = new Map<Tensor, number>();
  const numberOf = (tensor: Tensor): number => numbers.get(tensor) ?? numbers.set(tensor, numbers.size).size - 1;
  const grow = (stage: number, members: number[]): Branch[] => {
    if (stage === stages.length) return [];
    const groups = groupBy(members, (index) => {
      const tensors = stages[stage].map((slot) => tensorOf(models[index], slot.name));
      return String([...tensors, ...(stage === stages.length - 1 ? [headOf(models[index])] : [])].map(numberOf));
    });
    return [...groups.values()]
      .sort((a, b) => a.length - b.length)
      .map((group) => ({ models: group, children: grow(stage + 1, group) }));
  };
  return grow(0, range(models.length));
}

/** How many times a layer runs, and how many times the output stage does. */
export function countRuns(roots: Branch[]): { layers: number; outputs: number } {
  const counts: number[] = [];
  for (let level = roots; level.length > 0; level = level.flatMap((branch) => branch.children)) {
    counts.push(level.length);
  }
  return { layers: sum(counts.slice(1, -1)), outputs: counts[counts.length - 1] };
}

/** How many copies of the activations exist at once, below a stage that has one. At most log2(models) + 1. */
export function copiesNeeded(branches: Branch[]): number {
  const needs = branches.map((branch, index) => copiesNeeded(branch.children) + (index < branches.length - 1 ? 1 : 0));
  return Math.max(1, ...needs);
}
