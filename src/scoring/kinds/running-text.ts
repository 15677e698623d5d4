// What a model does with text that goes on: whether it still predicts the base's own, stops in the middle of a passage,
// repeats itself, or leaves the language. All but the first are checked in each language whose text is given, too.

import { firstBytes, sentenceEndsIn } from "../../data/running-text.js";
import { underBaseRules } from "../../measure/base-rules.js";
import { endTokensOf, withGeneration } from "../../measure/decoding.js";
import { prepareGeneration } from "../../measure/generation.js";
import { lossMeasurement } from "../../measure/loss.js";
import { defineMeasurement, type Measurement, onChanged } from "../../measure/measurement.js";
import type { LossRecord } from "../../measure/records.js";
import { prepareScoring, startToken } from "../../measure/scoring.js";
import type { Model } from "../../model/model.js";
import { digestOf } from "../../support/files.js";
import { cached, evenlySpaced, range, sum } from "../../support/lists.js";
import { checkKind, checkOutcome, NO_LANGUAGE, type OutcomeKind, type SuiteData } from "../kind.js";
import { lossSample } from "./loss.js";

const [PASSAGES, PROMPT_BYTES, WRITTEN_TOKENS] = [32, 80, 40];
/** Of weights, while a check writes. Its texts are short, so holding more would buy seconds with much memory. */
export const HELD_BYTES = 2.5e8;
/** A sentence's end counts if it has this much text on either side. */
const CONTEXT_CHARACTERS = 24;
/** A text loops if fewer than this share of its runs of so many characters are distinct. */
const [DISTINCT_SHARE, RUN_CHARACTERS] = [0.6, 8];
/**
 * A text of n characters may be in any language that the detector weighs within `slack` over √n of its best guess: a fixed
 * weight that suits passages takes a third of English texts of 30 characters for others. Two texts share a language if
 * one of them may be in any of the best `guesses` for the other.
 */
export const LANGUAGE_RULE = { slack: 2.5, guesses: 2 };

export const forgetting: OutcomeKind<LossRecord> = {
  kinds: ["forgetting"],
  checkIds: () => ["forgetting"],
  measurements: ({ ownText, base }) =>
    ownText
      ? [[NO_LANGUAGE, lossMeasurement(ownText, { base, allowsUnknown: true, label: "the base's own text" })]]
      : [],
  scorer: (name, base) => ({
    outcome: checkOutcome("forgetting", name, base[name].nats.length),
    measure: (record) => ({ sample: lossSample(record) }),
  }),
  traits: () => ({
    name: "loss on the base's own text",
    unit: "bits per byte",
    direction: -1,
    item: "passage",
    limits: {
      ...{ isRelative: true, worse: 0.03, broken: 0.2 },
      advice: "It has lost some of what the base knew: repair it, or train with --self-replay 0.2.",
    },
  }),
};

export const STOPPING_LIMITS = { worse: 0.05, broken: 0.2, baseFailsAt: 0.3 };

/** A record is each passage's chance of an end token. */
export const stopping = checkKind<number[]>("stopping", {
  measurements: (data) => textsOf(data).map(([name, passages]) => [name, stoppingMeasurement(passages, data.base)]),
  items: (chances) => chances,
  limits: {
    ...{ ...STOPPING_LIMITS, isTaught: true },
    advice:
      "It ends its text in the middle of a passage, as a model does that was shown an end token after every line: " +
      "repair it, or train again on running text.",
  },
});

/** What a model wrote after a prompt. */
export interface Written {
  prompt: string;
  text: string;
  loops: boolean;
  leavesLanguage: boolean;
}

export const loops = checkKind<Written[]>("loops", {
  measurements: continuationsOf,
  items: (written) => written.map((own) => Number(own.loops)),
  limits: {
    ...{ worse: 0.15, broken: 0.5, baseFailsAt: 0.5 },
    advice: "It repeats itself: repair it, take an earlier checkpoint, or train with --self-replay 0.2.",
  },
});

export const language = checkKind<Written[]>("language", {
  measurements: continuationsOf,
  items: (written) => written.map((own) => Number(own.leavesLanguage)),
  limits: {
    ...{ worse: 0.1, broken: 0.2, baseFailsAt: 0.5 },
    advice:
      "It drifts out of the prompt's language: repair it, or train with --self-replay 0.2 or that language in the mix.",
  },
});

function textsOf({ ownText, passages }: SuiteData): [string, readonly string[]][] {
  return ownText ? [[NO_LANGUAGE, ownText], ...passages] : [];
}

/** Each passage up to the end of its first sentence that more text follows. */
export function stoppingContexts(passages: readonly string[]): string[] {
  const contexts = passages.flatMap((text) => {
    const end = sentenceEndsIn(text).find((at) => Math.min(at, text.length - at) >= CONTEXT_CHARACTERS);
    return end ? text.slice(0, end) : [];
  });
  return evenlySpaced(contexts, PASSAGES);
}

/** With `only`, the other end tokens do not count. */
export function stoppingMeasurement(
  passages: readonly string[],
  base: Model | undefined,
  only?: string,
): Measurement<number[]> {
  const contexts = stoppingContexts(passages);
  const endsOf = (model: Model): number[] =>
    [...new Set(only === undefined ? endTokensOf(model) : [model.tokenizer.vocabulary().get(only)])].filter(
      (id) => typeof id === "number",
    );
  return {
    label: "stopping",
    identity: (model) => ["stopping", digestOf(contexts), startToken(model, base), endsOf(model)],
    async prepare(model) {
      const [ends, room] = [endsOf(model), model.architecture.maxPositions - 1];
      const requests = (await model.tokenizer.encode(contexts, "plain")).flatMap((ids) =>
        ends.map((end) => ({ ids: Int32Array.from([startToken(model, base), ...ids.slice(-room), end]), scored: 1 })),
      );
      return prepareScoring(requests, (logs) =>
        contexts.map((_, at) =>
          Math.min(1, sum(logs.subarray(at * ends.length, (at + 1) * ends.length).map(Math.exp))),
        ),
      );
    },
  };
}

/** `loops` and `language` read the same continuations. */
const continuations = new WeakMap<SuiteData, [string, Measurement<Written[]>][]>();

function continuationsOf(data: SuiteData): [string, Measurement<Written[]>][] {
  return cached(continuations, data, () =>
    textsOf(data).map(([name, passages]) => [name, continuationMeasurement(passages, data.base)]),
  );
}

/** The likeliest tokens, with no penalty and no end token, so that neither can hide a loop. */
function continuationMeasurement(passages: readonly string[], base: Model | undefined): Measurement<Written[]> {
  const measurement = defineMeasurement<Written[]>({
    label: "continuations",
    identity: () => ["continuations", digestOf(passages), PASSAGES, PROMPT_BYTES, WRITTEN_TOKENS, LANGUAGE_RULE],
    async prepare(first) {
      const leaves = await languageJudge();
      const chosen = passagesToContinue(passages);
      const prompts = chosen.map(promptOf);
      const maxTokens = Math.min(WRITTEN_TOKENS, first.architecture.maxPositions >> 1);
      const plain = (model: Model): Model => withGeneration(model, { min_new_tokens: maxTokens });
      const writing = { stop: [], maxTokens, heldBytes: HELD_BYTES };
      const judged = ({ text }: { text: string }, at: number): Written => {
        return { prompt: prompts[at], text, loops: isLoop(text), leavesLanguage: leaves(chosen[at], text) };
      };
      const prepared = prepareGeneration(plain(first), "continuations", prompts, writing, (all) => all.map(judged));
      return onChanged(await prepared, plain);
    },
  });
  return underBaseRules(measurement, base, { mode: "prompt" });
}

/** Code, tables and the like have no language to keep. */
export function passagesToContinue(passages: readonly string[]): string[] {
  const prose = passages.filter(
    (text) => text.length > PROMPT_BYTES && /^[\p{L}\p{M}\s\p{P}]*$/u.test(promptOf(text).replace(/\d/g, "")),
  );
  return evenlySpaced(prose.length > 1 ? prose : passages, PASSAGES);
}

/** It ends with a whole word, where the script has spaces. */
export function promptOf(passage: string): string {
  const start = firstBytes(passage.trimStart(), PROMPT_BYTES);
  return start.replace(/\s+\S{0,20}$/, "") || start;
}

export function isLoop(text: string): boolean {
  const characters = [...text];
  const runs = range(Math.max(0, characters.length - RUN_CHARACTERS + 1)).map((at) =>
    characters.slice(at, at + RUN_CHARACTERS).join(""),
  );
  return new Set(runs).size < DISTINCT_SHARE * runs.length;
}

/** Whether `written` clearly shares no language with `given`, which is a text or the codes of its possible languages. */
export async function languageJudge(): Promise<(given: string | string[], written: string) => boolean> {
  const { francAll } = await import("franc-all");
  const languagesOf = (text: string): string[] => {
    // Each word counts once, since the detector weighs all languages nearly alike in a text that repeats itself.
    const words = [...new Set(text.toLowerCase().match(/[\p{L}\p{M}'’]+/gu))].join(" ");
    const least = 1 - LANGUAGE_RULE.slack / Math.sqrt(words.length);
    return francAll(words).flatMap(([language, weight]) => (weight >= least && language !== "und" ? language : []));
  };
  const fits = (guesses: string[], possible: string[]): boolean =>
    guesses.slice(0, LANGUAGE_RULE.guesses).some((language) => possible.includes(language));
  return (given, written) => {
    const [wanted, own] = [typeof given === "string" ? languagesOf(given) : given, languagesOf(written)];
    return wanted.length > 0 && own.length > 0 && !fits(wanted, own) && !fits(own, wanted);
  };
}
