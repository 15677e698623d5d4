// How a model picks each token and where it stops: its generation_config.json as transformers follows it without
// sampling, or a seeded draw from its plain distribution, and stop strings as lm-evaluation-harness finds them.

import { z } from "zod";
import type { RunContext } from "../engine/forward.js";
import { bestTokens, type Normed, requireFinite, runHead } from "../engine/head.js";
import { GENERATION_FILE, type Model } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { listText } from "../support/lists.js";
import type { Random } from "../support/random.js";

/** `turnEnd` closes an answer in the chat template of the prompts, and is not one of this model's end tokens. */
export type GeneratingModel = Model & { turnEnd?: string };

/** A text as it is being written. */
export interface Draft {
  prompt: ArrayLike<number>;
  ids: number[];
  /** No end token comes before it has so many. */
  leastTokens?: number;
  /** With this its tokens are drawn at temperature 1, and generation_config.json steers nothing. */
  random?: Random;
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
function penaltiesOf(model: Model, { prompt, ids, leastTokens = 0, random }: Draft): Map<unknown, number> {
  const { repetition_penalty: penalty, no_repeat_ngram_size: size, ...steering } = random ? {} : steeringOf(model);
  const all = Array.from(prompt).concat(ids);
  const banned: unknown[] = [...(steering.suppress_tokens ?? [])];
  if (ids.length === 0) banned.push(...(steering.begin_suppress_tokens ?? []));
  if (ids.length < Math.max(leastTokens, steering.min_new_tokens ?? (steering.min_length ?? 0) - prompt.length))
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
  const penalties = drafts.map((draft) => penaltiesOf(model, draft));
  const keys = drafts.map(({ random }) => random && Int32Array.of(random.below(2 ** 31), random.below(2 ** 31)));
  if (!keys.some(Boolean) && penalties.every(({ size }) => size === 0)) return bestTokens(model, normed, context);
  const leaders = drafts.map((): Leader => ({ token: 0, score: -Infinity }));
  await runHead(model, normed, context, {
    key: "logits",
    build(graph, logits) {
      graph.output("total", graph.reduce("ReduceSum", logits, 1));
      graph.output("logits", logits);
    },
    take({ start, end }, rows, result) {
      requireFinite(model, result.total);
      for (let row = rows.start, place = 0; row < rows.end; row++, place += end - start) {
        const logits = result.logits.subarray(place, place + end - start);
        for (const [token, factor] of penalties[row]) {
          if (typeof token !== "number" || token < start || token >= end) continue;
          const logit = logits[token - start];
          logits[token - start] = factor === Infinity ? -Infinity : logit < 0 ? logit * factor : logit / factor;
        }
        const key = keys[row];
        if (key) raceWithNoise(leaders[row], logits, start, key);
        else race(leaders[row], logits, start);
      }
    },
  });
  return Int32Array.from(leaders, ({ token }) => token);
}

/** The best token of a row in the slices of the vocabulary so far. */
interface Leader {
  token: number;
  score: number;
}

function race(leader: Leader, logits: Float32Array, firstToken: number): void {
  for (let place = 0; place < logits.length; place++)
    if (logits[place] > leader.score) [leader.token, leader.score] = [firstToken + place, logits[place]];
}

/**
 * The largest of logit + Gumbel noise is a draw from the softmax. The noise is a hash of the key and the token, so it
 * does not depend on the slices. Rounding changes a draw only where the best two nearly tie; a draw by cumulative sums
 * would move whenever it fell among the rare tokens.
 */
function raceWithNoise(leader: Leader, logits: Float32Array, firstToken: number, key: Int32Array): void {
  const [first, second] = key;
  let { score: highest } = leader;
  for (let place = 0; place < logits.length; place++) {
    const bits = scramble(scramble((firstToken + place) ^ first) ^ second);
    // The leading zeros bound the noise, which spares nearly all the logarithms.
    if (logits[place] + (Math.clz32(bits) + 1) * Math.LN2 <= highest) continue;
    const score = logits[place] - Math.log(-Math.log1p(-((bits >>> 0) + 0.5) / 2 ** 32));
    if (score > highest) [leader.token, highest] = [firstToken + place, score];
  }
  leader.score = highest;
}

/** MurmurHash3's last step: each bit of the word flips about half of the result's. */
function scramble(word: number): number {
  const once = Math.imul(word ^ (word >>> 16), 0x85ebca6b);
  const twice = Math.imul(once ^ (once >>> 13), 0xc2b2ae35);
  return twice ^ (twice >>> 16);
}
