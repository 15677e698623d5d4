// Bits per byte. Each document is scored on its own from a start token, so results pair up across tokenizers.

import type { Model } from "../model/model.js";
import { digestOf } from "../support/digest.js";
import { range, sum } from "../support/lists.js";
import type { EncodingMode } from "../tokenizer/tokenizer.js";
import { defineMeasurement, type Measurement } from "./measurement.js";
import type { LossRecord } from "./records.js";
import { type Continuation, prepareScoring, startToken } from "./scoring.js";
import { DEFAULT_WINDOW } from "./windows.js";

export interface LossOptions {
  window?: number;
  /** Every model then starts from its first token: another one can move the loss as far as training did. */
  base?: Model;
  /** The harness scores a document as a prompt, with any BOS that the tokenizer adds. */
  mode?: EncodingMode;
}

/**
 * A document longer than the window is scored in pieces, as lm-evaluation-harness does it: every token once, and the
 * last piece with a full window of context.
 */
export async function lossRequests(
  documents: readonly string[],
  model: Model,
  { window = DEFAULT_WINDOW, base, mode = "plain" }: LossOptions,
): Promise<(Continuation & { document: number })[]> {
  const width = Math.min(window, model.architecture.maxPositions);
  const start = startToken(model, base);
  return (await model.tokenizer.encode(documents, mode)).flatMap((tokens, document) => {
    const ids = Int32Array.from([start].concat(tokens));
    return range(Math.ceil(tokens.length / width)).map((piece) => {
      const end = Math.min((piece + 1) * width, tokens.length);
      return { document, ids: ids.subarray(Math.max(0, end - width), end + 1), scored: end - piece * width };
    });
  });
}

export function lossMeasurement(
  documents: readonly string[],
  { window = DEFAULT_WINDOW, label = "loss", base }: LossOptions & { label?: string } = {},
): Measurement<LossRecord> {
  return defineMeasurement({
    label,
    identity(model) {
      // The tokenizer's digest covers its own first token.
      const start = startToken(model, base);
      return [
        "loss",
        digestOf(documents),
        window,
        ...(start === (model.tokenizer.bosId ?? model.tokenizer.eosId) ? [] : [start]),
      ];
    },
    async prepare(model) {
      const requests = await lossRequests(documents, model, { window, base });
      const bytes = documents.map((document) => Buffer.byteLength(document));
      // These share their row with the documents, and so cost nothing.
      const firsts = requests.flatMap(({ document, ids }, index) =>
        requests[index - 1]?.document === document ? [] : { document, ids: ids.subarray(0, 2), scored: 1 },
      );
      return prepareScoring([...requests, ...firsts], (logLikelihoods) => {
        const firstNats = documents.map(() => 0);
        for (const [index, { document }] of firsts.entries())
          firstNats[document] = -logLikelihoods[requests.length + index];
        const nats = documents.map(() => 0);
        for (const [index, { document }] of requests.entries()) nats[document] -= logLikelihoods[index];
        return { nats, bytes, tokens: sum(requests.map(({ scored }) => scored)), firstNats };
      });
    },
  });
}

export function bitsPerByte({ nats, bytes }: LossRecord): number {
  return sum(nats) / Math.LN2 / sum(bytes);
}
