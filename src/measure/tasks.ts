// The measurement for each kind of task.

import type { Model } from "../model/model.js";
import { metricValue } from "../stats/metrics.js";
import { mean } from "../support/lists.js";
import { pythonStrip } from "../support/python-text.js";
import type { Task } from "../tasks/task.js";
import { underBaseRules } from "./base-rules.js";
import { generationMeasurement } from "./generation.js";
import type { Measurement } from "./measurement.js";
import type { TaskRecord } from "./records.js";
import { gradedMeasurement } from "./requests.js";
import { choiceMeasurement } from "./scoring.js";

/** With `base`, every model is asked by that model's rules. */
export function taskMeasurement(task: Task, base?: Model): Measurement<TaskRecord> {
  const under = (measurement: Measurement<TaskRecord>, contexts: string[], writes: boolean): Measurement<TaskRecord> =>
    underBaseRules(measurement, base, {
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

/** Not a number for a task that has no right and wrong. */
export function accuracyOf(record: TaskRecord): number {
  if (record.kind === "graded") {
    const metric = record.metrics.find(({ isAccuracy }) => isAccuracy);
    return metric ? metricValue(metric) : Number.NaN;
  }
  if (record.kind === "generation") return mean(record.items.map((item) => Number(item.correct)));
  return mean(record.items.map((item) => Number(item.predicted === item.gold)));
}
