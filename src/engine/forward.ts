// The forward sweep: all of a tree of prompts through all of a tree of variants, in chunks that fit the memory.

import { type Backend, spansOf } from "../backend/backend.js";
import { longTextLimit } from "../model/architecture.js";
import type { Weights } from "../model/model.js";
import type { Progress } from "../support/reporter.js";
import { Blocks, Rotations } from "./blocks.js";
import { blockRowsFor, chunkRowsFor, type SweepNeeds } from "./cost.js";
import { type Observer, runLayers } from "./layer-loop.js";
import type { PackedText, PromptTree } from "./packed-text.js";
import { visitsOf } from "./variant-tree.js";

export interface RunContext {
  backend: Backend;
  /** Advances by floating-point operations. */
  progress: Progress;
  /** The most rows in a chunk, and in a block. Default: what suits the backend and fits its memory. */
  chunkRows?: number;
  blockRows?: number;
  /** Where a measure may keep what does not fit in memory. Default: the temporary folder. */
  scratchFolder?: string;
}

export interface Chunk {
  text: PackedText;
  isLast: boolean;
  rotations: Rotations;
}

export interface ChunkObserver extends Observer {
  /** Called when every variant has passed the chunk. */
  finish?(): void | Promise<void>;
}

/** All models must have one architecture. */
export async function forward(
  models: readonly Weights[],
  prompts: PromptTree,
  context: RunContext,
  observe: (chunk: Chunk) => ChunkObserver,
  needs: SweepNeeds = {},
): Promise<void> {
  const { backend, progress } = context;
  const { architecture } = models[0];
  const visits = visitsOf(models);
  const chunkRows = context.chunkRows ?? chunkRowsFor(architecture, prompts, visits, backend.budget, needs);
  const blockRows = context.blockRows ?? blockRowsFor(architecture, backend.budget);
  let sequencesLeft = prompts.sequences.length;
  for (const { tree, indices } of prompts.splitAt(longTextLimit(architecture))) {
    const rotations = new Rotations(backend, tree.longest + (needs.extraPositions ?? 0));
    for (const text of tree.chunks(chunkRows)) {
      for (const sequence of text.sequences) sequence.index = indices[sequence.index];
      sequencesLeft -= text.sequences.length;
      const observer = observe({ text, isLast: sequencesLeft === 0, rotations });
      const blocks = new Blocks(text, spansOf(text.tokens.length, blockRows), !!observer.stateOf, rotations, backend);
      await runLayers({ models, visits, backend, progress }, blocks, observer);
      blocks.free();
      await observer.finish?.();
    }
    rotations.free();
  }
}
