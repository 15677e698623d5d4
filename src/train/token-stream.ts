// The windows that each step trains on: a pure function of the recipe and the step.

import type { Model } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { range, sum } from "../support/lists.js";
import { randomFor } from "../support/random.js";
import type { Reporter } from "../support/reporter.js";
import type { Settings } from "./recipe.js";
import { type Corpus, DOCUMENT_END, type FileSpan, readSpan, tokenizeCorpus, tokensIn } from "./token-cache.js";

export interface TextPlan {
  settings: Settings;
  /** The base, or the random weights of a run from scratch. */
  start: Model;
  eosId: number;
  window: number;
  languages: { name: string; corpora: Corpus[] }[];
  mixture: Mixture;
}

export interface TextUse {
  language: string;
  /** Tokens trained on, repeats included. */
  used: number;
  /** Tokens read from the corpora, without the held-out text. */
  available: number;
}

export interface TokenStream {
  text: TextUse[];
  /** `step` counts from 1. */
  windowsOf(step: number): Promise<Int32Array[]>;
}

export async function openTokenStream(plan: TextPlan, reporter: Reporter): Promise<TokenStream> {
  const { window, mixture, settings } = plan;
  const [{ tokenizer }, { separateLines }] = [plan.start, settings];
  const streams: ShuffledTokens[] = [];
  const text: TextUse[] = [];
  for (const [index, { name, corpora }] of plan.languages.entries()) {
    const used = windowsOfLanguage(mixture, index) * window;
    const spans: FileSpan[][] = [];
    for (const corpus of corpora) spans.push(await tokenizeCorpus(corpus, tokenizer, used, reporter));
    const stream = new ShuffledTokens(spans.flat(), plan.eosId, settings.seed, separateLines ? undefined : window);
    const sources = corpora.map((corpus) => corpus.source).join(", ");
    if (stream.length === 0) {
      throw new InputError(
        `All of ${sources} is also held-out text, which leaves none to train on. Hold out other text.`,
      );
    }
    if (used > stream.length) {
      reporter.notice(
        `${sources}: ${stream.length.toLocaleString("en")} tokens for a run that takes ${used.toLocaleString("en")}, so the text repeats ` +
          `(${(used / stream.length).toFixed(2)} passes).`,
      );
    }
    streams.push(stream);
    text.push({ language: name, used, available: stream.length });
  }
  return {
    text,
    async windowsOf(step: number): Promise<Int32Array[]> {
      const windows: Int32Array[] = [];
      for (const offset of range(settings.batch)) {
        const { language, index } = placeOfWindow(mixture, (step - 1) * settings.batch + offset);
        const ids = await streams[language].read(index * window, window);
        // Running text may hold no BOS, without which a model that expects one fails. A first token is not predicted.
        if (!separateLines && tokenizer.addsBos && ids[1] !== tokenizer.bosId) ids[0] = tokenizer.bosId ?? ids[0];
        windows.push(ids);
      }
      return windows;
    },
  };
}

// Which language each window of a run is in. Windows are numbered from 0 through the whole run.

/** [phase][language]: a number of windows. */
export type Mixture = number[][];

/** Shares `windows` out in proportion to the token counts of `phases`. */
export function planMixture(phases: Record<string, number>[], languages: string[], windows: number): Mixture {
  const named = phases.flatMap((phase) => Object.keys(phase));
  const unknown = named.find((language) => !languages.includes(language));
  if (unknown) {
    throw new InputError(
      `The mix names "${unknown}", but there is text only for ${languages.join(", ")}. Add --text ${unknown}=FILE.`,
    );
  }
  const unused = languages.find((language) => !named.includes(language));
  if (unused)
    throw new InputError(`The mix leaves out the text for "${unused}". Give it a count, or remove that text.`);

  const counts = phases.map((phase) => languages.map((name) => (Object.hasOwn(phase, name) ? phase[name] : 0)));
  const total = sum(counts.flat());
  let [tokensSoFar, windowsSoFar] = [0, 0];
  return counts.map((phase) =>
    phase.map((tokens, language) => {
      tokensSoFar += tokens;
      const share = Math.round((tokensSoFar / total) * windows) - windowsSoFar;
      windowsSoFar += share;
      if (tokens > 0 && share === 0) {
        throw new InputError(
          `The run has ${windows} windows, too few for "${languages[language]}" to get one. ` +
            "Raise its count, the steps or the batch.",
        );
      }
      return share;
    }),
  );
}

function windowsOfLanguage(mixture: Mixture, language: number): number {
  return sum(mixture.map((phase) => phase[language]));
}

/** The language of a window, and how many windows of that language come before it. A phase is interleaved evenly. */
export function placeOfWindow(mixture: Mixture, window: number): { language: number; index: number } {
  let [phase, position] = [0, window];
  for (; position >= sum(mixture[phase]); phase++) position -= sum(mixture[phase]);
  // Each language takes evenly spaced places among those that the earlier ones left.
  let places = sum(mixture[phase]);
  for (const [language, count] of mixture[phase].entries()) {
    const takenBefore = (place: number): number => Number((BigInt(place) * BigInt(count)) / BigInt(places));
    const taken = takenBefore(position);
    if (takenBefore(position + 1) > taken) {
      return { language, index: windowsOfLanguage(mixture.slice(0, phase), language) + taken };
    }
    position -= taken;
    places -= count;
  }
  throw new RangeError(`The run has no window ${window}.`);
}

// One language's text as an endless stream, in which any place can be read without those before it.
//
// Each pass shuffles the spans and deals them into pools. Each pool shuffles its windows, within which the text runs on,
// or else its separate lines. Only one pool is in memory. A corpus that fits one, 8 million tokens, is shuffled uniformly.

const POOL_SPANS = 256;

export class ShuffledTokens {
  /** Tokens in one pass. */
  readonly length: number;
  private pool: { start: number; tokens: Int32Array } = { start: 0, tokens: new Int32Array() };

  constructor(
    private readonly spans: FileSpan[],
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

  private async shuffled(spans: FileSpan[], start: number): Promise<Int32Array> {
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
