// The measurement for each kind of task, tokenized and scored as lm-evaluation-harness does it.

import { headFlops, STEP_CHUNKS } from "../engine/cost.js";
import { stagesOf } from "../engine/stages.js";
import type { Model } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { groupBy, sum } from "../support/lists.js";
import { pythonStrip, SPACES } from "../support/python-text.js";
import { bestChoice, CHOICE_METRICS, codePoints, grade, gradeTexts } from "../tasks/grading.js";
import type { ChoiceTask, GenerationTask, GradedTask, Request, Response, Task } from "../tasks/task.js";
import { underBaseRules } from "./base-rules.js";
import { decodingOf, endTokensOf } from "./decoding.js";
import { prepareGeneration } from "./generation.js";
import { lossRequests } from "./loss.js";
import { defineMeasurement, type Measurement, type Prepared } from "./measurement.js";
import type { ChoiceRecord, GenerationRecord, GradedRecord, TaskRecord } from "./records.js";
import { type Continuation, prepareScoring, scoreAll, startToken } from "./scoring.js";

/** With `base`, every model is asked by that model's rules. */
export function taskMeasurement(task: Task, base?: Model): Measurement<TaskRecord> {
  const requests = task.kind === "graded" ? task.items.flatMap((item) => item.requests) : [];
  const contexts = [...requests, ...(task.kind === "graded" ? [] : task.items)].flatMap(
    (own) => ("contexts" in own && own.contexts) || ("context" in own ? own.context : ""),
  );
  const writes = task.kind === "generation" || requests.some(({ type }) => type === "generate_until");
  const own: Measurement<TaskRecord> =
    task.kind === "choice" ? choices(task) : task.kind === "generation" ? generation(task) : graded(task);
  const hasBareText = contexts.some((context) => !pythonStrip(context));
  const measurement = defineMeasurement(writes ? countingAnswers(own, task) : own);
  return underBaseRules(measurement, base, { mode: "prompt", hasBareText, writes, turnEnd: task.turnEnd });
}

/** For estimates, a model is taken to write as much as the right answers hold. */
function countingAnswers(measurement: Measurement<TaskRecord>, { items }: Task): Measurement<TaskRecord> {
  const answers = items.map((item) => ("answers" in item && item.answers[0]) || "");
  return {
    ...measurement,
    async prepare(model) {
      const { cost, run } = await measurement.prepare(model);
      const lengths = (await model.tokenizer.encode(answers, "plain")).map(({ length }) => length + 1);
      const { architecture } = model;
      const tokenFlops = headFlops(architecture) + sum(stagesOf(architecture).map((stage) => stage.cost.flops));
      const steps = lengths.reduce((most, length) => Math.max(most, length), 0);
      return {
        run,
        cost(models, budget) {
          const own = cost(models, budget);
          const otherFlops = (own.otherFlops ?? 0) + models.length * sum(lengths) * tokenFlops;
          return { ...own, otherFlops, chunks: own.chunks * (1 + steps * STEP_CHUNKS) };
        },
      };
    },
  };
}

interface Encoded {
  pieces: Continuation[];
  /** Whether the prompt was cut from the left, and whether a token spans its join with the continuation. */
  truncated?: boolean;
  spanning?: boolean;
}

/** Each continuation after its own prompt, whose last spaces go with it. `placeOf` names one in a message. */
async function encodeContinuations(
  model: Model,
  prompts: string[],
  continuations: string[],
  placeOf: (index: number) => string,
): Promise<Encoded> {
  const { tokenizer } = model;
  const { maxPositions } = model.architecture;
  const wholes = continuations.map((continuation, index) => prompts[index] + continuation);
  const heads = prompts.map((prompt) => {
    let join = prompt.length;
    while (join > 0 && SPACES.includes(prompt[join - 1])) join--;
    return prompt.slice(0, join);
  });
  const texts = [...wholes, ...new Set(heads)];
  const all = await tokenizer.encode(texts, "prompt");
  const encoded: Encoded = { pieces: [] };
  for (const [index, head] of heads.entries()) {
    const [joint, context] = [all[index], all[texts.lastIndexOf(head)]];
    const joinHolds = joint.length > context.length && context.every((id, position) => joint[position] === id);
    const continuation = joinHolds
      ? joint.slice(context.length)
      : (await tokenizer.encode([wholes[index].slice(head.length)], "plain"))[0];
    if (continuation.length === 0 || continuation.length > maxPositions) {
      throw new InputError(
        `${placeOf(index)} has ${continuation.length} tokens, but ${model.name} can score only 1 to ${maxPositions}. ` +
          "Change it, or remove the row.",
      );
    }
    const ids = Int32Array.from((context.length > 0 ? context : [startToken(model)]).concat(continuation));
    encoded.pieces.push({ ids: ids.subarray(-(maxPositions + 1)), scored: continuation.length });
    encoded.truncated ||= ids.length > maxPositions + 1;
    encoded.spanning ||= !joinHolds;
  }
  return encoded;
}

function choices(task: ChoiceTask): Measurement<ChoiceRecord> {
  const isPerByte = task.metrics?.[0]?.name === "acc_bytes";
  return {
    label: task.name,
    identity: () => [isPerByte ? "choices per byte" : "choices", task.digest],
    async prepare(model) {
      const encoded: Encoded[] = [];
      for (const { row, context, continuations, contexts = continuations.map(() => context) } of task.items) {
        const placeOf = (choice: number): string => `Choice ${choice + 1} in row ${row} of the task ${task.name}`;
        encoded.push(await encodeContinuations(model, contexts, continuations, placeOf));
      }
      const requests = encoded.flatMap(({ pieces }) => pieces);
      return prepareScoring(requests, (all) => {
        let next = 0;
        const chosen = task.items.map((item) => ({ ...item, logLikelihoods: item.choices.map(() => all[next++]) }));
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
  };
}

function generation(task: GenerationTask): Measurement<GenerationRecord> {
  const contexts = task.items.map((item) => item.context);
  return {
    label: task.name,
    identity: async (model) => ["generation", task.digest, endTokensOf(model), ...(await decodingOf(model, task.stop))],
    prepare: (first) =>
      prepareGeneration(first, task.name, contexts, task, (texts, truncated): GenerationRecord => {
        const written = texts.map(({ text }, index) => ({ generated: text, answers: task.items[index].answers }));
        const metrics = gradeTexts(task.metrics, written);
        const matches = metrics.find(({ isAccuracy }) => isAccuracy) ?? gradeTexts(undefined, written)[0];
        return {
          kind: "generation",
          items: written.map(({ generated }, index) => ({ generated, correct: matches.counts[index][0] === 1 })),
          truncated: truncated.filter(Boolean).length,
          ...(task.metrics && { metrics }),
        };
      }),
  };
}

// A task of any requests: all its log-likelihoods share one sweep, and each way of stopping has one of generation.

/** A request, and where its response goes. */
type Placed = Request & { item: number; place: number };
type Answered = Omit<Encoded, "pieces"> & { request: Placed; response: Response };

async function prepareLikelihoods(model: Model, task: GradedTask, requests: Placed[]): Promise<Prepared<Answered[]>[]> {
  const encoded: (Encoded & { request: Placed })[] = [];
  for (const request of requests) {
    if (request.type === "loglikelihood_rolling") {
      const options = { window: Infinity, mode: "prompt", separateLines: true } as const;
      encoded.push({ request, pieces: await lossRequests([request.text], model, options) });
    } else if (request.type === "loglikelihood") {
      const place = (): string => `A continuation in row ${task.items[request.item].row} of the task ${task.name}`;
      encoded.push({
        request,
        ...(await encodeContinuations(model, [request.context], [request.continuation], place)),
      });
    }
  }
  const finish = (logLikelihoods: Float64Array, isGreedy: boolean[]): Answered[] => {
    let next = 0;
    return encoded.map(({ pieces, ...own }) => {
      const total = sum(pieces.map(() => logLikelihoods[next++]));
      return { ...own, response: own.request.type === "loglikelihood" ? [total, isGreedy[next - 1]] : total };
    });
  };
  const all = encoded.flatMap(({ pieces }) => pieces);
  return encoded.length > 0 ? [scoreAll(all, finish, true)] : [];
}

function graded(task: GradedTask): Measurement<GradedRecord> {
  const requests = task.items.flatMap((own, item) =>
    own.requests.map((request, place): Placed => ({ ...request, item, place })),
  );
  const written = requests.filter((request) => request.type === "generate_until");
  const stops = [...new Set(written.flatMap(({ stop }) => stop))];
  const recordOf = async (answered: Answered[]): Promise<GradedRecord> => {
    const responses = task.items.map((): Response[] => []);
    for (const { request, response } of answered) responses[request.item][request.place] = response;
    const { metrics, values } = await task.grade(responses);
    const countOf = (flaw: "truncated" | "spanning"): number =>
      new Set(answered.filter((own) => own[flaw]).map(({ request }) => request.item)).size;
    return {
      kind: "graded",
      items: responses.map((own, item) => ({ responses: own, values: values[item] })),
      metrics,
      chance: metrics[0].isAccuracy ? task.chance : null,
      truncated: countOf("truncated"),
      spanning: countOf("spanning"),
    };
  };
  return {
    label: task.name,
    identity: async (model) => [
      "requests",
      task.digest,
      written.length > 0 && [endTokensOf(model), await decodingOf(model, stops)],
    ],
    async prepare(model) {
      const parts = await prepareLikelihoods(model, task, requests);
      for (const alike of groupBy(written, ({ stop, maxTokens }) => JSON.stringify([stop, maxTokens])).values()) {
        const contexts = alike.map(({ context }) => context);
        const part = prepareGeneration(model, task.name, contexts, alike[0], (texts, truncated) =>
          alike.map((request, index) => ({ request, response: texts[index].text, truncated: truncated[index] })),
        );
        parts.push(await part);
      }
      return {
        cost(models, budget) {
          const costs = parts.map((part) => part.cost(models, budget));
          const largest = costs.reduce((most, own) => (own.leastBytes > most.leastBytes ? own : most));
          return { ...largest, flops: sum(costs.map(({ flops }) => flops)) };
        },
        async run(models, context, deliver) {
          const answered = models.map((): Answered[][] => []);
          for (const part of parts) {
            await part.run(models, context, async (member, own) => {
              if (answered[member].push(own) < parts.length) return;
              await deliver(member, await recordOf(answered[member].flat()));
            });
          }
        },
      };
    },
  };
}
