// Bits per byte. Each document is scored on its own from a start token, so results pair up across tokenizers.
import type { Model } from "../model/model.js";
import { digestOf } from "../support/digest.js";
import { sum } from "../support/lists.js";
import { defineMeasurement, type Measurement } from "./measurement.js";
import type { LossRecord } from "./records.js";
import { prepareScoring, type Request, startToken } from "./scoring.js";
import { DEFAULT_WINDOW } from "./windows.js";

/**
 * A document longer than the window is scored in pieces, as lm-evaluation-harness does it: every token once, and the
 * last piece with a full window of context. With `base`, every model starts from the base's first token: another one
 * can move the loss as far as training did.
 */
export function lossMeasurement(
  documents: readonly string[],
  { window = DEFAULT_WINDOW, label = "loss", base }: { window?: number; label?: string; base?: Model } = {},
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
      const width = Math.min(window, model.architecture.maxPositions);
      const encoded = await model.tokenizer.encode(documents, "plain");
      const start = startToken(model, base);
      const requests: (Request & { document: number })[] = [];
      for (const [document, tokens] of encoded.entries()) {
        const ids = Int32Array.from([start].concat(tokens));
        for (let done = 0; done < tokens.length; done += width) {
          const end = Math.min(done + width, tokens.length);
          requests.push({ document, ids: ids.subarray(Math.max(0, end - width), end + 1), scored: end - done });
        }
      }
      const bytes = documents.map((document) => Buffer.byteLength(document));
      // These share their row with the documents, and so cost nothing.
      const firsts = encoded.flatMap((tokens, document) =>
        tokens.length > 0 ? { document, ids: Int32Array.of(start, tokens[0]), scored: 1 } : [],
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
