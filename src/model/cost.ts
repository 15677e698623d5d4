// What a forward pass costs, in operations and in memory. Chunk sizes, progress bars and estimates all come from here.
import type { Architecture } from "./architecture.js";
import { BLOCK_ROWS } from "./blocks.js";
import { attentionWidths, countParameters, layerSlots } from "./layout.js";
import type { Model } from "./model.js";
import type { PromptTree } from "./packed-text.js";
import { type Branch, copiesNeeded, countRuns, variantTree } from "./variant-tree.js";

/** Reading a layer costs as much as running about a hundred rows through it, so larger chunks would gain nothing. */
const MAX_CHUNK_ROWS = 32_768;
const MAX_ARRAY_LENGTH = 2 ** 30;

/** Node, ONNX Runtime, a tokenizer, and outputs that wait for the garbage collector. */
export const PROCESS_BYTES = 450 * 2 ** 20;

/** The share of free memory that chunks may take. Measures keep their own tables in the rest. */
const CHUNK_SHARE = 0.6;

export interface Cost {
  flops: number;
  chunks: number;
  /** The memory that the pass will take, and the least that it could. */
  bytes: number;
  leastBytes: number;
  /** What will wait in a scratch file. */
  scratchBytes?: number;
}

/** What a measure asks of a pass, beyond running the layers. */
export interface PassNeeds {
  /** Rows that pass through the head. */
  scoredRows?: number;
  /** Memory of its own: for each row of a chunk, and in all. */
  bytesPerRow?: number;
  extraBytes?: number;
  /** Positions that it will add to a sequence. */
  extraPositions?: number;
  /** It must keep much from each chunk until the last, so one large chunk is the smaller cost. */
  prefersOneChunk?: boolean;
}

/** For one row, without the products inside attention. */
export function layerFlops(architecture: Architecture): number {
  return 2 * countParameters(layerSlots(architecture, 0));
}

function headFlops({ vocabularySize, hiddenSize }: Architecture): number {
  return 2 * vocabularySize * hiddenSize;
}

/** One layer's weights, and what the graph holds while it runs one block. */
function fixedBytes(architecture: Architecture, prompts: PromptTree): number {
  const { hiddenSize, ffnSize, heads } = architecture;
  const [, keyWidth] = attentionWidths(architecture);
  const block = Math.min(BLOCK_ROWS, prompts.rowCount) * (5 * ffnSize + 12 * hiddenSize);
  const attention = prompts.longest * (6 * keyWidth + 256 * heads);
  return PROCESS_BYTES + 4 * (countParameters(layerSlots(architecture, 0)) + block + attention);
}

/** Activations, and a mask for each kind of window. */
function rowBytes(architecture: Architecture, prompts: PromptTree, tree: Branch[]): number {
  const windows = new Set(architecture.layers.map((layer) => layer.window)).size;
  const copies = Math.max(...tree.map((root) => copiesNeeded(root.children)));
  return 4 * architecture.hiddenSize * copies + windows * (prompts.longest + 256);
}

/** What is left beside one layer and the measure's own tables. */
export function freeBytes(architecture: Architecture, prompts: PromptTree, memory: number, needs: PassNeeds): number {
  return Math.max(0, memory - fixedBytes(architecture, prompts) - (needs.extraBytes ?? 0));
}

export function chunkRowsFor(
  architecture: Architecture,
  prompts: PromptTree,
  tree: Branch[],
  memory: number,
  needs: PassNeeds,
): number {
  const room = CHUNK_SHARE * freeBytes(architecture, prompts, memory, needs);
  const fitting = Math.floor(room / (rowBytes(architecture, prompts, tree) + (needs.bytesPerRow ?? 0)));
  const longestArray = MAX_ARRAY_LENGTH / architecture.hiddenSize;
  if (needs.prefersOneChunk && prompts.rowCount <= Math.min(fitting, longestArray)) return prompts.rowCount;
  return Math.max(1, Math.min(MAX_CHUNK_ROWS, fitting));
}

export function passCost(models: readonly Model[], prompts: PromptTree, memory: number, needs: PassNeeds = {}): Cost {
  const { scoredRows = 0, bytesPerRow = 0, extraBytes = 0 } = needs;
  const { architecture } = models[0];
  const tree = variantTree(models);
  const runs = countRuns(tree);
  const chunkRows = Math.min(prompts.rowCount, chunkRowsFor(architecture, prompts, tree, memory, needs));
  const bytesFor = (rows: number): number =>
    fixedBytes(architecture, prompts) + extraBytes + rows * (rowBytes(architecture, prompts, tree) + bytesPerRow);
  return {
    flops:
      runs.layers * prompts.rowCount * layerFlops(architecture) + runs.outputs * scoredRows * headFlops(architecture),
    chunks: Math.ceil(prompts.rowCount / chunkRows),
    bytes: bytesFor(Math.max(chunkRows, prompts.longest)),
    leastBytes: bytesFor(prompts.longest),
  };
}
