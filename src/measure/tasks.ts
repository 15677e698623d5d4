// The measurement for each kind of task.

import { headFlops, STEP_CHUNKS } from "../engine/cost.js";
import { stagesOf } from "../engine/stages.js";
import type { Model } from "../model/model.js";
import { metricValue } from "../stats/metrics.js";
import { mean, sum } from "../support/lists.js";
import { pythonStrip } from "../support/python-text.js";
import type { Task } from "../tasks/task.js";
import { underBaseRules } from "./base-rules.js";
import { generationMeasurement } from "./generation.js";
import { type Measurement, oncePerKind } from "./measurement.js";
import type { TaskRecord } from "./records.js";
import { gradedMeasurement } from "./requests.js";
import { choiceMeasurement } from "./scoring.js";

/** With `base`, every model is asked by that model's rules. */
export function taskMeasurement(task: Task, base?: Model): Measurement<TaskRecord> {
  const under = (measurement: Measurement<TaskRecord>, contexts: string[], writes: boolean): Measurement<TaskRecord> =>
    underBaseRules(writes ? countingAnswers(measurement, task) : measurement, base, {
      mode: "prompt",
      hasBareText: contexts.some((context) => !pythonStrip(context)),
      writes,
      turnEnd: task.turnEnd,
    });
  if (task.kind === "choice") {
    return under(
      choiceMeasurement(task),
      task.items.flatMap(({ context, contexts }) => contexts ?? context),
      false,
    );
  }
  if (task.kind === "generation") {
    return under(
      generationMeasurement(task),
      task.items.map(({ context }) => context),
      true,
    );
  }
  const requests = task.items.flatMap((item) => item.requests);
  return under(
    gradedMeasurement(task),
    requests.map((request) => ("context" in request ? request.context : "")),
    requests.some(({ type }) => type === "generate_until"),
  );
}

/** For estimates, a model is taken to write as much as the right answers hold. */
function countingAnswers(measurement: Measurement<TaskRecord>, { items }: Task): Measurement<TaskRecord> {
  const answers = items.map((item) => ("answers" in item && item.answers[0]) || "");
  return {
    ...measurement,
    prepare: oncePerKind(async (model) => {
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
    }),
  };
}

/** Not a number for a task that has no right and wrong. */
export function accuracyOf(record: TaskRecord): number {
  if (record.kind === "graded") {
    const metric = record.metrics.find(({ isAccuracy }) => isAccuracy);
    return metric ? metricValue(metric) : Number.NaN;
  }
  if (record.kind === "generation") return mean(record.items.map((item) => Number(item.correct)));
  return mean(record.items.map((item) => Number(item.predicted === item.gold)));
}
