// Log-likelihoods of continuations, which multiple choice and loss are both made of.
import { sweepCost } from "../engine/cost.js";
import { forward } from "../engine/forward.js";
import { logProbabilities } from "../engine/head.js";
import { PromptTree, rowsOf } from "../engine/packed-text.js";
import type { Model } from "../model/model.js";
import { sharedToken } from "../model/vocabulary.js";
import { InputError } from "../support/errors.js";
import { sum } from "../support/lists.js";
import type { Prepared } from "./measurement.js";

/** The last `scored` tokens of `ids` are scored, each given all before it. At least one token comes before them. */
export interface Request {
  ids: Int32Array;
  scored: number;
}

/** What the model sees before a text that has no context: the base's first token if it has that, else its own. */
export function startToken(model: Model, base = model): number {
  const { tokenizer, name } = model;
  const token =
    sharedToken(base, model, base.tokenizer.bosId ?? base.tokenizer.eosId) ?? tokenizer.bosId ?? tokenizer.eosId;
  if (token !== null) return token;
  throw new InputError(
    `The tokenizer of ${name} has neither a BOS nor an EOS token, so the first token of a text cannot be scored. ` +
      `Name one in ${tokenizer.directory}/tokenizer_config.json.`,
  );
}

/** `finish` turns one model's summed log-probabilities, one for each request, into its result. */
export function prepareScoring<Result>(
  requests: readonly Request[],
  finish: (logLikelihoods: Float64Array) => Result,
): Prepared<Result> {
  const prompts = new PromptTree(requests.map(({ ids }) => ids.subarray(0, -1)));
  const scoredRows = Math.min(prompts.rowCount, sum(requests.map(({ scored }) => scored)));
  return {
    cost: (models, budget) => sweepCost(models, prompts, budget, { scoredRows }),
    run(models, context, deliver) {
      const totals = models.map(() => new Float64Array(requests.length));
      return forward(models, prompts, context, ({ text, isLast }) => {
        const wanted = text.sequences.flatMap(({ index, lastRow }) => {
          const { ids, scored } = requests[index];
          const tokens = ids.subarray(-scored);
          return Array.from(rowsOf(text, lastRow, scored), (row, place) => ({ index, row, token: tokens[place] }));
        });
        const outputRows = Int32Array.from(new Set(wanted.map(({ row }) => row))).sort();
        const placeOf = new Int32Array(text.tokens.length);
        for (const [place, row] of outputRows.entries()) placeOf[row] = place;
        const targets = wanted.map(({ row, token }) => ({ row: placeOf[row], token }));
        return {
          outputRows: outputRows.length < text.tokens.length ? outputRows : undefined,
          async onOutput(members, buffer) {
            const values = await logProbabilities(
              models[members[0]],
              { buffer, rows: outputRows.length },
              targets,
              context,
            );
            for (const member of members) {
              for (const [target, { index }] of wanted.entries()) totals[member][index] += values[target];
              if (isLast) await deliver(member, finish(totals[member]));
            }
          },
        };
      });
    },
  };
}
