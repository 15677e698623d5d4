// Variants form a tree: models that hold the same tensors up to some stage share all the work up to there.
import type { Tensor } from "../checkpoint/tensor.js";
import { embeddingSlots } from "../model/layout.js";
import { headOf, tensorOf, type Weights } from "../model/model.js";
import { groupBy, range } from "../support/lists.js";
import { type Stage, stagesOf } from "./stages.js";

/** One run of a stage over a chunk. */
export interface Visit {
  /** Null for the embeddings. */
  stage: Stage | null;
  /** Indices of the models that it serves. */
  members: number[];
  /** The copies of the activations that it reads and writes, which may be the same. */
  from: number;
  to: number;
}

/**
 * Depth first. The largest branch comes last and takes over its parent's activations, so there are at most
 * log2(models) + 1 copies of them. All models must have one architecture.
 */
export function visitsOf(models: readonly Weights[]): Visit[] {
  const { architecture } = models[0];
  const stages = [null, ...stagesOf(architecture)];
  const numbers = new Map<Tensor, number>();
  const numberOf = (tensor: Tensor): number => numbers.get(tensor) ?? numbers.set(tensor, numbers.size).size - 1;
  const visits: Visit[] = [];
  const descend = (depth: number, members: number[], from: number): void => {
    if (depth === stages.length) return;
    const stage = stages[depth];
    const groups = groupBy(members, (index) => {
      const tensors = (stage?.slots ?? embeddingSlots(architecture)).map((slot) => tensorOf(models[index], slot.name));
      // Whoever observes the final norm applies the head.
      return String([...tensors, ...(stage?.layer === null ? [headOf(models[index])] : [])].map(numberOf));
    });
    const branches = [...groups.values()].sort((a, b) => a.length - b.length);
    for (const branch of branches) {
      const to = stage && branch !== branches.at(-1) ? from + 1 : from;
      visits.push({ stage, members: branch, from, to });
      descend(depth + 1, branch, to);
    }
  };
  descend(0, range(models.length), 0);
  return visits;
}

export function copiesNeeded(visits: readonly Visit[]): number {
  return 1 + visits.reduce((most, { to }) => Math.max(most, to), 0);
}
