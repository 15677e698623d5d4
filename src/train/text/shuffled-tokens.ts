// One language's documents as an endless stream, in which any place can be read without those before it.
//
// Each pass shuffles the blocks and deals them into pools, and each pool shuffles its documents. Only one pool is in
// memory. A corpus that fits one pool, 8 million tokens, is shuffled uniformly.
import { range, sum } from "../../support/lists.js";
import { randomFor } from "../../support/random.js";
import { type Block, DOCUMENT_END, readBlock } from "./token-cache.js";

const POOL_BLOCKS = 256;

export class ShuffledTokens {
  /** Tokens in one pass. */
  readonly length: number;
  private pool: { start: number; tokens: Int32Array } = { start: 0, tokens: new Int32Array() };

  constructor(
    private readonly blocks: Block[],
    private readonly eosId: number,
    private readonly seed: number,
    private readonly poolBlocks = POOL_BLOCKS,
  ) {
    this.length = tokensIn(blocks);
  }

  async read(first: number, count: number): Promise<Int32Array> {
    const result = new Int32Array(count);
    for (let filled = 0; filled < count; ) {
      const position = first + filled;
      if (position < this.pool.start || position >= this.pool.start + this.pool.tokens.length)
        await this.load(position);
      const offset = position - this.pool.start;
      const piece = this.pool.tokens.subarray(offset, offset + count - filled);
      result.set(piece, filled);
      filled += piece.length;
    }
    return result;
  }

  private async load(position: number): Promise<void> {
    const pass = Math.floor(position / this.length);
    const order = [...this.blocks];
    randomFor("blocks", this.seed, pass).shuffle(order);
    const size = Math.ceil(order.length / Math.ceil(order.length / this.poolBlocks));
    let start = pass * this.length;
    for (let first = 0; ; first += size) {
      const blocks = order.slice(first, first + size);
      if (position < start + tokensIn(blocks)) {
        this.pool = { start, tokens: await this.shuffleDocuments(blocks, start) };
        return;
      }
      start += tokensIn(blocks);
    }
  }

  private async shuffleDocuments(blocks: Block[], start: number): Promise<Int32Array> {
    const stored = new Int32Array(tokensIn(blocks));
    let filled = 0;
    for (const block of blocks) {
      await readBlock(block, stored.subarray(filled, filled + block.tokens));
      filled += block.tokens;
    }
    const bounds = [0];
    for (let index = 0; index < stored.length; index++) {
      if (stored[index] !== DOCUMENT_END) continue;
      stored[index] = this.eosId;
      bounds.push(index + 1);
    }
    const order = range(bounds.length - 1);
    randomFor("documents", this.seed, start).shuffle(order);
    const shuffled = new Int32Array(stored.length);
    filled = 0;
    for (const document of order) {
      shuffled.set(stored.subarray(bounds[document], bounds[document + 1]), filled);
      filled += bounds[document + 1] - bounds[document];
    }
    return shuffled;
  }
}

function tokensIn(blocks: Block[]): number {
  return sum(blocks.map((block) => block.tokens));
}
