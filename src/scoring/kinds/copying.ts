// Whether a model can copy from its context: its loss on the second copy of a string of random tokens. Learning from
// examples rests on this, and training can wreck it while the loss on text falls.
import { defineMeasurement, type Measurement } from "../../measure/measurement.js";
import { type Continuation, prepareScoring, startToken } from "../../measure/scoring.js";
import { type Model, sharedToken } from "../../model/model.js";
import { meanSample } from "../../stats/intervals.js";
import { range } from "../../support/lists.js";
import { randomFor } from "../../support/random.js";
import type { OutcomeKind } from "../kind.js";

const [STRINGS, TOKENS] = [16, 24];
export const COPYING_LIMITS = { worse: 0.5, broken: 2, baseFailsAt: 6 };

/** A record is each string's nats a token. */
export const copying: OutcomeKind<number[]> = {
  kinds: ["copying"],
  checkIds: () => ["copying"],
  measurements: ({ settings, base }) =>
    settings.checks?.includes("copying") ? [["copying", copyingMeasurement(base)]] : [],
  scorer: (name, base, { part = Array.from }) => ({
    outcome: { id: name, kind: "copying", label: "Copying", n: part(base[name]).length, chance: null, majority: null },
    measure: (nats) => ({ sample: meanSample(part(nats)) }),
  }),
  traits: () => ({
    name: "copying loss",
    unit: "nats a token",
    direction: -1,
    item: "string",
    limits: {
      ...COPYING_LIMITS,
      advice:
        "It copies less well from its context, which few-shot use rests on: repair it, or train with --self-replay 0.2.",
    },
  }),
};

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
