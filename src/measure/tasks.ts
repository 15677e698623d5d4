import type { Task } from "../data/task.js";
import { mean } from "../support/lists.js";
import { choiceMeasurement } from "./choices.js";
import { generationMeasurement } from "./generation.js";
import type { Measurement } from "./measurement.js";
import type { TaskRecord } from "./records.js";

export function taskMeasurement(task: Task): Measurement<TaskRecord> {
  return task.kind === "choice" ? choiceMeasurement(task) : generationMeasurement(task);
}

export function accuracyOf(record: TaskRecord): number {
  if (record.kind === "generation") return mean(record.items.map((item) => Number(item.correct)));
  return mean(record.items.map((item) => Number(item.predicted === item.gold)));
}
