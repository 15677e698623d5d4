// Checks the chosen blend beyond loss, which can hide a collapse of learning from examples. Half of each check's
// items help to choose the blend, and the other half give the figures.

import { z } from "zod";
import { readParallel } from "../../data/parallel.js";
import type { Measurement } from "../../measure/measurement.js";
import { retrievalNotices, taskNotices } from "../../measure/notices.js";
import type { Hits, TaskRecord } from "../../measure/records.js";
import { retrievalMeasurement } from "../../measure/retrieval.js";
import { taskMeasurement } from "../../measure/tasks.js";
import type { Model } from "../../model/model.js";
import { type SwapScore, swapScoreOf } from "../../scoring/comparison.js";
import {
  beatsGuessing,
  directionOf,
  type Measured,
  type Outcome,
  retrievalScorer,
  type Scorer,
  scoreOf,
  taskScorer,
} from "../../scoring/outcomes.js";
import { retrievalSettings } from "../../scoring/settings.js";
import { loadTasks } from "../../scoring/tasks.js";
import type { Estimate } from "../../stats/intervals.js";
import type { Workbench } from "../../store/workbench.js";
import type { Problems } from "../../support/errors.js";
import { Random } from "../../support/random.js";
import type { Reporter } from "../../support/reporter.js";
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

export type Part = "choice" | "heldOut";

/** Two for each part, the fewest that give an interval. */
const FEWEST_ITEMS = 4;

export interface Check {
  measurement: Measurement<unknown>;
  judge(workbench: Workbench, models: Models, part: Part): Promise<BlendCheck>;
}

export async function loadChecks(
  settings: CheckedSettings,
  opened: Model[],
  problems: Problems,
  reporter: Reporter,
): Promise<Check[]> {
  const { parallel: sources, pairs: limit, seed, margin } = settings;
  const [, base] = opened;
  const requireItems = (name: string, count: number): void => {
    if (count >= FEWEST_ITEMS) return;
    problems.add(
      `${name} has ${count} items. A repair needs ${FEWEST_ITEMS} to choose and report on separate ones. Give it more.`,
    );
  };
  const checks = (await loadTasks(settings.tasks ?? [], settings, opened, problems, reporter)).map((task): Check => {
    requireItems(task.name, task.items.length);
    const measurement = taskMeasurement(task, base);
    const judge: Check["judge"] = async (workbench, models, part) => {
      const records = await Promise.all(models.map((model) => workbench.read(measurement, model)));
      const notices = part === "heldOut" ? taskNotices(task.name, [["The blend", records[2]]]) : [];
      for (const notice of notices) reporter.notice(notice);
      const subjects = records.map((record) => ({ tasks: { [task.name]: taskPart(record, part, seed) } }));
      const scorer = taskScorer(task, subjects[0]) as Scorer<"tasks">;
      return resultOf(scorer, subjects.map(scorer.measure) as Measured[], margin);
    };
    return { measurement, judge };
  });
  const parallel = sources && (await problems.attempt(() => readParallel(sources, { limit, seed, reporter })));
  if (!parallel) return checks;
  requireItems("The parallel text", parallel.sentences[0].length);
  const measurement = retrievalMeasurement(parallel, z.object(retrievalSettings).parse({}), () => ["centred"], base);
  const judge: Check["judge"] = async (workbench, models, part) => {
    const records = await Promise.all(models.map((model) => workbench.read(measurement, model)));
    const notices = part === "heldOut" ? retrievalNotices([["the blend", records[2]]]) : [];
    for (const notice of notices) reporter.notice(notice);
    const language = parallel.names[1];
    const hitsIn = (hits: Hits): Hits => hits.map((layer) => partOf([...layer], part, seed));
    const subjects = records.map(({ hits, views, ...rest }) => ({
      retrieval: {
        [language]: { ...rest, hits: hitsIn(hits), views: { centred: views.centred && hitsIn(views.centred) } },
      },
    }));
    const scorer = retrievalScorer(language, subjects[0]);
    // Each sentence was still looked up among all of them.
    const outcome = { ...scorer.outcome, chance: 1 / parallel.sentences[0].length };
    return resultOf({ ...scorer, outcome }, subjects.map(scorer.measure) as Measured[], margin);
  };
  return [...checks, { measurement, judge }];
}

export function partOf<Item>(items: readonly Item[], part: Part, seed: number): Item[] {
  const forChoice = new Set(new Random(seed).sample(items.length, Math.floor(items.length / 2)));
  return items.filter((_, index) => forChoice.has(index) === (part === "choice"));
}

function taskPart(record: TaskRecord, part: Part, seed: number): TaskRecord {
  const metrics = record.metrics?.map((metric) => ({ ...metric, counts: partOf(metric.counts, part, seed) }));
  return { ...record, items: partOf<unknown>(record.items, part, seed), metrics } as TaskRecord;
}

/** Whether it is above zero by about one standard error, which is half of what the held-out part takes as clear. */
export function leansAbove({ value, low }: Estimate): boolean {
  return value + low > 0;
}

/** How much worse than the checkpoint the blend is. */
export function harmOf(check: BlendCheck): Estimate {
  const { value, low, high } = check.blend.change;
  return directionOf(check) < 0 ? { value, low, high } : { value: -value, low: -high, high: -low };
}

export function warnsOfHarm(check: BlendCheck): boolean {
  return !check.isGuessed && leansAbove(harmOf(check));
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
