// What a model learns from its context, which training can wreck while the loss on text falls. Neither check needs a
// language: copying a string of random tokens, and few-shot tasks on lists.
import { defineMeasurement, type Measurement } from "../../measure/measurement.js";
import { type Continuation, prepareScoring, scoreAll, startToken } from "../../measure/scoring.js";
import { type Model, sharedToken } from "../../model/model.js";
import { mean, range } from "../../support/lists.js";
import { type Random, randomFor } from "../../support/random.js";
import { checkKind, NO_LANGUAGE } from "../kind.js";

const [STRINGS, TOKENS] = [16, 24];
export const COPYING_LIMITS = { worse: 0.5, broken: 2, baseFailsAt: 6 };

/** A record is each string's nats a token, on its second copy. */
export const copying = checkKind<number[]>("copying", {
  measurements: ({ settings, base }) =>
    settings.checks?.includes("copying") ? [[NO_LANGUAGE, copyingMeasurement(base)]] : [],
  items: (nats) => nats,
  traits: { name: "copying loss", unit: "nats a token", item: "string" },
  limits: {
    ...COPYING_LIMITS,
    advice:
      "It copies less well from its context, which few-shot use rests on: repair it, or train with --self-replay 0.2.",
  },
});

export function copyingMeasurement(base: Model | undefined): Measurement<number[]> {
  return defineMeasurement({
    label: "copying",
    identity: async (model) => ["copying", await repeatedStrings(model, base)],
    async prepare(model) {
      const requests = (await repeatedStrings(model, base)).map(secondCopy);
      return prepareScoring(requests, (sums) => requests.map(({ scored }, index) => -sums[index] / scored));
    },
  });
}

/** Nothing tells a model that the second copy has begun, so its first token is not scored. */
export function secondCopy(ids: number[]): Continuation {
  return { ids: Int32Array.from(ids), scored: (ids.length - 1) / 2 - 1 };
}

/**
 * Each is the start token and two copies. They are of the base's ordinary tokens, which every checkpoint was taught. Only
 * the default `random` gives those of the check.
 */
export async function repeatedStrings(model: Model, base = model, random = randomFor("copying")): Promise<number[][]> {
  const length = Math.min(TOKENS, Math.floor(model.architecture.maxPositions / 2));
  const tokens: number[] = [];
  while (tokens.length < STRINGS * length) {
    const id = random.below(base.tokenizer.size);
    const isSpecial = (await base.tokenizer.decode([id], { skipSpecial: true })) === "";
    if (!isSpecial) tokens.push(sharedToken(base, model, id) ?? id % model.tokenizer.size);
  }
  return range(STRINGS).map((index) => {
    const string = tokens.slice(index * length, (index + 1) * length);
    return [startToken(model, base), ...string, ...string];
  });
}

const [SHOTS, ITEMS] = [8, 16];
/** The base can do a task if it gets this share right. No task gives more than a third to guessing. */
const ABLE = 0.6;

const digits = (random: Random): number[] => random.sample(9, 3).map((digit) => digit + 1);
const letters = (random: Random): string[] => random.sample(26, 3).map((at) => String.fromCharCode(65 + at));

/** Each gives a list and its answer. */
const TASKS: ((random: Random) => [list: (string | number)[], answer: string | number])[] = [
  (random, list = digits(random)) => [list, Math.max(...list)],
  (random, list = digits(random)) => [list, Math.min(...list)],
  (random, list = letters(random)) => [list, list[0]],
  (random, list = letters(random)) => [list, list[2]],
  (random, first = 10 + random.below(80)) => [[first, first + 1], first + 2],
  (random, [a, b] = letters(random)) => [[a, b, a], b],
];

/** A record is [task][item]: 1 where the likeliest tokens are the answer. Only the tasks that the base can do count. */
export const examples = checkKind<number[][]>("examples", {
  measurements: ({ settings, base }) =>
    settings.checks?.includes("examples") ? [[NO_LANGUAGE, examplesMeasurement(base)]] : [],
  items(record, base) {
    const able = record.filter((_, task) => mean(base[task]) >= ABLE);
    return (able.length > 0 ? able : record).flat();
  },
  chance: 1 / 3,
  traits: { name: "learning from examples", direction: 1, item: "item" },
  limits: {
    ...{ worse: 0.1, broken: 0.5, baseFailsAt: ABLE },
    advice: "It learns less from examples, so few-shot scores will fall: repair it, or train with --self-replay 0.2.",
  },
});

/** [task][item]: the prompt, with the task's shots, and then that with its answer. */
export function examplePrompts(): [prompt: string, answered: string][][] {
  return TASKS.map((draw, task) => {
    const random = randomFor("examples", task);
    const lines = new Map<string, string>();
    while (lines.size < SHOTS + ITEMS) {
      const [list, answer] = draw(random);
      lines.set(`${list.join(" ")} ->`, ` ${answer}`);
    }
    const shots = [...lines].slice(0, SHOTS).reduce((text, [list, answer]) => `${text}${list}${answer}\n`, "");
    return [...lines].slice(SHOTS).map(([list, answer]) => [shots + list, shots + list + answer]);
  });
}

function examplesMeasurement(base: Model | undefined): Measurement<number[][]> {
  const items = examplePrompts().flat();
  return defineMeasurement({
    label: "examples",
    identity: (model) => ["examples", items, startToken(model, base)],
    async prepare(model) {
      const encoded = await model.tokenizer.encode(items.flat(), "plain");
      const requests = items.map((_, item) => {
        const [prompt, answered] = [encoded[2 * item], encoded[2 * item + 1]];
        const ids = [startToken(model, base), ...answered.slice(-model.architecture.maxPositions)];
        return { ids: Int32Array.from(ids), scored: Math.max(1, answered.length - prompt.length) };
      });
      const byTask = (hits: boolean[]): number[][] =>
        TASKS.map((_, task) => hits.slice(task * ITEMS, (task + 1) * ITEMS).map(Number));
      return scoreAll(requests, (_, isGreedy) => byTask(isGreedy), true);
    },
  });
}
