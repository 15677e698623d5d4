// One language's text as an endless stream, in which any place can be read without those before it.
//
// Each pass shuffles the spans and deals them into pools. Each pool shuffles its windows, within which the text runs on,
// or else its separate lines. Only one pool is in memory. A corpus that fits one, 8 million tokens, is shuffled uniformly.
import { range } from "../../support/lists.js";
import { randomFor } from "../../support/random.js";
import { DOCUMENT_END, readSpan, type Span, tokensIn } from "./token-cache.js";

const POOL_SPANS = 256;

export class ShuffledTokens {
  /** Tokens in one pass. */
  readonly length: number;
  private pool: { start: number; tokens: Int32Array } = { start: 0, tokens: new Int32Array() };

  constructor(
    private readonly spans: Span[],
    private readonly eosId: number,
    private readonly seed: number,
    /** Undefined for separate lines. */
    private readonly window: number | undefined,
    private readonly poolSpans = POOL_SPANS,
  ) {
    this.length = tokensIn(spans);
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
    const order = [...this.spans];
    randomFor("blocks", this.seed, pass).shuffle(order);
    const size = Math.ceil(order.length / Math.ceil(order.length / this.poolSpans));
    let start = pass * this.length;
    for (let first = 0; ; first += size) {
      const spans = order.slice(first, first + size);
      if (position < start + tokensIn(spans)) {
        this.pool = { start, tokens: await this.shuffled(spans, start) };
        return;
      }
      start += tokensIn(spans);
    }
  }

  private async shuffled(spans: Span[], start: number): Promise<Int32Array> {
    const stored = new Int32Array(tokensIn(spans));
    let filled = 0;
    for (const span of spans) {
      await readSpan(span, stored.subarray(filled, filled + span.tokens));
      filled += span.tokens;
    }
    const { window } = this;
    const bounds = [0];
    for (let end = 1; end <= stored.length; end++) {
      const endsDocument = stored[end - 1] === DOCUMENT_END;
      if (endsDocument) stored[end - 1] = this.eosId;
      if (window ? (start + end) % window === 0 || end === stored.length : endsDocument) bounds.push(end);
    }
    const order = range(bounds.length - 1);
    // The parts of windows at a pool's ends stay there, so that the whole ones keep their places in the stream.
    const moving = window ? order.filter((piece) => bounds[piece + 1] - bounds[piece] === window) : [...order];
    const first = moving[0] ?? 0;
    randomFor("documents", this.seed, start).shuffle(moving);
    for (const [place, piece] of moving.entries()) order[first + place] = piece;
    const shuffled = new Int32Array(stored.length);
    filled = 0;
    for (const piece of order) {
      shuffled.set(stored.subarray(bounds[piece], bounds[piece + 1]), filled);
      filled += bounds[piece + 1] - bounds[piece];
    }
    return shuffled;
  }
}
