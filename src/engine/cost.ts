// What a forward sweep costs, in operations and in memory. Sizes of chunks and blocks, progress bars and estimates all
// come from here.
import type { Budget, Plan } from "../backend/backend.js";
import type { Architecture } from "../model/architecture.js";
import type { Weights } from "../model/model.js";
import { sum } from "../support/lists.js";
import type { PromptTree } from "./prompt-tree.js";
import { copiesNeeded, type Stage, stagesOf, type Visit, visitsOf } from "./stages.js";

const MAX_ARRAY_LENGTH = 2 ** 30;

/** Node, the backend's library, a tokenizer, and outputs that wait for the garbage collector. */
export const PROCESS_BYTES = 450 * 2 ** 20;

/** The share of free memory that chunks may take. Measures keep their own tables in the rest. */
export const CHUNK_SHARE = 0.6;

/** Blocks shrink to leave most of the memory to the chunks, but not to where products slow down. */
const [BLOCK_SHARE, LEAST_BLOCK_ROWS] = [0.4, 1024];

/** Each block reads the experts anew, and each of them gets only a small share of its rows. */
const EXPERTS_BLOCK_ROWS = 4096;

/** A step of writing passes over all the weights, as a chunk does, but finds them loaded. */
export const STEP_CHUNKS = 0.5;

export interface Cost {
  flops: number;
  /** What progress does not count, but an estimate of the time must: attention's scores, written tokens, further points. */
  otherFlops?: number;
  chunks: number;
  /** The memory that the sweep will take, and the least that it could. */
  bytes: number;
  leastBytes: number;
  /** What will wait in a scratch file. */
  scratchBytes?: number;
}

/** What a measure asks of a sweep, beyond running the layers. */
export interface SweepNeeds {
  /** Rows that pass through the head. */
  scoredRows?: number;
  /** Memory of its own: for each row of a chunk, and in all. */
  bytesPerRow?: number;
  extraBytes?: number;
  /** Positions that it will add to a sequence. */
  extraPositions?: number;
  /** In place of `CHUNK_SHARE`. */
  chunkShare?: number;
  /** What `backend.withPlan` is told, if not that all the models' weights are wanted. */
  plan?: Plan;
  /** It must keep much from each chunk until the last, so one large chunk is the smaller cost. */
  prefersOneChunk?: boolean;
}

/** For one row. */
export function headFlops({ vocabularySize, hiddenSize }: Architecture): number {
  return 2 * vocabularySize * hiddenSize;
}

/** What is left for work, once the caller holds `heldBytes` for good. */
export function workBytes({ memory, workShare }: Budget, heldBytes = 0): number {
  return (memory - heldBytes) * workShare;
}

/** The most that the stages of any one layer add up to. One runs while the next is read, and each has an arena. */
export function mostInALayer(architecture: Architecture, sizeOf: (stage: Stage) => number): number {
  const totals = architecture.layers.map(() => 0);
  for (const stage of stagesOf(architecture)) if (stage.layer !== null) totals[stage.layer] += sizeOf(stage);
  return Math.max(...totals);
}

export function stateWidth({ state }: Stage): number {
  return sum(Object.values(state));
}

/** For one row. */
export function sharedWidth(architecture: Architecture): number {
  const shared = stagesOf(architecture).flatMap(({ sharedInputs }) => Object.values(sharedInputs));
  return sum([...new Map(shared.map(({ name, width }) => [name, width])).values()]);
}

export function blockRowsFor(architecture: Architecture, budget: Budget): number {
  const fitting = (BLOCK_SHARE * workBytes(budget)) / (4 * mostInALayer(architecture, ({ cost }) => cost.workWidth));
  const most = Math.max(budget.blockRows, architecture.experts ? EXPERTS_BLOCK_ROWS : 0);
  return Math.min(most, Math.max(LEAST_BLOCK_ROWS, 2 ** Math.floor(Math.log2(fitting))));
}

/** One layer's weights, and what the graphs hold while they run one block. */
function fixedBytes(architecture: Architecture, prompts: PromptTree, budget: Budget): number {
  const rows = Math.min(blockRowsFor(architecture, budget), prompts.rowCount);
  const values = mostInALayer(
    architecture,
    (stage) =>
      stage.heldParameters +
      rows * stage.cost.workWidth +
      prompts.longest * (3 * stateWidth(stage) + (stage.mixes ? 256 * architecture.heads : 0)),
  );
  return PROCESS_BYTES + 4 * values;
}

/** The residual stream and the shared activations, and for each kind of window a mask and the rotation. */
export function rowBytes(architecture: Architecture, prompts: PromptTree, visits: Visit[]): number {
  const { layers, hiddenSize, headSize } = architecture;
  const windows = new Set(layers.map((layer) => layer.window)).size;
  return (
    4 * (hiddenSize * copiesNeeded(visits) + sharedWidth(architecture)) +
    windows * (prompts.longest + 256 + 4 * headSize)
  );
}

/** What is left beside one layer and the measure's own tables. */
export function freeBytes(architecture: Architecture, prompts: PromptTree, budget: Budget, needs: SweepNeeds): number {
  return Math.max(0, workBytes(budget) - fixedBytes(architecture, prompts, budget) - (needs.extraBytes ?? 0));
}

export function chunkRowsFor(
  architecture: Architecture,
  prompts: PromptTree,
  visits: Visit[],
  budget: Budget,
  needs: SweepNeeds,
): number {
  const room = (needs.chunkShare ?? CHUNK_SHARE) * freeBytes(architecture, prompts, budget, needs);
  const bytesPerRow = rowBytes(architecture, prompts, visits) + (needs.bytesPerRow ?? 0);
  const fitting = Math.floor(
    Math.min(room / bytesPerRow, MAX_ARRAY_LENGTH / Math.max(architecture.hiddenSize, sharedWidth(architecture))),
  );
  if (needs.prefersOneChunk && prompts.rowCount <= fitting) return prompts.rowCount;
  return Math.max(1, Math.min(budget.chunkRows, fitting));
}

export function sweepCost(
  models: readonly Weights[],
  prompts: PromptTree,
  budget: Budget,
  needs: SweepNeeds = {},
): Cost {
  const { scoredRows = 0, bytesPerRow = 0, extraBytes = 0 } = needs;
  const { architecture } = models[0];
  const visits = visitsOf(models);
  const chunkRows = Math.min(prompts.rowCount, chunkRowsFor(architecture, prompts, visits, budget, needs));
  const bytesFor = (rows: number): number =>
    fixedBytes(architecture, prompts, budget) +
    extraBytes +
    rows * (rowBytes(architecture, prompts, visits) + bytesPerRow);
  const flopsOf = ({ stage }: Visit): number =>
    stage?.layer === null ? scoredRows * headFlops(architecture) : prompts.rowCount * (stage?.cost.flops ?? 0);
  const pairsOf = ({ stage }: Visit): number =>
    stage?.attends
      ? Math.min(prompts.pairCount, prompts.rowCount * (architecture.layers[stage.layer ?? 0].window ?? Infinity))
      : 0;
  return {
    flops: sum(visits.map(flopsOf)),
    otherFlops: 4 * architecture.heads * architecture.headSize * sum(visits.map(pairsOf)),
    chunks: Math.ceil(prompts.rowCount / chunkRows),
    bytes: bytesFor(Math.max(chunkRows, prompts.longest)),
    leastBytes: bytesFor(prompts.longest),
  };
}
