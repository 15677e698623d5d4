// Log-likelihoods of continuations, which multiple choice and loss are both made of.
import { sweepCost } from "../engine/cost.js";
import { forward } from "../engine/forward.js";
import { logProbabilities } from "../engine/head.js";
import { PromptTree, sequenceRows } from "../engine/prompt-tree.js";
import { type Model, sharedToken } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { digestOf } from "../support/files.js";
import { range, sum } from "../support/lists.js";
import type { Deliver, Prepared } from "./measurement.js";

/** The last `scored` tokens of `ids` are scored, each given all before it. At least one token comes before them. */
export interface Continuation {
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
  requests: readonly Continuation[],
  finish: (logLikelihoods: Float64Array) => Result,
): Prepared<Result> {
  const whole = scoreAll(requests, finish);
  return {
    cost: whole.cost,
    async run(models, context, deliver, known = []) {
      // A sweep of no requests would deliver nothing.
      if (known.length === 0 && requests.length > 0) return whole.run(models, context, deliver);
      const digests = requests.map(({ ids, scored }) => digestOf([scored, ids.join()]).slice(0, 32));
      const lacking = range(requests.length).filter((index) => known.some((own) => !own.has(digests[index])));
      const deliverAll: Deliver<Float64Array> = (model, values) => {
        for (const [place, index] of lacking.entries()) known[model].set(digests[index], values[place]);
        return deliver(model, finish(Float64Array.from(digests, (digest) => known[model].get(digest) as number)));
      };
      const rest = lacking.map((index) => requests[index]);
      if (rest.length > 0) return scoreAll(rest, (values) => values).run(models, context, deliverAll);
      for (const model of models.keys()) await deliverAll(model, new Float64Array());
    },
  };
}

/** With `findsGreedy`, `finish` also learns of each request whether greedy decoding would have written it. */
export function scoreAll<Result>(
  requests: readonly Continuation[],
  finish: (logLikelihoods: Float64Array, isGreedy: boolean[]) => Result,
  findsGreedy = false,
): Prepared<Result> {
  const prompts = new PromptTree(requests.map(({ ids }) => ids.subarray(0, -1)));
  const scoredRows = Math.min(prompts.rowCount, sum(requests.map(({ scored }) => scored)));
  return {
    cost: (models, budget) => sweepCost(models, prompts, budget, { scoredRows }),
    run(models, context, deliver) {
      const totals = models.map(() => new Float64Array(requests.length));
      const greedy = models.map(() => (findsGreedy ? requests.map(() => true) : []));
      return forward(models, prompts, context, ({ text, isLast }) => {
        const wanted = text.sequences.flatMap(({ index, lastRow }) => {
          const { ids, scored } = requests[index];
          const tokens = ids.subarray(-scored);
          const rows = sequenceRows(text, lastRow, scored);
          return Array.from(rows, (row, place) => ({ index, row, token: tokens[place] }));
        });
        const outputRows = Int32Array.from(new Set(wanted.map(({ row }) => row))).sort();
        const placeOf = new Int32Array(text.tokens.length);
        for (const [place, row] of outputRows.entries()) placeOf[row] = place;
        const targets = wanted.map(({ row, token }) => ({ row: placeOf[row], token }));
        return {
          outputRows: outputRows.length < text.tokens.length ? outputRows : undefined,
          async onOutput(members, buffer) {
            const isBest = findsGreedy ? new Uint8Array(targets.length) : undefined;
            const normed = { buffer, rows: outputRows.length };
            const values = await logProbabilities(models[members[0]], normed, targets, context, isBest);
            for (const member of members) {
              for (const [target, { index }] of wanted.entries()) {
                totals[member][index] += values[target];
                if (isBest?.[target] === 0) greedy[member][index] = false;
              }
              if (isLast) await deliver(member, finish(totals[member], greedy[member]));
            }
          },
        };
      });
    },
  };
}
