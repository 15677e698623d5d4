// The base's own text: seeded samples from its start token, kept in the cache. A model's loss on them, less the base's,
// estimates how far it has moved from the base, with no data from the user. Kept as tokens with the base's soft
// targets, they are what self-replay trains on, and a chat model's are its answers to built-in prompts.

import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { deserialize, serialize } from "node:v8";
import { z } from "zod";
import type { Backend } from "../backend/backend.js";
import { sweepCost } from "../engine/cost.js";
import { forward } from "../engine/forward.js";
import { type SoftTargets, softTargets } from "../engine/head.js";
import { PromptTree, sequenceRows } from "../engine/prompt-tree.js";
import { longTextLimit } from "../model/architecture.js";
import { type Model, modelDigest } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { cacheFolder, digestOf, isCount, readJsonObject, writeAtomically } from "../support/files.js";
import { range } from "../support/lists.js";
import { randomFor } from "../support/random.js";
import { type Progress, type Reporter, silentReporter } from "../support/reporter.js";
import { type Chat, openChat } from "../tokenizer/chat-template.js";
import { DEFAULT_TEMPLATE, readTokenizerFiles, templatesIn } from "../tokenizer/folder.js";
import { endTokensOf } from "./decoding.js";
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

const storedSchema = z.object({ texts: z.array(z.string()) });

export interface OwnTextOptions {
  samples?: number;
  /** The most in a sample. Fewer if the model has not that many positions. */
  tokens?: number;
  seed?: number;
}

/**
 * In order of their index, so more samples extend fewer. No sample ends before its first token, which is the same as
 * drawing again. Short ones stay, as they are what the base writes; blank ones go, so there may be fewer than `samples`.
 *
 * These are texts, for any tokenizer to cut anew. That need not give the tokens that were drawn: a model may spell a word
 * in unusual pieces, and special tokens are left out.
 */
export async function ownText(
  base: Model,
  backend: Backend,
  reporter: Reporter,
  { samples = 64, tokens = 128, seed = 0 }: OwnTextOptions = {},
): Promise<string[]> {
  const { architecture, tokenizer } = base;
  const maxTokens = Math.min(tokens, architecture.maxPositions - 1, longTextLimit(architecture) - 1);
  const start = startToken(base);
  const source = [await modelDigest(base), tokenizer.digest, start, endTokensOf(base)];
  const key = digestOf([source, backend.precision, maxTokens, seed]);
  const path = join(cacheFolder(), `own-text-v${FORMAT_VERSION}`, `${key}.json`);
  const texts = storedSchema.safeParse(await readJsonObject(path).catch(() => undefined)).data?.texts ?? [];
  if (texts.length < samples) {
    const label = `the own text of ${base.name}`;
    const progress = reporter.progress(`Sampling ${label}`, (samples - texts.length) * maxTokens);
    try {
      while (texts.length < samples) {
        // These are short, so twice as many fit.
        const count = Math.min(samples - texts.length, 2 * roundSize(backend));
        const sampling = { seed, first: texts.length };
        const writing = { stop: [], maxTokens, leastTokens: 1, heldBytes: HELD_BYTES, sampling, progress };
        const prompts = new PromptTree(range(count).map(() => [start]));
        const prepared = prepareWriting(base, prompts, writing, (written) => written);
        for (const { text } of await runOnce(label, prepared, base, backend)) texts.push(wholeCharacters(text));
        // A cache that cannot be written only costs time.
        await writeAtomically(path, JSON.stringify({ texts })).catch(() => {});
      }
    } finally {
      progress.finish();
    }
  }
  const kept = texts.slice(0, samples).filter((text) => text.trim() !== "");
  if (kept.length > 0) return kept;
  throw new InputError(
    `${base.name} writes only blank text from its start token, ${tokenizer.token(start)}. Check that its tokenizer ` +
      "is its own, or use another model as the base.",
  );
}

export function roundSize({ budget }: Backend): number {
  return Math.ceil(ROUND_SHARE * budget.blockRows);
}

/** The last token may hold only some of a character's bytes. */
function wholeCharacters(text: string): string {
  return text.replace(/\uFFFD+$/, "");
}

function runOnce<Result>(label: string, prepared: Prepared<Result>, model: Model, backend: Backend): Promise<Result> {
  return measureOne({ label, identity: () => null, prepare: async () => prepared }, model, { backend });
}

// Samples as the tokens that were drawn, each with what else the model might have written there.

/** Tokens kept at each position. */
export const TARGET_WIDTH = 32;
const CHAT_PROMPTS = new URL("../../assets/chat/prompts.txt", import.meta.url);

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
  const prepared: Prepared<SoftTargets[]> = {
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
  };
  return runOnce(`the likeliest tokens of ${model.name}`, prepared, model, backend);
}

async function templateOf({ tokenizer }: Model): Promise<string | undefined> {
  return templatesIn(await readTokenizerFiles(tokenizer.directory))
    .get(DEFAULT_TEMPLATE)
    ?.toString();
}

/** Many a base has a chat template too, but does not stop where its turns end. */
export async function isChatModel(model: Model): Promise<boolean> {
  if (!(await templateOf(model))) return false;
  const { turnEnd = "" } = await openChat([model.tokenizer.directory], silentReporter);
  return endTokensOf(model).includes(model.tokenizer.vocabulary().get(turnEnd) ?? -1);
}

/** `ids` are the start token or the prompt in its template, then the `scored` ones: those drawn, and any end token. */
export interface OwnSample extends Continuation {
  targets: SoftTargets;
  prompt?: string;
  /** What was drawn, without special tokens. */
  text: string;
  ended: boolean;
}

interface SamplerOptions extends Omit<OwnTextOptions, "samples"> {
  /** The samples answer the built-in prompts in the model's template. The prompts come round again when all are used. */
  answers?: boolean;
  /** The most in a sample with its prompt. Default: the model's. */
  positions?: number;
  heldBytes?: number;
  /** For a caller that reads the rounds again. To others, a cache that cannot be written only costs time. */
  needsCache?: boolean;
}

export interface OwnSampler {
  /** The most that a sample scores. */
  maxTokens: number;
  answers: boolean;
  /** Samples `first` to `first + count`, and their file in the cache. `progress` advances by `maxTokens` for each. */
  round(
    backend: Backend,
    first: number,
    count: number,
    progress?: Progress,
  ): Promise<{ samples: OwnSample[]; path: string }>;
}

/** Undefined where the file is missing or cut short. */
export function readRound(path: string): Promise<OwnSample[] | undefined> {
  return readFile(path)
    .then(deserialize)
    .catch(() => undefined);
}

export async function ownSampler(model: Model, options: SamplerOptions = {}): Promise<OwnSampler> {
  const { architecture, tokenizer } = model;
  const { tokens = 128, seed = 0, answers = false, heldBytes = HELD_BYTES } = options;
  const chat = answers ? await openChat([tokenizer.directory], silentReporter) : undefined;
  const positions = Math.min(options.positions ?? Infinity, architecture.maxPositions, longTextLimit(architecture));
  const maxTokens = Math.min(tokens, chat ? positions >> 1 : positions - 1);
  const prompts = chat ? await chatPrompts(model, chat, positions - maxTokens) : [{ ids: [startToken(model)] }];
  const ends = [chat && tokenizer.vocabulary().get(chat.turnEnd ?? ""), ...endTokensOf(model)].filter(isCount);
  const writer = { ...model, generation: { text: "", settings: { eos_token_id: ends } } };
  // A template may write today's date, and a run that resumes tomorrow must find its samples.
  const starts = chat ? [await templateOf(model), prompts.map(({ prompt }) => prompt)] : prompts;
  let digest: Promise<string> | undefined;
  const round: OwnSampler["round"] = async (backend, first, count, progress) => {
    digest ??= modelDigest(model);
    const key = digestOf([await digest, tokenizer.digest, starts, ends, backend.precision, maxTokens, seed]);
    const path = join(cacheFolder(), `own-samples-v${FORMAT_VERSION}`, key, `${first}-${first + count}`);
    const stored = await readRound(path);
    if (stored) {
      progress?.advance(count * maxTokens);
      return { samples: stored, path };
    }
    const asked = range(count).map((index) => prompts[(first + index) % prompts.length]);
    const writing = { stop: [], maxTokens, leastTokens: 1, heldBytes, sampling: { seed, first }, progress };
    const prepared = prepareWriting(writer, new PromptTree(asked.map(({ ids }) => ids)), writing, (written) => written);
    const written = await runOnce(`the own text of ${model.name}`, prepared, writer, backend);
    const drawn = written.map(({ text, ids, ended }, index) => ({
      ...asked[index],
      ids: Int32Array.from([...asked[index].ids, ...ids, ...(ended ? [ends[0]] : [])]),
      scored: ids.length + Number(ended),
      text: wholeCharacters(text),
      ended,
    }));
    const targets = await softTargetsOf(model, drawn, backend);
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
  { samples = 64, ...options }: SamplerOptions & OwnTextOptions = {},
): Promise<OwnSample[]> {
  const { maxTokens, round } = await ownSampler(model, options);
  const progress = reporter.progress(`Sampling the own text of ${model.name}`, samples * maxTokens);
  const all: OwnSample[] = [];
  try {
    while (all.length < samples)
      all.push(
        ...(await round(backend, all.length, Math.min(samples - all.length, roundSize(backend)), progress)).samples,
      );
  } finally {
    progress.finish();
  }
  return all;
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
