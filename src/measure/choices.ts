// Multiple choice, tokenized and scored as lm-evaluation-harness does it.

import type { Model } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { SPACES } from "../support/python-text.js";
import { bestChoice, CHOICE_METRICS, codePoints, grade } from "../tasks/grading.js";
import type { ChoiceItem, ChoiceTask } from "../tasks/task.js";
import { defineMeasurement, type Measurement } from "./measurement.js";
import type { ChoiceRecord } from "./records.js";
import { type Continuation, prepareScoring, startToken } from "./scoring.js";

interface EncodedItem {
  requests: Continuation[];
  truncated: boolean;
  spanning: boolean;
}

/** `placeOf` names a continuation in a message. */
export async function encodeContinuations(
  model: Model,
  prompt: string,
  continuations: string[],
  placeOf: (index: number) => string,
): Promise<EncodedItem> {
  const { tokenizer, architecture } = model;
  let join = prompt.length;
  while (join > 0 && SPACES.includes(prompt[join - 1])) join--;
  const wholes = continuations.map((continuation) => prompt + continuation);
  const [context, ...joints] = await tokenizer.encode([prompt.slice(0, join), ...wholes], "prompt");
  const encoded: EncodedItem = { requests: [], truncated: false, spanning: false };
  for (const [choice, joint] of joints.entries()) {
    const joinHolds = joint.length > context.length && context.every((id, position) => joint[position] === id);
    const continuation = joinHolds
      ? joint.slice(context.length)
      : (await tokenizer.encode([wholes[choice].slice(join)], "plain"))[0];
    if (continuation.length === 0 || continuation.length > architecture.maxPositions) {
      throw new InputError(
        `${placeOf(choice)} has ${continuation.length} tokens, but ` +
          `${model.name} can score only 1 to ${architecture.maxPositions}. Change it, or remove the row.`,
      );
    }
    const ids = Int32Array.from((context.length > 0 ? context : [startToken(model)]).concat(continuation));
    encoded.requests.push({ ids: ids.subarray(-(architecture.maxPositions + 1)), scored: continuation.length });
    encoded.truncated ||= ids.length > architecture.maxPositions + 1;
    encoded.spanning ||= !joinHolds;
  }
  return encoded;
}

async function encodeItem(
  model: Model,
  { name }: ChoiceTask,
  { row, context, contexts, continuations }: ChoiceItem,
): Promise<EncodedItem> {
  const placeOf = (choice: number): string => `Choice ${choice + 1} in row ${row} of the task ${name}`;
  if (!contexts) return encodeContinuations(model, context, continuations, placeOf);
  const each = await Promise.all(
    contexts.map((own, choice) => encodeContinuations(model, own, [continuations[choice]], () => placeOf(choice))),
  );
  return {
    requests: each.flatMap(({ requests }) => requests),
    truncated: each.some(({ truncated }) => truncated),
    spanning: each.some(({ spanning }) => spanning),
  };
}

export function choiceMeasurement(task: ChoiceTask): Measurement<ChoiceRecord> {
  const isPerByte = task.metrics?.[0]?.name === "acc_bytes";
  return defineMeasurement({
    label: task.name,
    identity: () => [isPerByte ? "choices per byte" : "choices", task.digest],
    async prepare(model) {
      const encoded: EncodedItem[] = [];
      for (const item of task.items) encoded.push(await encodeItem(model, task, item));
      const requests = encoded.flatMap((item) => item.requests);
      return prepareScoring(requests, (all) => {
        let next = 0;
        const chosen = task.items.map(({ choices, gold }) => ({
          choices,
          gold,
          logLikelihoods: choices.map(() => all[next++]),
        }));
        return {
          kind: "choice",
          items: chosen.map((item) => ({
            logLikelihoods: item.logLikelihoods,
            predicted: bestChoice(item),
            predictedNormalized: bestChoice(item, codePoints),
            ...(isPerByte && { predictedPerByte: bestChoice(item, Buffer.byteLength) }),
            gold: item.gold,
          })),
          ...(task.metrics && { metrics: task.metrics.map((rule) => grade(CHOICE_METRICS, rule, chosen)) }),
          truncated: encoded.filter((item) => item.truncated).length,
          spanning: encoded.filter((item) => item.spanning).length,
        };
      });
    },
  });
}
