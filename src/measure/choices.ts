// Multiple choice, tokenized and scored as lm-evaluation-harness does it.

import type { Model } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { SPACES } from "../tasks/python-operations.js";
import type { ChoiceTask } from "../tasks/task.js";
import { defineMeasurement, type Measurement } from "./measurement.js";
import type { ChoiceRecord } from "./records.js";
import { type Continuation, prepareScoring, startToken } from "./scoring.js";

interface EncodedItem {
  requests: Continuation[];
  truncated: boolean;
  spanning: boolean;
}

async function encodeItem(model: Model, task: ChoiceTask, item: ChoiceTask["items"][number]): Promise<EncodedItem> {
  const { tokenizer, architecture } = model;
  let join = item.context.length;
  while (join > 0 && SPACES.includes(item.context[join - 1])) join--;
  const wholes = item.continuations.map((continuation) => item.context + continuation);
  const [context, ...joints] = await tokenizer.encode([item.context.slice(0, join), ...wholes], "prompt");
  const encoded: EncodedItem = { requests: [], truncated: false, spanning: false };
  for (const [choice, joint] of joints.entries()) {
    const joinHolds = joint.length > context.length && context.every((id, position) => joint[position] === id);
    const continuation = joinHolds
      ? joint.slice(context.length)
      : (await tokenizer.encode([wholes[choice].slice(join)], "plain"))[0];
    if (continuation.length === 0 || continuation.length > architecture.maxPositions) {
      throw new InputError(
        `Choice ${choice + 1} in row ${item.row} of the task ${task.name} has ${continuation.length} tokens, but ` +
          `${model.name} can score only 1 to ${architecture.maxPositions}. Change that choice, or remove the row.`,
      );
    }
    const ids = Int32Array.from((context.length > 0 ? context : [startToken(model)]).concat(continuation));
    encoded.requests.push({ ids: ids.subarray(-(architecture.maxPositions + 1)), scored: continuation.length });
    encoded.truncated ||= ids.length > architecture.maxPositions + 1;
    encoded.spanning ||= !joinHolds;
  }
  return encoded;
}

/** Ties go to the first. */
function bestOf(scores: number[]): number {
  return scores.indexOf(Math.max(...scores));
}

export function choiceMeasurement(task: ChoiceTask): Measurement<ChoiceRecord> {
  return defineMeasurement({
    label: task.name,
    identity: () => ["choices", task.digest],
    async prepare(model) {
      const encoded: EncodedItem[] = [];
      for (const item of task.items) encoded.push(await encodeItem(model, task, item));
      const requests = encoded.flatMap((item) => item.requests);
      return prepareScoring(requests, (all) => {
        let next = 0;
        const items = task.items.map(({ choices, gold }) => {
          const logLikelihoods = choices.map(() => all[next++]);
          const perCodePoint = logLikelihoods.map((value, choice) => value / [...choices[choice]].length);
          return { logLikelihoods, predicted: bestOf(logLikelihoods), predictedNormalized: bestOf(perCodePoint), gold };
        });
        return {
          kind: "choice",
          items,
          truncated: encoded.filter((item) => item.truncated).length,
          spanning: encoded.filter((item) => item.spanning).length,
        };
      });
    },
  });
}
