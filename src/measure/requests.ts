// A task of any requests: all its log-likelihoods share one sweep, and each way of stopping has one of generation.
import type { Model } from "../model/model.js";
import { groupBy, sum } from "../support/lists.js";
import type { GradedTask, Request, Response } from "../tasks/task.js";
import { decodingOf, endTokensOf } from "./decoding.js";
import { prepareGeneration } from "./generation.js";
import { lossRequests } from "./loss.js";
import { defineMeasurement, type Measurement, type Prepared } from "./measurement.js";
import type { GradedRecord } from "./records.js";
import { type Continuation, encodeContinuations, scoreAll } from "./scoring.js";

/** A request, and where its response goes. */
type Placed<Type extends Request["type"] = Request["type"]> = Extract<Request, { type: Type }> & {
  item: number;
  place: number;
};

interface Answered {
  request: Placed;
  response: Response;
  truncated?: boolean;
  spanning?: boolean;
}

async function prepareLikelihoods(model: Model, task: GradedTask, requests: Placed[]): Promise<Prepared<Answered[]>[]> {
  const encoded: (Omit<Answered, "response"> & { pieces: Continuation[] })[] = [];
  for (const request of requests) {
    if (request.type === "loglikelihood_rolling") {
      encoded.push({
        request,
        pieces: await lossRequests([request.text], model, { window: Infinity, mode: "prompt", separateLines: true }),
      });
    } else if (request.type === "loglikelihood") {
      const place = (): string => `A continuation in row ${task.items[request.item].row} of the task ${task.name}`;
      const { requests: pieces, ...flaws } = await encodeContinuations(
        model,
        request.context,
        [request.continuation],
        place,
      );
      encoded.push({ request, pieces, ...flaws });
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

function prepareTexts(
  model: Model,
  task: GradedTask,
  requests: Placed<"generate_until">[],
): Promise<Prepared<Answered[]>> {
  const contexts = requests.map(({ context }) => context);
  return prepareGeneration(model, task.name, contexts, requests[0], (texts, truncated) =>
    requests.map((request, index) => ({ request, response: texts[index], truncated: truncated[index] })),
  );
}

export function gradedMeasurement(task: GradedTask): Measurement<GradedRecord> {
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
  return defineMeasurement({
    label: task.name,
    identity: async (model) => [
      "requests",
      task.digest,
      written.length > 0 && [endTokensOf(model), await decodingOf(model, stops)],
    ],
    async prepare(model) {
      const parts = await prepareLikelihoods(model, task, requests);
      for (const alike of groupBy(written, ({ stop, maxTokens }) => JSON.stringify([stop, maxTokens])).values()) {
        parts.push(await prepareTexts(model, task, alike));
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
  });
}
