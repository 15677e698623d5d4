// Self-replay: beside its windows, each step takes some of the base's own samples, with KL to the base as their loss.
// The samples are drawn before the first step and stored with their soft targets, so training holds no second model.

import type { Backend } from "../backend/backend.js";
import { isChatModel } from "../measure/decoding.js";
import { type OwnSample, type OwnSampler, ownSampler, TARGET_WIDTH } from "../measure/own-text.js";
import type { Model } from "../model/model.js";
import { COUNT, show } from "../report/numbers.js";
import { percent } from "../scoring/wording.js";
import { InputError } from "../support/errors.js";
import { cacheFolder, readSerialized } from "../support/files.js";
import { randomFor } from "../support/random.js";
import type { Reporter } from "../support/reporter.js";
import { formatBytes } from "../support/settings.js";
import { REPLAY_SAMPLE_TOKENS, type Settings } from "./recipe.js";

/** No other measure draws with this seed. Were the samples those that health scores, it would flatter the run. */
const SEED = 2 ** 32;
/** How many tokens of the text a replayed one weighs. KL has little noise and no pull at the base, so it can weigh more. */
export const REPLAY_WEIGHT = 2;
/** A sample is no longer than a step's replay, so that every step has one, but is not cut below this. */
const LEAST_SAMPLE_TOKENS = 64;
/**
 * Up to this many tokens, none repeats. Past it, the distinct tokens and the passes over them each grow as the square
 * root of the run's length: a token is sampled far more slowly than it is trained on, and on one device alone.
 */
const FRESH_TOKENS = 2 ** 18;
/** Its id, and its soft targets with their loss. */
const STORED_TOKEN_BYTES = 8 + 8 * TARGET_WIDTH;

/** Tokens are those that the base drew, without any prompt. */
export interface ReplayUse {
  share: number;
  /** Trained on over the whole run, repeats included. */
  tokens: number;
  distinctTokens: number;
  /** Whether the samples are a chat model's answers. */
  answers: boolean;
}

export interface ReplayPlan {
  use: ReplayUse;
  stepTokens: number;
  sampler: OwnSampler;
}

/** `positions` bounds a sample with its prompt. Sampling may take all the memory that training will. */
export async function replaySampler(
  base: Model,
  tokens: number,
  options: { positions?: number; repeats?: boolean } = {},
): Promise<OwnSampler> {
  const answers = await isChatModel(base);
  return ownSampler(base, { tokens, ...options, answers, seed: SEED, heldBytes: Infinity, needsCache: true });
}

/** The replay is added to a step, so a run sees the same text with it as without. */
export async function planReplay(
  base: Model,
  { selfReplay: share, replayTokens, batch }: Settings,
  { steps, window }: { steps: number; window: number },
  reporter: Reporter,
): Promise<ReplayPlan | undefined> {
  if (!share) return undefined;
  const stepTokens = Math.max(1, Math.round((batch * window * share) / (1 - share)));
  const tokens = steps * stepTokens;
  const distinctTokens = Math.min(tokens, Math.ceil(replayTokens ?? Math.sqrt(tokens * FRESH_TOKENS)));
  const length = Math.min(REPLAY_SAMPLE_TOKENS, Math.max(LEAST_SAMPLE_TOKENS, stepTokens));
  const sampler = await replaySampler(base, length, { positions: window, repeats: true });
  const { answers, maxTokens } = sampler;
  // A sampled token passes forward twice, to be drawn and for its targets. A trained one costs three such passes.
  const cost = (2 * distinctTokens) / (3 * (steps * batch * window + tokens));
  reporter.notice(
    `Self-replay adds ${show(stepTokens, COUNT)} tokens of the base's ${answers ? "answers to built-in prompts" : "own text"} ` +
      `to each step. ${show(distinctTokens, COUNT)} are sampled, up to ${maxTokens} in a sample, and ` +
      (distinctTokens < tokens
        ? `each is used ${(tokens / distinctTokens).toFixed(1)} times (--replay-tokens samples more). `
        : "none repeats. ") +
      `Sampling takes ${percent(cost)} of the training's arithmetic, at a lower speed, and ` +
      `${formatBytes(distinctTokens * STORED_TOKEN_BYTES)} of the cache, where later runs find it.`,
  );
  return { use: { share, tokens, distinctTokens, answers }, stepTokens, sampler };
}

/** The sampler's first samples that score `tokens` in all. Each comes with the file of its round, and its place there. */
export async function* replaySamples(
  sampler: OwnSampler,
  tokens: number,
  backend: Backend,
  reporter: Reporter,
): AsyncGenerator<{ sample: OwnSample; path: string; place: number }> {
  const progress = reporter.progress(`Sampling the base's ${sampler.answers ? "answers" : "own text"}`, tokens);
  let [first, done, shown] = [0, 0, 0];
  try {
    while (done < tokens) {
      // A round counts a short sample as a whole one, so it may run ahead, and the next then catches up.
      let hoped = done;
      const advance = (units: number): void => {
        hoped += units;
        const further = Math.max(0, Math.min(hoped, tokens) - shown);
        shown += further;
        progress.advance(further);
      };
      const { samples, path } = await sampler.round(backend, first, Infinity, { advance, finish() {} });
      first += samples.length;
      for (const [place, sample] of samples.entries()) {
        if (done >= tokens) return;
        done += sample.scored;
        yield { sample, path, place };
      }
    }
  } finally {
    progress.finish();
  }
}

/** `step` counts from 1. */
export type ReplayStream = (step: number) => Promise<OwnSample[]>;

/**
 * The samples stand in a ring, which the run's seed enters at one of them. They are independent draws, and so need no
 * shuffling. A step takes whole those that start within its tokens. Only one round is in memory, and the backend is
 * not needed again.
 */
export async function openReplayStream(
  { use, stepTokens, sampler }: ReplayPlan,
  seed: number,
  backend: Backend,
  reporter: Reporter,
): Promise<ReplayStream> {
  const ring: { path: string; place: number; start: number }[] = [];
  let total = 0;
  for await (const { sample, ...where } of replaySamples(sampler, use.distinctTokens, backend, reporter)) {
    ring.push({ ...where, start: total });
    total += sample.scored;
  }
  const entry = ring[randomFor("self-replay", seed).below(ring.length)].start;
  /** How many samples start before the end of this step, through all passes. */
  const countAfter = (step: number): number => {
    const position = entry + step * stepTokens;
    let [low, high] = [0, ring.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (ring[middle].start < position % total) low = middle + 1;
      else high = middle;
    }
    return Math.floor(position / total) * ring.length + low;
  };
  let held: { path: string; samples?: OwnSample[] } | undefined;
  return async (step) => {
    const taken: OwnSample[] = [];
    for (let index = countAfter(step - 1), end = countAfter(step); index < end; index++) {
      const { path, place } = ring[index % ring.length];
      if (held?.path !== path) held = { path, samples: await readSerialized(path) };
      if (!held.samples) {
        throw new InputError(
          `The samples for self-replay have gone from ${cacheFolder()}. Run the same command again: it draws them ` +
            "anew, and resumes from the last checkpoint.",
        );
      }
      taken.push(held.samples[place]);
    }
    return taken;
  };
}
