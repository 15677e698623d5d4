// The base's own text: seeded samples from its start token, kept in the cache. A model's loss on them, less the base's,
// estimates how far it has moved from the base, with no data from the user.

import { join } from "node:path";
import { z } from "zod";
import type { Backend } from "../backend/backend.js";
import { PromptTree } from "../engine/prompt-tree.js";
import { longTextLimit } from "../model/architecture.js";
import { type Model, modelDigest } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { cacheFolder, digestOf, readJsonObject, writeAtomically } from "../support/files.js";
import { range } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { endTokensOf } from "./decoding.js";
import { prepareWriting } from "./generation.js";
import { measureOne } from "./measurement.js";
import { startToken } from "./scoring.js";

/** Also changes when the same seed would give other samples. */
const FORMAT_VERSION = 1;

/**
 * The samples that are written together, and then saved, as a share of the rows that a layer takes in one run. On two
 * cores that is 32: twice as many would be little faster, and their keys and values take twice the memory.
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
        const count = Math.min(samples - texts.length, Math.ceil(ROUND_SHARE * backend.budget.blockRows));
        const sampling = { seed, first: texts.length };
        const writing = { stop: [], maxTokens, leastTokens: 1, heldBytes: HELD_BYTES, sampling, progress };
        const prompts = new PromptTree(range(count).map(() => [start]));
        const prepared = prepareWriting(base, prompts, writing, (written) => written);
        const round = { label, identity: () => [key, sampling, count], prepare: async () => prepared };
        // The last token may hold only some of a character's bytes.
        for (const { text } of await measureOne(round, base, { backend })) texts.push(text.replace(/\uFFFD+$/, ""));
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
