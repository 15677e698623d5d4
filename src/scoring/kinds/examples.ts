// Whether a model learns from examples: few-shot tasks on lists, which need no language. Only the tasks that the base
// can do count.
import { defineMeasurement, type Measurement } from "../../measure/measurement.js";
import { scoreAll, startToken } from "../../measure/scoring.js";
import type { Model } from "../../model/model.js";
import { accuracySample } from "../../stats/intervals.js";
import { mean, range } from "../../support/lists.js";
import { type Random, randomFor } from "../../support/random.js";
import type { OutcomeKind } from "../kind.js";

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

/** A record is [task][item]: 1 where the likeliest tokens are the answer. */
export const examples: OutcomeKind<number[][]> = {
  kinds: ["examples"],
  checkIds: () => ["examples"],
  measurements: ({ settings, base }) =>
    settings.checks?.includes("examples") ? [["examples", measurement(base)]] : [],
  scorer(name, base, { part = Array.from }) {
    const able = range(TASKS.length).filter((task) => mean(base[name][task]) >= ABLE);
    const hitsIn = (record: number[][]): number[] =>
      part((able.length > 0 ? able : range(TASKS.length)).flatMap((task) => record[task]));
    return {
      outcome: {
        id: name,
        kind: "examples",
        label: "Examples",
        n: hitsIn(base[name]).length,
        chance: 1 / 3,
        majority: null,
      },
      measure: (record) => ({ sample: accuracySample(hitsIn(record)) }),
    };
  },
  traits: () => ({
    name: "learning from examples",
    unit: null,
    direction: 1,
    item: "item",
    limits: {
      worse: 0.1,
      broken: 0.5,
      baseFailsAt: ABLE,
      advice: "It learns less from examples, so few-shot scores will fall: repair it, or train with --self-replay 0.2.",
    },
  }),
};

/** [task][item]: the prompt, with the task's shots, and then that with its answer. */
export function examplePrompts(): [prompt: string, answered: string][][] {
  return TASKS.map((draw, task) => {
    const random = randomFor("examples", task);
    const lines = new Map<string, string>();
    while (lines.size < SHOTS + ITEMS) {
      const [list, answer] = draw(random);
      lines.set(`${list.join(" ")} ->`, ` ${answer}`);
    }
    const shots = [...lines]
      .slice(0, SHOTS)
      .map(([list, answer]) => `${list}${answer}\n`)
      .join("");
    return [...lines].slice(SHOTS).map(([list, answer]) => [shots + list, shots + list + answer]);
  });
}

function measurement(base: Model | undefined): Measurement<number[][]> {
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
