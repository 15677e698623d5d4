// How a model picks each token and where it stops: its generation_config.json as transformers follows it without
// sampling, or a seeded draw from its plain distribution, and stop strings as lm-evaluation-harness finds them.

import { z } from "zod";
import { type Inputs, listOf, rowsOfWidth, type Span } from "../backend/backend.js";
import { release } from "../backend/onnx/sessions.js";
import type { RunContext } from "../engine/forward.js";
import { type Normed, requireFinite, runHead } from "../engine/head.js";
import type { Graph, Value } from "../graph/graph.js";
import { GENERATION_FILE, type Model } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { cached, listText } from "../support/lists.js";
import type { Random } from "../support/random.js";
import { silentReporter } from "../support/reporter.js";
import { type Chat, openChat } from "../tokenizer/chat-template.js";
import { DEFAULT_TEMPLATE, readTokenizerFiles, templatesIn } from "../tokenizer/folder.js";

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

type Steering = z.output<typeof steeringSchema>;

/** Only the settings that are not idle. */
export function steeringOf({ name, generation }: Model): Steering {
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

/** transformers ends a text at these alone, whatever the tokenizer names. */
export function declaredEndsOf({ generation, config }: Model): unknown[] {
  return [(generation?.settings ?? config).eos_token_id ?? []].flat();
}

/** The model as if these were all of its generation_config.json. */
export function withGeneration(model: Model, settings: Record<string, unknown>): Model {
  return { ...model, generation: { text: "", settings } };
}

/** Its chat templates, by the names of their files. */
export async function templatesOf({ tokenizer }: Model): Promise<ReturnType<typeof templatesIn>> {
  return templatesIn(await readTokenizerFiles(tokenizer.directory));
}

/** Undefined for a model without a chat template. */
export async function chatOf(model: Model): Promise<Chat | undefined> {
  const hasOne = (await templatesOf(model)).has(DEFAULT_TEMPLATE);
  return hasOne ? openChat([model.tokenizer.directory], silentReporter) : undefined;
}

/** The token that closes an answer in its chat template, if it has both. */
export async function turnEndOf(model: Model): Promise<number | undefined> {
  return model.tokenizer.vocabulary().get((await chatOf(model))?.turnEnd ?? "");
}

/** Many a base has a chat template too, but does not stop where its turns end. */
export async function isChatModel(model: Model): Promise<boolean> {
  return endTokensOf(model).includes((await turnEndOf(model)) ?? -1);
}

function stopsOf({ turnEnd }: GeneratingModel, stop: readonly string[]): string[] {
  return [...stop, turnEnd ?? ""].filter(Boolean);
}

/** The stop strings that hold a special token, or are part of one. The answer's text leaves such tokens out. */
async function specialStopsOf(model: GeneratingModel, stop: readonly string[]): Promise<string[]> {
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

/** Says after each token whether a text has reached a stop string, and cuts it there. */
export class Stops {
  private readonly mayEnd = new Map<number, Promise<boolean>>();
  private readonly all: string[];
  private special?: Promise<string[]>;

  constructor(
    private readonly model: GeneratingModel,
    stop: readonly string[],
  ) {
    this.all = stopsOf(model, stop);
  }

  /** Up to the first stop string, and without special tokens. */
  async textOf(ids: number[]): Promise<{ text: string; isStopped: boolean }> {
    const text = await this.model.tokenizer.decode(ids, { skipSpecial: true });
    const end = Math.min(...this.all.filter((mark) => text.includes(mark)).map((mark) => text.indexOf(mark)));
    return { text: text.slice(0, end), isStopped: end < Infinity };
  }

  async isReached(ids: number[]): Promise<boolean> {
    const token = ids[ids.length - 1];
    if (this.all.length === 0 || !(await cached(this.mayEnd, token, () => this.mayEndOne(token)))) return false;
    if ((await this.textOf(ids)).isStopped) return true;
    this.special ??= specialStopsOf(this.model, this.all);
    const special = await this.special;
    const spelled = special.length > 0 ? await this.model.tokenizer.decode(ids) : "";
    return special.some((mark) => spelled.includes(mark));
  }

  /** Most tokens cannot, which spares decoding the whole text. Alone, one may lose a space, or be part of a character. */
  private async mayEndOne(token: number): Promise<boolean> {
    const text = await this.model.tokenizer.decode([token]);
    return !text || text.includes("\uFFFD") || this.all.some((mark) => ` ${text}`.includes(mark.slice(-1)));
  }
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
function penaltiesOf(model: Model, { prompt, ids, leastTokens = 0 }: Draft, steering: Steering): Map<unknown, number> {
  const { repetition_penalty: penalty, no_repeat_ngram_size: size } = steering;
  const all = penalty || size ? Array.from(prompt).concat(ids) : [];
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

/** Takes `places` among the logits, and for each a `factor` and an `offset`. */
function penalized(graph: Graph, logits: Value): Value {
  const [flat, places] = [graph.reshape(logits, [-1, 1]), graph.input("places", "int32")];
  const [picked, factors] = [graph.gather(flat, places), graph.input("factors")];
  const above = graph.apply("Relu", [picked]);
  const moved = graph.add(graph.divide(above, factors), graph.multiply(graph.subtract(picked, above), factors));
  const changes = graph.add(graph.subtract(moved, picked), graph.input("offsets"));
  return graph.apply("Reshape", [graph.apply("AddRows", [flat, places, changes]), graph.apply("Shape", [logits])]);
}

function penaltyInputs(penalties: Map<unknown, number>[], { start, end }: Span): Inputs {
  // The first entry changes nothing, so that no list is empty.
  const [places, factors, offsets] = [[0], [1], [0]];
  for (const [row, own] of penalties.entries()) {
    for (const [token, factor] of own) {
      if (typeof token !== "number" || token < start || token >= end) continue;
      places.push(row * (end - start) + token - start);
      factors.push(factor === Infinity ? 1 : factor);
      offsets.push(factor === Infinity ? -Infinity : 0);
    }
  }
  const column = (values: number[]): Inputs[string] => rowsOfWidth(Float32Array.from(values), 1);
  return { places: listOf(Int32Array.from(places)), factors: column(factors), offsets: column(offsets) };
}

/** The next token of each row; ties go to the first. `drafts` has one for each row, and all are sampled or none. */
export async function nextTokens(
  model: Model,
  normed: Normed,
  drafts: readonly Draft[],
  context: RunContext,
): Promise<Int32Array> {
  const keys = Int32Array.from(
    drafts.flatMap(({ random }) => (random ? [random.below(2 ** 31), random.below(2 ** 31)] : [])),
  );
  const steering = keys.length > 0 ? {} : steeringOf(model);
  const penalties = drafts.map((draft) => penaltiesOf(model, draft, steering));
  const isPenalized = penalties.some(({ size }) => size > 0);
  // In main memory the loop below is the faster, since it skips most logarithms. A device sends only its winners.
  const draws = keys.length === 0 ? null : context.backend.budget.memoryFlag === "--memory" ? "here" : "on the device";
  const leaders = drafts.map((): Leader => ({ token: 0, score: -Infinity }));
  await runHead(model, normed, context, {
    key: `next tokens ${isPenalized} ${draws}`,
    build(graph, plain) {
      // ReduceMax may pass over a NaN, and a sum does not.
      const total = graph.reduce("ReduceSum", plain, 1);
      const logits = isPenalized ? penalized(graph, plain) : plain;
      if (draws === "here") {
        graph.output("total", total);
        return graph.output("logits", logits);
      }
      const scores = draws
        ? graph.apply("Noise", [logits, ...["keys", "firstToken"].map((name) => graph.input(name, "int32"))])
        : logits;
      const best = graph.toFloat(graph.apply("ArgMax", [scores], { axis: 1 }));
      // As one output, since each read waits for the device.
      graph.output("winners", graph.concat([total, graph.reduce("ReduceMax", scores, 1), best], 1));
    },
    inputsOf: (tokens, { start, end }) => ({
      ...(isPenalized && penaltyInputs(penalties.slice(start, end), tokens)),
      keys: rowsOfWidth(keys.subarray(2 * start, 2 * end), 2),
      firstToken: listOf(Int32Array.of(tokens.start)),
    }),
    take({ start, end }, rows, { total, logits, winners }) {
      requireFinite(model, total ?? winners.filter((_, at) => at % 3 === 0));
      for (let row = rows.start, at = 0; row < rows.end; row++, at++) {
        if (logits) {
          const own = logits.subarray(at * (end - start), (at + 1) * (end - start));
          raceWithNoise(leaders[row], own, start, keys.subarray(2 * row));
        } else if (winners[3 * at + 1] > leaders[row].score) {
          leaders[row] = { token: start + winners[3 * at + 2], score: winners[3 * at + 1] };
        }
      }
      // Left to the garbage collector, a step's logits would soon set off a full collection.
      if (logits) release(logits.buffer);
    },
  });
  return Int32Array.from(leaders, ({ token }) => token);
}

/** The best token of a row in the slices of the vocabulary so far. */
interface Leader {
  token: number;
  score: number;
}

/**
 * The largest of logit + Gumbel noise is a draw from the softmax. The noise is a hash of the key and the token, so it
 * does not depend on the slices. Rounding changes a draw only where the best two nearly tie; a draw by cumulative sums
 * would move whenever it fell among the rare tokens. The torch engine's `Noise` makes the same noise.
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
