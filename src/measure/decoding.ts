// How a model picks each token and where it stops: its generation_config.json as transformers follows it without
// sampling, and stop strings as lm-evaluation-harness finds them.

import { z } from "zod";
import type { RunContext } from "../engine/forward.js";
import { bestTokens, type Normed, requireFinite, runHead } from "../engine/head.js";
import { GENERATION_FILE, type Model } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { listText } from "../support/lists.js";

/** `turnEnd` closes an answer in the chat template of the prompts, and is not one of this model's end tokens. */
export type GeneratingModel = Model & { turnEnd?: string };

/** A text as it is being written. */
export interface Draft {
  prompt: ArrayLike<number>;
  ids: number[];
}

const [count, tokenList] = [z.int().min(0), z.array(z.int())];
const steeringSchema = z
  .strictObject({
    repetition_penalty: z.number().positive(),
    no_repeat_ngram_size: count,
    min_length: count,
    min_new_tokens: count,
    suppress_tokens: tokenList,
    begin_suppress_tokens: tokenList,
  })
  .partial();

/** Keys with which transformers writes other text than the likeliest, and their idle values. The schema has ours. */
const STEERING = {
  repetition_penalty: 1,
  no_repeat_ngram_size: 0,
  min_length: 0,
  min_new_tokens: 0,
  suppress_tokens: [],
  begin_suppress_tokens: [],
  num_beams: 1,
  guidance_scale: 1,
  penalty_alpha: 0,
  encoder_repetition_penalty: 1,
  encoder_no_repeat_ngram_size: 0,
  bad_words_ids: [],
  sequence_bias: [],
  stop_strings: [],
  forced_bos_token_id: null,
  forced_eos_token_id: null,
  exponential_decay_length_penalty: null,
};

/** Only the settings that are not idle. */
export function steeringOf({ name, generation }: Model): z.output<typeof steeringSchema> {
  const set = Object.entries(STEERING).flatMap(([key, idle]) => {
    const value = generation?.settings[key] ?? idle;
    return JSON.stringify(value) === JSON.stringify(idle) ? [] : [[key, value]];
  });
  const { data, error } = steeringSchema.safeParse(Object.fromEntries(set));
  if (data) return data;
  const keys = error.issues.flatMap((issue) =>
    issue.code === "unrecognized_keys" ? issue.keys : `${String(issue.path[0])}`,
  );
  throw new InputError(
    `${GENERATION_FILE} of ${name} sets ${listText([...new Set(keys)])} in a way that changes what the model writes, and ` +
      "that cannot be followed here. Remove that from the file, or score only tasks that generate nothing.",
  );
}

/** A model may name several, such as the end of a turn. */
export function endTokensOf({ tokenizer, config, generation }: Model): unknown[] {
  return [tokenizer.eosId, generation?.settings.eos_token_id ?? config.eos_token_id].flat();
}

export function stopsOf({ turnEnd }: GeneratingModel, stop: readonly string[]): string[] {
  return [...stop, turnEnd ?? ""].filter(Boolean);
}

/** The stop strings that hold a special token, or are part of one. The answer's text leaves such tokens out. */
export async function specialStopsOf(model: GeneratingModel, stop: readonly string[]): Promise<string[]> {
  const { tokenizer } = model;
  const ends = endTokensOf(model);
  const found: string[] = [];
  for (const mark of stopsOf(model, stop)) {
    const [ids] = await tokenizer.encode([mark], "plain");
    for (const [token, id] of tokenizer.vocabulary()) if (token.includes(mark)) ids.push(id);
    const others = ids.filter((id) => !ends.includes(id));
    if ((await tokenizer.decode(others)) !== (await tokenizer.decode(others, { skipSpecial: true }))) found.push(mark);
  }
  return found;
}

/** What decides a model's answers besides its weights, its end tokens and the task. Empty for most. */
export async function decodingOf(model: GeneratingModel, stop: readonly string[]): Promise<unknown[]> {
  return [
    ...Object.entries(steeringOf(model)),
    ...(await specialStopsOf(model, stop)).map((mark) => ["special stop", mark]),
    ...(model.turnEnd ? [["turn end", model.turnEnd]] : []),
  ];
}

/** By token: the factor by which it is held back. Infinity forbids it. */
function penaltiesOf(model: Model, { prompt, ids }: Draft): Map<unknown, number> {
  const { repetition_penalty: penalty, no_repeat_ngram_size: size, ...steering } = steeringOf(model);
  const all = Array.from(prompt).concat(ids);
  const banned: unknown[] = [...(steering.suppress_tokens ?? [])];
  if (ids.length === 0) banned.push(...(steering.begin_suppress_tokens ?? []));
  if (ids.length < (steering.min_new_tokens ?? (steering.min_length ?? 0) - prompt.length))
    banned.push(...endTokensOf(model));
  if (size) {
    const begun = all.slice(all.length - size + 1);
    for (let start = 0; start + size <= all.length; start++)
      if (begun.every((id, place) => id === all[start + place])) banned.push(all[start + size - 1]);
  }
  const penalties = new Map<unknown, number>(penalty ? all.map((id) => [id, Math.fround(penalty)]) : []);
  for (const id of banned) penalties.set(id, Infinity);
  return penalties;
}

/** The next token of each row; ties go to the first. `drafts` has one for each row. */
export async function nextTokens(
  model: Model,
  normed: Normed,
  drafts: readonly Draft[],
  context: RunContext,
): Promise<Int32Array> {
  if (Object.keys(steeringOf(model)).length === 0) return bestTokens(model, normed, context);
  const penalties = drafts.map((draft) => penaltiesOf(model, draft));
  const best = new Int32Array(normed.rows);
  const highest = new Float32Array(normed.rows).fill(-Infinity);
  await runHead(model, normed, context, {
    key: "logits",
    build: (graph, logits) => graph.output("logits", logits),
    take(tokens, rows, { logits }) {
      requireFinite(model, logits);
      for (let row = rows.start, place = 0; row < rows.end; row++) {
        for (let token = tokens.start; token < tokens.end; token++) {
          const logit = logits[place++];
          const factor = penalties[row].get(token) ?? 1;
          const score = Math.fround(logit < 0 ? logit * factor : logit / factor);
          if (factor < Infinity && score > highest[row]) [best[row], highest[row]] = [token, score];
        }
      }
    },
  });
  return best;
}
