// The forward pass: load one layer, pass a chunk of text through it, go on to the next, down the tree of variants.
import { release } from "../runtime/release.js";
import type { Feed, Runtime } from "../runtime/runtime.js";
import { range } from "../support/lists.js";
import type { Progress } from "../support/reporter.js";
import { type Block, blocksOf, type Tile, tilesOf } from "./blocks.js";
import { chunkRowsFor, layerFlops, type PassNeeds } from "./cost.js";
import { embed } from "./embed.js";
import { type BlockOutput, LayerRunner, type Past } from "./layer-runner.js";
import { attentionWidths } from "./layout.js";
import type { Model } from "./model.js";
import type { PackedText, PromptTree } from "./packed-text.js";
import { type Branch, variantTree } from "./variant-tree.js";

export interface RunContext {
  runtime: Runtime;
  /** Advances by floating-point operations. */
  progress: Progress;
  /** The most rows in a chunk. Default: what fits the runtime's memory. */
  chunkRows?: number;
  /** Where a measure may keep what does not fit in memory. Default: the temporary folder. */
  scratchFolder?: string;
}

/** What a measure wants from one chunk. `models` are indices, and arrays are valid only during the call. */
export interface Observer {
  /** If only some rows of the output are needed: those, ascending. The last layer then skips the others. */
  outputRows?: Int32Array;
  rowWeights?(block: Block): Feed;
  wantsFfnInput?: boolean;
  onBlock?(models: number[], layer: number, block: Block, output: BlockOutput): void | Promise<void>;
  /** [T, D], after every layer but the last. */
  onLayer?(models: number[], layer: number, hidden: Float32Array): Promise<void>;
  /** The last layer's output after the final norm: [T, D], or one row for each of `outputRows`. */
  onOutput?(models: number[], normed: Float32Array): Promise<void>;
}

export interface Chunk {
  text: PackedText;
  isLast: boolean;
  runner: LayerRunner;
}

/** All models must have one architecture. */
export async function forward(
  models: readonly Model[],
  prompts: PromptTree,
  context: RunContext,
  observe: (chunk: Chunk) => Observer,
  needs: PassNeeds = {},
): Promise<void> {
  const { architecture } = models[0];
  const tree = variantTree(models);
  const runner = new LayerRunner(architecture, context.runtime, prompts.longest + (needs.extraPositions ?? 0));
  const chunkRows = context.chunkRows ?? chunkRowsFor(architecture, prompts, tree, context.runtime.memory, needs);
  const capacity = Math.min(prompts.rowCount, Math.max(chunkRows, prompts.longest));
  const copies: Float32Array[] = [];
  const copyAt = (depth: number): Float32Array => {
    copies[depth] ??= new Float32Array(capacity * architecture.hiddenSize);
    return copies[depth];
  };

  let sequencesLeft = prompts.sequences.length;
  const runChunk = (text: PackedText): Promise<void> => {
    sequencesLeft -= text.sequences.length;
    const observer = observe({ text, isLast: sequencesLeft === 0, runner });
    const pass = new ChunkPass(models, text, runner, observer, context.progress, prompts.longest);
    const descend = async (stage: number, branches: Branch[], depth: number): Promise<void> => {
      for (const [index, branch] of branches.entries()) {
        const own = stage > 0 && index < branches.length - 1 ? depth + 1 : depth;
        await pass.runStage(stage, branch.models, copyAt(depth), copyAt(own));
        await descend(stage + 1, branch.children, own);
      }
    };
    return descend(0, tree, 0);
  };
  try {
    for (const text of prompts.chunks(chunkRows)) await runChunk(text);
  } finally {
    await runner.close();
  }
}

class ChunkPass {
  private readonly blocks: Block[];
  private readonly tiles = new Map<string, Tile[]>();
  private readonly past: Past;

  constructor(
    private readonly models: readonly Model[],
    private readonly text: PackedText,
    private readonly runner: LayerRunner,
    private readonly observer: Observer,
    private readonly progress: Progress,
    longest: number,
  ) {
    this.blocks = blocksOf(text);
    const [, width] = attentionWidths(runner.architecture);
    this.past = { keys: new Float32Array(longest * width), values: new Float32Array(longest * width) };
  }

  /** `output` may be `input`. */
  async runStage(stage: number, members: number[], input: Float32Array, output: Float32Array): Promise<void> {
    const { text, runner, observer } = this;
    const { hiddenSize, layers } = runner.architecture;
    const model = this.models[members[0]];
    const whole = output.subarray(0, text.tokens.length * hiddenSize);
    if (stage === 0) {
      await embed(model, text.tokens, text.positions, whole);
    } else if (stage <= layers.length) {
      await this.runLayer(stage - 1, members, input, output);
      if (stage < layers.length) await observer.onLayer?.(members, stage - 1, whole);
    } else if (observer.onOutput) {
      const size = (observer.outputRows ?? text.tokens).length * hiddenSize;
      await runner.normalize(model, input.subarray(0, size), output);
      await observer.onOutput(members, output.subarray(0, size));
    }
  }

  private async runLayer(layer: number, members: number[], input: Float32Array, output: Float32Array): Promise<void> {
    const { text, runner, observer, past } = this;
    const { hiddenSize, layers } = runner.architecture;
    const wanted = layer === layers.length - 1 ? observer.outputRows : undefined;
    const flops = layerFlops(runner.architecture);
    const runBlock = await runner.load(this.models[members[0]], layer);
    let written = 0;
    for (const block of this.blocks) {
      const kept = wanted?.filter((row) => row >= block.start && row < block.end).map((row) => row - block.start);
      // A block with no wanted row still has keys and values to hand on, and its graph needs one query.
      const keptRows = kept?.length === 0 ? Int32Array.of(0) : kept;
      const result = await runBlock({
        hidden: input.subarray(block.start * hiddenSize, block.end * hiddenSize),
        positions: text.positions.subarray(block.start, block.end),
        tiles: this.tilesFor(block, keptRows, layers[layer].window).map((tile) => ({ tile, past })),
        keptRows,
        rowWeights: observer.rowWeights?.(block),
        wantsFfnInput: observer.wantsFfnInput,
      });
      if (kept?.length !== 0) {
        output.set(result.hidden, written);
        written += result.hidden.length;
      }
      this.handOn(block, result);
      await observer.onBlock?.(members, layer, block, result);
      release(...Object.values(result));
      this.progress.advance((block.end - block.start) * flops);
    }
  }

  private tilesFor(block: Block, keptRows: Int32Array | undefined, window: number | null): Tile[] {
    const key = `${block.start} ${window} ${keptRows !== undefined}`;
    const tiles =
      this.tiles.get(key) ??
      tilesOf(this.text, block, keptRows ?? Int32Array.from(range(block.end - block.start)), window);
    this.tiles.set(key, tiles);
    return tiles;
  }

  /** Puts the ancestors of the next block's first row on the stack. */
  private handOn(block: Block, result: Past): void {
    const { parents, positions } = this.text;
    const [, width] = attentionWidths(this.runner.architecture);
    for (let row = parents[block.end] ?? -1; row >= block.start; row = parents[row]) {
      const from = (row - block.start) * width;
      this.past.keys.set(result.keys.subarray(from, from + width), positions[row] * width);
      this.past.values.set(result.values.subarray(from, from + width), positions[row] * width);
    }
  }
}
