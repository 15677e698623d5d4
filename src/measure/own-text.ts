// The base's own text: seeded samples from its start token, kept in the cache. A model's loss on them, less the base's,
// estimates how far it has moved from the base, with no data from the user. Kept as tokens with the base's soft
// targets, they are what self-replay trains on, and a chat model's are its answers to built-in prompts.

import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { serialize } from "node:v8";
import type { Backend } from "../backend/backend.js";
import { sweepCost } from "../engine/cost.js";
import { forward } from "../engine/forward.js";
import { type SoftTargets, softTargets } from "../engine/head.js";
import { PromptTree, sequenceRows } from "../engine/prompt-tree.js";
import { longTextLimit } from "../model/architecture.js";
import { type Model, modelDigest } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { cacheFolder, digestOf, isCount, readSerialized, writeAtomically } from "../support/files.js";
import { range } from "../support/lists.js";
import { randomFor } from "../support/random.js";
import { type Progress, type Reporter, withProgress } from "../support/reporter.js";
import type { Chat } from "../tokenizer/chat-template.js";
import { DEFAULT_TEMPLATE } from "../tokenizer/folder.js";
import { chatOf, endTokensOf, templatesOf, turnEndOf, withGeneration } from "./decoding.js";
import { prepareWriting } from "./generation.js";
import { measureOne, type Prepared } from "./measurement.js";
import { type Continuation, startToken } from "./scoring.js";

/** Also changes when the same seed would give other samples. */
const FORMAT_VERSION = 1;
/**
 * The samples that are written together, and then saved, as a share of the rows that a layer takes in one run. On two
 * cores that is 32: twice as many are a tenth faster, but their keys and values take twice the memory.
 */
const ROUND_SHARE = 1 / 32;
/** A check must not take the memory of a large model. This holds a small one whole, which halves its time. */
const HELD_BYTES = 6e8;
/** Tokens kept at each position. */
export const TARGET_WIDTH = 32;
/** One sample in so many repeats itself, if it fills this much of its room. */
const REPEATED = { every: 4, filling: 0.78 };
const CHAT_PROMPTS = new URL("../../assets/chat/prompts.txt", import.meta.url);

/** `ids` are the start token or the prompt in its template, then the `scored` ones: those drawn, and any end token. */
export interface OwnSample extends Continuation {
  /** What else the model might have written at each of them. */
  targets: SoftTargets;
  prompt?: string;
  /** What was drawn, without special tokens. */
  text: string;
  ended: boolean;
}

interface SamplerOptions {
  /** The most in a sample. Fewer if the model has not that many positions. */
  tokens?: number;
  seed?: number;
  /** The samples answer the built-in prompts in the model's template. The prompts come round again when all are used. */
  answers?: boolean;
  /** The most in a sample with its prompt. Default: the model's. */
  positions?: number;
  heldBytes?: number;
  /** For a caller that reads the rounds again. To others, a cache that cannot be written only costs time. */
  needsCache?: boolean;
  /** The samples lack their `targets`, and so come in rounds of twice the size. */
  isTextOnly?: boolean;
  /** For training. In some samples the ids' second half repeats the first, since drawn text seldom calls for copying. */
  repeats?: boolean;
}

export interface OwnSampler {
  /** The most that a sample scores. */
  maxTokens: number;
  answers: boolean;
  /**
   * The samples from `first` on, at most `most`, and their file in the cache. `progress` advances by `maxTokens` for each.
   * No sample ends before its first token, which is the same as drawing again.
   */
  round(
    backend: Backend,
    first: number,
    most: number,
    progress: Progress,
  ): Promise<{ samples: OwnSample[]; path: string }>;
}

export async function ownSampler(model: Model, options: SamplerOptions): Promise<OwnSampler> {
  const { architecture, tokenizer } = model;
  const { tokens = 128, seed = 0, answers = false, heldBytes = HELD_BYTES, isTextOnly } = options;
  const repeats = options.repeats && !answers;
  const chat = answers ? await chatOf(model) : undefined;
  const positions = Math.min(options.positions ?? Infinity, architecture.maxPositions, longTextLimit(architecture));
  const maxTokens = Math.min(tokens, chat ? positions >> 1 : positions - 1);
  const prompts = chat ? await chatPrompts(model, chat, positions - maxTokens) : [{ ids: [startToken(model)] }];
  const ends = [chat && (await turnEndOf(model)), ...endTokensOf(model)].filter(isCount);
  const writer = withGeneration(model, { eos_token_id: ends });
  // A template may write today's date, and a run that resumes tomorrow must find its samples.
  const template = chat && String((await templatesOf(model)).get(DEFAULT_TEMPLATE));
  const starts = chat ? [template, prompts.map(({ prompt }) => prompt)] : prompts;
  const folder = join(cacheFolder(), `own-${isTextOnly ? "text" : "samples"}-v${FORMAT_VERSION}`);
  let digest: Promise<string> | undefined;
  const round: OwnSampler["round"] = async (backend, first, most, progress) => {
    const count = Math.min(most, (isTextOnly ? 2 : 1) * Math.ceil(ROUND_SHARE * backend.budget.blockRows));
    digest ??= modelDigest(model);
    const key = digestOf([await digest, tokenizer.digest, starts, ends, backend.precision, maxTokens, seed]);
    const path = join(folder, key, `${first}-${first + count}${repeats ? "-repeating" : ""}`);
    const stored = await readSerialized<OwnSample[]>(path);
    if (stored) {
      progress.advance(count * maxTokens);
      return { samples: stored, path };
    }
    const asked = range(count).map((index) => prompts[(first + index) % prompts.length]);
    const writing = { stop: [], maxTokens, leastTokens: 1, heldBytes, sampling: { seed, first }, progress };
    const tree = new PromptTree(asked.map(({ ids }) => ids));
    const prepare = async () => prepareWriting(writer, tree, writing, (written) => written);
    const written = await measureOne({ label: `the own text of ${model.name}`, prepare }, writer, { backend });
    const drawn = written.map(({ text, ids, ended }, index) => ({
      ...asked[index],
      ids: Int32Array.from([...asked[index].ids, ...ids, ...(ended ? [ends[0]] : [])]),
      scored: ids.length + Number(ended),
      // The last token may hold only some of a character's bytes.
      text: text.replace(/\uFFFD+$/, ""),
      ended,
    }));
    for (const [index, { ids, scored }] of drawn.entries()) {
      if (repeats && (first + index) % REPEATED.every === 0 && scored > REPEATED.filling * maxTokens)
        ids.copyWithin(1 + (scored >> 1), 1);
    }
    const targets = isTextOnly ? [] : await softTargetsOf(model, drawn, backend);
    const samples = drawn.map((sample, index) => ({ ...sample, targets: targets[index] }));
    await writeAtomically(path, serialize(samples)).catch((error: unknown) => {
      if (options.needsCache) throw error;
    });
    return { samples, path };
  };
  return { maxTokens, answers, round };
}

/** In order of their index, so more samples extend fewer. */
export async function ownSamples(
  model: Model,
  backend: Backend,
  reporter: Reporter,
  { samples = 64, ...options }: SamplerOptions & { samples?: number } = {},
): Promise<OwnSample[]> {
  const { maxTokens, round } = await ownSampler(model, options);
  return withProgress(reporter, `Sampling the own text of ${model.name}`, samples * maxTokens, async (progress) => {
    const all: OwnSample[] = [];
    while (all.length < samples)
      all.push(...(await round(backend, all.length, samples - all.length, progress)).samples);
    return all;
  });
}

/**
 * The samples as texts, for any tokenizer to cut anew. That need not give the tokens that were drawn: a model may spell a
 * word in unusual pieces, and special tokens are left out. Short ones stay, as they are what the base writes; blank ones go.
 */
export async function ownText(...[base, backend, reporter, options]: Parameters<typeof ownSamples>): Promise<string[]> {
  const texts = textsOf(await ownSamples(base, backend, reporter, { ...options, isTextOnly: true }));
  if (texts.length > 0) return texts;
  throw new InputError(
    `${base.name} writes only blank text from its start token, ${base.tokenizer.token(startToken(base))}. Check that ` +
      "its tokenizer is its own, or use another model as the base.",
  );
}

/** Without the blank ones. */
export function textsOf(samples: readonly OwnSample[]): string[] {
  return samples.flatMap(({ text }) => (text.trim() ? text : []));
}

/** For the last `scored` tokens of each text. They depend on nothing else that is asked with it. */
export function softTargetsOf(
  model: Model,
  texts: readonly Continuation[],
  backend: Backend,
  width = TARGET_WIDTH,
): Promise<SoftTargets[]> {
  const prompts = new PromptTree(texts.map(({ ids }) => ids.subarray(0, -1)));
  // In (0, 1], on a grid whose sums float32 holds exactly.
  const random = randomFor("soft targets");
  const ofTokens = new Float32Array(model.architecture.vocabularySize).map(() => (1 + random.below(2 ** 23)) / 2 ** 23);
  const prepare = async (): Promise<Prepared<SoftTargets[]>> => ({
    cost: (models, budget) => sweepCost(models, prompts, budget, { scoredRows: prompts.rowCount }),
    async run(models, context, deliver) {
      const found: SoftTargets[] = [];
      await forward(models, prompts, context, ({ text }) => ({
        async onOutput(_members, buffer) {
          const ofRows = new Float32Array(text.tokens.length);
          for (const [row, token] of text.tokens.entries())
            ofRows[row] = ((ofRows[text.parents[row]] ?? 0) + ofTokens[token]) % 1;
          const all = await softTargets(model, { buffer, rows: ofRows.length }, { width, ofRows, ofTokens }, context);
          for (const { index, lastRow } of text.sequences) {
            const rows = sequenceRows(text, lastRow, texts[index].scored);
            const cells = new Int32Array(rows.length * width).map(
              (_, at) => rows[Math.floor(at / width)] * width + (at % width),
            );
            found[index] = {
              width,
              tokens: cells.map((cell) => all.tokens[cell]),
              shares: Float32Array.from(cells, (cell) => all.shares[cell]),
              nats: Float32Array.from(rows, (row) => all.nats[row]),
            };
          }
        },
      }));
      await deliver(0, found);
    },
  });
  return measureOne({ label: `the likeliest tokens of ${model.name}`, prepare }, model, { backend });
}

/** Those of up to `room` tokens, shuffled, so that a few are as varied as all. */
async function chatPrompts(model: Model, chat: Chat, room: number): Promise<{ ids: number[]; prompt?: string }[]> {
  const lines = (await readFile(CHAT_PROMPTS, "utf8")).split(/\r?\n/).filter(Boolean);
  const prompts = lines.map((line) => line.replaceAll("\\n", "\n"));
  randomFor("chat prompts").shuffle(prompts);
  // A template writes its own start token.
  const encoded = await model.tokenizer.encode(
    prompts.map((content) => chat([{ role: "user", content }])),
    "plain",
  );
  const fitting = encoded.flatMap((ids, index) => (ids.length <= room ? { ids, prompt: prompts[index] } : []));
  if (2 * fitting.length >= prompts.length) return fitting;
  throw new InputError(
    `In the chat template of ${model.name}, most built-in prompts take over ${room} tokens, which leaves no room for ` +
      "their answers. Use a longer --window, or a model with more positions.",
  );
}
