// Checks the chosen blend beyond loss, which can hide a collapse of learning from examples.

import { z } from "zod";
import { readParallel } from "../data/parallel.js";
import type { Measurement } from "../measure/measurement.js";
import { retrievalNotices, taskNotices } from "../measure/notices.js";
import { retrievalMeasurement } from "../measure/retrieval.js";
import { retrievalSettings } from "../measure/settings.js";
import { loadTasks, taskMeasurement } from "../measure/tasks.js";
import type { Model } from "../model/model.js";
import type { Estimate } from "../stats/estimate.js";
import { type SwapScore, swapScoreOf } from "../store/paired-scores.js";
import {
  beatsGuessing,
  type Measured,
  type Outcome,
  retrievalScorer,
  type Scorer,
  scoreOf,
  taskScorer,
} from "../store/scores.js";
import type { Workbench } from "../store/workbench.js";
import type { Problems } from "../support/errors.js";
import type { Reporter } from "../support/reporter.js";
import type { CheckedSettings } from "./settings.js";

export interface BlendCheck extends Outcome {
  base: Estimate;
  model: Estimate;
  /** Held against the checkpoint, item by item. */
  blend: SwapScore;
  /** Whether none of the three clearly beats guessing, so that the scores say nothing. */
  isGuessed: boolean;
}

export type Models = [base: Model, model: Model, blend: Model];

export interface Check {
  measurement: Measurement<unknown>;
  judge(workbench: Workbench, models: Models): Promise<BlendCheck>;
}

export async function loadChecks(
  settings: CheckedSettings,
  opened: Model[],
  problems: Problems,
  reporter: Reporter,
): Promise<Check[]> {
  const { parallel: sources, pairs: limit, seed, margin } = settings;
  const checks = (await loadTasks(settings.tasks ?? [], settings, opened, problems, reporter)).map((task): Check => {
    const measurement = taskMeasurement(task);
    const judge: Check["judge"] = async (workbench, models) => {
      const records = await Promise.all(models.map((model) => workbench.read(measurement, model)));
      for (const notice of taskNotices(task.name, [["The blend", records[2]]])) reporter.notice(notice);
      const subjects = records.map((record) => ({ tasks: { [task.name]: record } }));
      const scorer = taskScorer(task, subjects[0]) as Scorer<"tasks">;
      return resultOf(scorer, subjects.map(scorer.measure) as Measured[], margin);
    };
    return { measurement, judge };
  });
  const parallel = sources && (await problems.attempt(() => readParallel(sources, { limit, seed, reporter })));
  if (!parallel) return checks;
  const measurement = retrievalMeasurement(parallel, z.object(retrievalSettings).parse({}), () => ["centred"]);
  const judge: Check["judge"] = async (workbench, models) => {
    const records = await Promise.all(models.map((model) => workbench.read(measurement, model)));
    for (const notice of retrievalNotices([["the blend", records[2]]])) reporter.notice(notice);
    const language = parallel.names[1];
    const subjects = records.map((record) => ({ retrieval: { [language]: record } }));
    const scorer = retrievalScorer(language, subjects[0]);
    return resultOf(scorer, subjects.map(scorer.measure) as Measured[], margin);
  };
  return [...checks, { measurement, judge }];
}

function resultOf(scorer: Scorer, measured: Measured[], margin: number): BlendCheck {
  const [base, cpt, blend] = measured;
  return {
    ...scorer.outcome,
    base: scoreOf(base),
    model: scoreOf(cpt),
    blend: swapScoreOf(blend, { ...scorer, base, cpt }, margin),
    isGuessed: !measured.some((own) => beatsGuessing(scoreOf(own), scorer.outcome)),
  };
}
