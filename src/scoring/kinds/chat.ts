// What a model does when it is asked something in a chat template: whether its answers end, repeat themselves, keep to
// the prompt's language, and do as they were told. The four checks read the same answers.

import { readFile } from "node:fs/promises";
import { z } from "zod";
import { PromptTree } from "../../engine/prompt-tree.js";
import { chatOf, declaredEndsOf, withGeneration } from "../../measure/decoding.js";
import { prepareWriting } from "../../measure/generation.js";
import { type Measurement, oneByOne, type Prepared, resultsOf } from "../../measure/measurement.js";
import { longTextLimit } from "../../model/architecture.js";
import type { Model } from "../../model/model.js";
import { accuracySample } from "../../stats/intervals.js";
import { InputError } from "../../support/errors.js";
import { digestOf } from "../../support/files.js";
import { mean } from "../../support/lists.js";
import type { Chat } from "../../tokenizer/chat-template.js";
import type { Limits, OutcomeKind, SuiteData } from "../kind.js";
import { HELD_BYTES, isLoop, LANGUAGE_RULE, languageJudge } from "./running-text.js";

const BUILT_IN = new URL("../../../assets/health/prompts.json", import.meta.url);
const ANSWER_TOKENS = 64;
/** A model that ends fewer of its answers to the built-in prompts cannot chat. */
const ENDED_SHARE = 0.5;

interface Prompt {
  prompt: string;
  /** A regular expression that a right answer matches. Only the built-in prompts have one, and they are in English. */
  expects?: string;
}

export interface Answer {
  prompt: string;
  text: string;
  ended: boolean;
  /** Whether it took over half of the tokens allowed. */
  isLong: boolean;
  loops: boolean;
  leavesLanguage: boolean;
  /** Only for a built-in prompt. */
  isRight?: boolean;
}

/** What a model answered, beside the answer of the model that it is held against. */
export const answerSchema = z.object({ prompt: z.string(), reference: z.string(), text: z.string() });

interface ChatCheck {
  direction: 1 | -1;
  /** The items that count, and whether each has what the outcome is a share of. */
  marks(answers: Answer[], reference: Answer[]): boolean[];
  limits: Limits;
}

const REMEDY =
  "make it with repair --add in place of a plain chat vector, or if it was trained from a chat model, repair it or " +
  "train with --self-replay 0.2.";

const CHECKS: Record<string, ChatCheck> = {
  stopping: {
    direction: -1,
    // Where the reference needs many tokens too, being cut shows nothing, unless it seldom ends at all.
    marks(answers, reference) {
      const canChat = mean(builtIn(reference).map(({ ended }) => Number(ended))) >= ENDED_SHARE;
      return answers.map(({ text, ended }, at) => text.trim() === "" || !(ended || (canChat && reference[at].isLong)));
    },
    limits: {
      ...{ worse: 0.1, broken: 0.4, baseFailsAt: 1 - ENDED_SHARE },
      advice:
        "Its answers do not end, or are empty: see that generation_config.json names the token that ends a turn, and " +
        `if it does, ${REMEDY}`,
    },
  },
  loops: {
    direction: -1,
    marks: (answers) => answers.map(({ loops }) => loops),
    limits: {
      ...{ worse: 0.1, broken: 0.3, baseFailsAt: 0.3 },
      advice: `Its answers repeat themselves: ${REMEDY}`,
    },
  },
  language: {
    direction: -1,
    marks: (answers) => answers.map(({ leavesLanguage }) => leavesLanguage),
    limits: {
      ...{ worse: 0.1, broken: 0.3, baseFailsAt: 0.5 },
      advice: `It answers in another language than it is asked in: ${REMEDY}`,
    },
  },
  instructions: {
    direction: 1,
    marks: (answers) => builtIn(answers).map(({ isRight }) => isRight === true),
    limits: {
      ...{ worse: 0.15, broken: 0.4, baseFailsAt: 0.5 },
      advice:
        "It fails easy questions and instructions, as a chat model does that took the whole change of a run on plain " +
        `text: ${REMEDY}`,
    },
  },
};

function builtIn(answers: Answer[]): Answer[] {
  return answers.filter(({ isRight }) => isRight !== undefined);
}

export const chat: OutcomeKind<Answer[]> = {
  kinds: ["chat"],
  checkIds: () => Object.keys(CHECKS).map((name) => `${name}:chat`),
  measurements(data) {
    const measurement = data.chat && answersMeasurement(data.chat.template, data.chat.prompts);
    return measurement ? Object.keys(CHECKS).map((name) => [name, measurement]) : [];
  },
  scorer(name, base, { part = Array.from }) {
    const scores = (answers: Answer[]): number[] => part(CHECKS[name].marks(answers, base[name]).map(Number));
    const [id, label] = [`${name}:chat`, `${name[0].toUpperCase()}${name.slice(1)} (chat)`];
    return {
      outcome: { id, kind: "chat", label, n: scores(base[name]).length, chance: null, majority: null },
      measure: (answers) => ({ sample: accuracySample(scores(answers)) }),
    };
  },
  traits({ id, label }) {
    const { direction, limits } = CHECKS[id.split(":")[0]];
    return { name: label.toLowerCase(), unit: null, direction, item: "prompt", limits };
  },
};

/** Of the records of the kind `chat`. */
export function sideBySide(
  reference: Record<string, Answer[]>,
  own: Record<string, Answer[]> = {},
): z.infer<typeof answerSchema>[] {
  return (own.stopping ?? []).map(({ prompt, text }, at) => ({ prompt, reference: reference.stopping[at].text, text }));
}

/** Which of the models are asked, and a suite's `chat` for them. */
export async function chatPlan(
  models: readonly Model[],
  reference: Model | undefined,
  prompts: readonly string[],
): Promise<Pick<SuiteData, "chat"> & { asked: readonly Model[] }> {
  const given = reference && (await chatOf(reference));
  if (reference && !given) {
    throw new InputError(`${reference.name} has no chat template. Give --chat a model that was tuned to chat.`);
  }
  const own = await Promise.all(models.map(chatOf));
  const template = given ?? own.find(Boolean);
  if (template) return { chat: { template, prompts }, asked: models.filter((_, at) => given ?? own[at]) };
  if (prompts.length === 0) return { asked: [] };
  throw new InputError(
    "No model that is checked has a chat template to ask the prompts in. Add --chat with a model that has one, or " +
      "leave out --prompts.",
  );
}

/** The likeliest tokens, with no penalty that could hide a loop, and no end token but the declared ones. */
function answersMeasurement(fallback: Chat, added: readonly string[]): Measurement<Answer[]> {
  const askedOf = async (model: Model): Promise<{ prompts: Prompt[]; contexts: string[] }> => {
    const prompts: Prompt[] = JSON.parse(await readFile(BUILT_IN, "utf8")).prompts;
    prompts.push(...added.map((prompt) => ({ prompt })));
    const template = (await chatOf(model)) ?? fallback;
    return { prompts, contexts: prompts.map(({ prompt }) => template([{ role: "user", content: prompt }])) };
  };
  const plain = (model: Model): Model => ({
    ...withGeneration(model, { eos_token_id: declaredEndsOf(model) }),
    tokenizer: { ...model.tokenizer, eosId: null },
  });
  const prepare = async (model: Model): Promise<Prepared<Answer[]>> => {
    const { prompts, contexts } = await askedOf(model);
    const positions = Math.min(model.architecture.maxPositions, longTextLimit(model.architecture));
    const maxTokens = Math.min(ANSWER_TOKENS, positions >> 2);
    const room = positions - maxTokens;
    // A template writes its own start token.
    const encoded = await model.tokenizer.encode(contexts, "plain");
    const tooLong = encoded.findIndex(({ length }, at) => length > room && !prompts[at].expects);
    if (tooLong >= 0) {
      throw new InputError(
        `The prompt that begins ${JSON.stringify(prompts[tooLong].prompt.slice(0, 40))} has ${encoded[tooLong].length} ` +
          `tokens in the chat template, but ${model.name} has room for ${room}. Shorten it, or leave it out.`,
      );
    }
    const leaves = await languageJudge();
    const tree = new PromptTree(encoded.map((ids) => ids.slice(-room)));
    return prepareWriting(model, tree, { stop: [], maxTokens, heldBytes: HELD_BYTES }, (written) =>
      written.map(({ text, ids, ended }, at): Answer => {
        const { prompt, expects } = prompts[at];
        return {
          ...{ prompt, text, ended, isLong: 2 * ids.length > maxTokens, loops: isLoop(text) },
          leavesLanguage: leaves(expects ? ["eng"] : prompt, text),
          ...(expects && { isRight: new RegExp(expects, "is").test(text) }),
        };
      }),
    );
  };
  return {
    label: "answers",
    identity: async (model) => [
      "answers",
      digestOf(await askedOf(model)),
      ANSWER_TOKENS,
      LANGUAGE_RULE,
      declaredEndsOf(model),
    ],
    prepare: async (first) => ({
      cost: (await prepare(first)).cost,
      // Models of one tokenizer may differ in their templates, so they share no sweep.
      run: oneByOne(async (model, context) => (await resultsOf(await prepare(model), [plain(model)], context))[0]),
    }),
  };
}
