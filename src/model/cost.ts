// What a forward pass costs, in operations and in memory. Chunk sizes, progress bars and estimates all come from here.
import type { Architecture } from "./architecture.js";
import { BLOCK_ROWS } from "./blocks.js";
import { attentionWidths, countParameters, layerSlots } from "./layout.js";
import type { Model } from "./model.js";
import type { PromptTree } from "./packed-text.js";
import { type Branch, copiesNeeded, countRuns, variantTree } from "./variant-tree.js";

/** Reading a layer costs as much as running about a hundred rows through it, so larger chunks would gain nothing. */
const MAX_CHUNK_ROWS = 32_768;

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
}

/** For one row, without the products inside attention. */
export function layerFlops(architecture: Architecture): number {
  return 2 * countParameters(layerSlots(architecture, 0));
}

export function headFlops({ vocabularySize, hiddenSize }: Architecture): number {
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

export function freeBytes(architecture: Architecture, prompts: PromptTree, memory: number): number {
  return Math.max(0, memory - fixedBytes(architecture, prompts));
}

export function chunkRowsFor(
  architecture: Architecture,
  prompts: PromptTree,
  tree: Branch[],
  memory: number,
  extraBytesPerRow: number,
): number {
  const room = CHUNK_SHARE * freeBytes(architecture, prompts, memory);
  const fitting = Math.floor(room / (rowBytes(architecture, prompts, tree) + extraBytesPerRow));
  return Math.max(1, Math.min(MAX_CHUNK_ROWS, fitting));
}

/** `scoredRows` pass through the head. */
export function passCost(
  models: readonly Model[],
  prompts: PromptTree,
  memory: number,
  { scoredRows = 0, bytesPerRow = 0 }: { scoredRows?: number; bytesPerRow?: number } = {},
): Cost {
  const { architecture } = models[0];
  const tree = variantTree(models);
  const runs = countRuns(tree);
  const chunkRows = Math.min(prompts.rowCount, chunkRowsFor(architecture, prompts, tree, memory, bytesPerRow));
  const bytesFor = (rows: number): number =>
    fixedBytes(architecture, prompts) + rows * (rowBytes(architecture, prompts, tree) + bytesPerRow);
  return {
    flops:
      runs.layers * prompts.rowCount * layerFlops(architecture) + runs.outputs * scoredRows * headFlops(architecture),
    chunks: Math.ceil(prompts.rowCount / chunkRows),
    bytes: bytesFor(Math.max(chunkRows, prompts.longest)),
    leastBytes: bytesFor(prompts.longest),
  };
}
