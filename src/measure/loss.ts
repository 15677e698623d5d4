// Bits per byte. Each passage is scored on its own, from a start token and without its opening words, so results pair
// up across tokenizers.

import { leadOf } from "../data/running-text.js";
import type { Model } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { digestOf } from "../support/files.js";
import { range, sum } from "../support/lists.js";
import type { EncodingMode } from "../tokenizer/tokenizer.js";
import { defineMeasurement, type Measurement } from "./measurement.js";
import type { LossRecord } from "./records.js";
import { type Continuation, prepareScoring, startToken } from "./scoring.js";
import { DEFAULT_WINDOW } from "./windows.js";

/** Above this share of unknown tokens, a loss says more about the tokenizer than about the model. */
const UNKNOWN_RATE_LIMIT = 0.01;

export interface LossOptions {
  window?: number;
  /** Every model then starts from its first token: another one can move the loss as far as training did. */
  base?: Model;
  /** The harness scores a document as a prompt, with any BOS that the tokenizer adds. */
  mode?: EncodingMode;
  /** The texts are documents of their own, and all their tokens are scored. */
  separateLines?: boolean;
}

/** Of each passage, the bytes that are scored. */
export function scoredBytes(passages: readonly string[], { separateLines }: LossOptions): number[] {
  return passages.map((text) => Buffer.byteLength(separateLines ? text : text.slice(leadOf(text).length)));
}

/**
 * A document longer than the window is scored in pieces, as lm-evaluation-harness does it: every token once, and the
 * last piece with a full window of context.
 */
export async function lossRequests(
  passages: readonly string[],
  model: Model,
  { window = DEFAULT_WINDOW, base, mode = "plain", separateLines }: LossOptions,
): Promise<(Continuation & { document: number })[]> {
  const width = Math.min(window, model.architecture.maxPositions);
  const start = startToken(model, base);
  const leads = separateLines ? [] : await model.tokenizer.encode(passages.map(leadOf), mode);
  return (await model.tokenizer.encode(passages, mode)).flatMap((tokens, document) => {
    const ids = Int32Array.from([start].concat(tokens));
    // A token that spans the end of the lead is scored.
    let skipped = 0;
    while (skipped < tokens.length - 1 && tokens[skipped] === leads[document]?.[skipped]) skipped++;
    return range(Math.ceil(tokens.length / width)).flatMap((piece) => {
      const end = Math.min((piece + 1) * width, tokens.length);
      const scored = end - Math.max(skipped, piece * width);
      return scored > 0 ? { document, ids: ids.subarray(Math.max(0, end - width), end + 1), scored } : [];
    });
  });
}

/** `allowsUnknown` is for a caller that itself keeps such a loss out of its comparisons. */
export function lossMeasurement(
  passages: readonly string[],
  { label = "loss", allowsUnknown, ...options }: LossOptions & { label?: string; allowsUnknown?: boolean } = {},
): Measurement<LossRecord> {
  const { window = DEFAULT_WINDOW, base, separateLines } = options;
  return defineMeasurement({
    label,
    identity(model) {
      // The tokenizer's digest covers its own first token.
      const start = startToken(model, base);
      return [
        separateLines ? "loss" : "loss of passages",
        digestOf(passages),
        window,
        ...(start === (model.tokenizer.bosId ?? model.tokenizer.eosId) ? [] : [start]),
      ];
    },
    async prepare(model) {
      const requests = await lossRequests(passages, model, options);
      if (!allowsUnknown) requireKnownTokens(label, requests, model);
      const bytes = scoredBytes(passages, options);
      // These share their row with the documents, and so cost nothing.
      const firsts = (separateLines ? requests : []).flatMap(({ document, ids }, index) =>
        requests[index - 1]?.document === document ? [] : { document, ids: ids.subarray(0, 2), scored: 1 },
      );
      return prepareScoring([...requests, ...firsts], (logLikelihoods) => {
        const natsOf = (some: { document: number }[], offset: number): number[] => {
          const nats = passages.map(() => 0);
          for (const [index, { document }] of some.entries()) nats[document] -= logLikelihoods[offset + index];
          return nats;
        };
        const record = { nats: natsOf(requests, 0), bytes, tokens: sum(requests.map(({ scored }) => scored)) };
        return separateLines ? { ...record, firstNats: natsOf(firsts, requests.length) } : record;
      });
    },
  });
}

function requireKnownTokens(label: string, requests: readonly Continuation[], { name, tokenizer }: Model): void {
  const unknown = requests.map(({ ids, scored }) => ids.subarray(-scored).filter((id) => id === tokenizer.unknownId));
  const rate = sum(unknown.map(({ length }) => length)) / sum(requests.map(({ scored }) => scored));
  if (!(rate > UNKNOWN_RATE_LIMIT)) return;
  throw new InputError(
    `The ${label} cannot be measured: ${(100 * rate).toFixed(1)}% of its tokens are unknown to the tokenizer of ` +
      `${name}, which hides that text from the model and would flatter it. Add those characters to the tokenizer, or ` +
      "leave the loss out: --loss-bytes 0 in a study, --held-out-bytes 0 in training.",
  );
}

export function bitsPerByte({ nats, bytes }: LossRecord): number {
  return sum(nats) / Math.LN2 / sum(bytes);
}
