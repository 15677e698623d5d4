// Swaps need only a paired difference from their checkpoint, which costs far less than a score of their own. Their task
// items share a few sets of shots, and at earlier checkpoints, which only draw a trend, all the data is a small sample.
// The checkpoint is scored on the same sample, and a swap's score is the checkpoint's own plus the difference there.
//
// Retrieval is the exception. It is easier among fewer candidates, so on a sample it is another outcome, a trend, on which
// the base, every checkpoint and every swap are scored.

import { textsInOrder } from "../../../data/corpus-sample.js";
import type { Parallel } from "../../../data/parallel.js";
import { firstWithin } from "../../../measure/passages.js";
import { meanOfMeasured, type Reference, referencesOf } from "../../../scoring/comparison.js";
import type { Measured, NamedTask, Outcome, SuiteData } from "../../../scoring/kind.js";
import { type Scorer, scorersOf } from "../../../scoring/outcomes.js";
import { type Language, Suite } from "../../../scoring/suite.js";
import { plusChange, shifted } from "../../../stats/intervals.js";
import { digestOf } from "../../../support/files.js";
import { entryOf, mapValues, range, sum } from "../../../support/lists.js";
import { samplePositions } from "../../../support/random.js";
import { isExact, type StudySettings, splitsSentences } from "../input/settings.js";
import type { CheckpointRecords, StudyRecords } from "../records.js";

/** Of the data, at earlier checkpoints. */
const SAMPLE_SIZES = {
  pairs: { share: 1 / 10, least: 64 },
  items: { share: 1 / 4, least: 32 },
  bytes: { share: 1 / 8, least: 4096 },
};

/** All of it, where a sample would not save half. */
function sampleSize(unit: keyof typeof SAMPLE_SIZES, whole: number): number {
  const { share, least } = SAMPLE_SIZES[unit];
  const size = Math.max(least, Math.round(share * whole));
  return 2 * size <= whole ? size : whole;
}

/** Each holds only the outcomes that it makes cheaper. */
export type SwapSamples = Record<"final" | "earlier", Suite>;

export async function swapSamples(
  { data }: Suite,
  languages: readonly Language[],
  settings: StudySettings,
  checkpoints: number,
): Promise<SwapSamples> {
  const none: SuiteData = {
    ...data,
    settings: { ...settings, checks: [] },
    passages: new Map(),
    pairs: new Map(),
    tasks: [],
  };
  if (isExact(settings)) return { final: new Suite(none), earlier: new Suite(none) };
  const cheaperTasks = async (sizeOf: (items: number) => number): Promise<NamedTask[]> => {
    const tasks = [];
    for (const { name, label, digest, items, cheaper } of data.tasks) {
      const task = await cheaper?.(sizeOf(items.length));
      if (task && task.digest !== digest) tasks.push({ ...task, name, label });
    }
    return tasks;
  };
  const shared = { ...none, tasks: await cheaperTasks((items) => items) };
  // A checkpoint that is watched may be deleted before the next one comes.
  const hasTrend = settings.swapsAt !== "final" && (checkpoints > 1 || settings.watch);
  if (!hasTrend) return { final: new Suite(shared), earlier: new Suite(none) };

  const pairs = new Map(
    [...data.pairs].flatMap(([language, all]) => {
      const some = fewerPairs(all, settings);
      return some ? [[language, some]] : [];
    }),
  );
  const passages = new Map(
    languages.flatMap(({ name, drawn }) => {
      const some = firstWithin(drawn, sampleSize("bytes", sum(drawn.map(({ text }) => Buffer.byteLength(text)))));
      return some.length > 1 && some.length < drawn.length ? [[name, textsInOrder(some)]] : [];
    }),
  );
  const tasks = await cheaperTasks((items) => sampleSize("items", items));
  const trend = { pairs, views: () => ["centred"] as const };
  return { final: new Suite({ ...shared, ...trend }), earlier: new Suite({ ...none, ...trend, passages, tasks }) };
}

function fewerPairs({ names, sentences: all }: Parallel, settings: StudySettings): Parallel | undefined {
  const size = sampleSize("pairs", all[0].length);
  if (size === all[0].length) return undefined;
  const judged = range(all[0].length).filter((pair) => !splitsSentences(settings) || pair % 2 === 1);
  const kept = samplePositions(judged.length, size, settings.seed).map((place) => judged[place]);
  const sentences = all.map((side) => kept.map((pair) => side[pair])) as Parallel["sentences"];
  return { names, sentences, digest: digestOf(sentences) };
}

/** A trend, and the id of the outcome that it stands for. */
export type Trend = Reference & { outcome: Outcome & { of: string } };

/** Those of `scorers` that have one, at this checkpoint. */
export function trendsOf(study: StudyRecords, scorers: readonly Scorer[], { sampled }: CheckpointRecords): Trend[] {
  const base = study.sampledBase;
  if (!base || !sampled) return [];
  const all = referencesOf(scorersOf({ base, tasks: [], targetLanguage: study.targetLanguage }), base, sampled);
  return all.flatMap((trend) => {
    const { id, n } = trend.outcome;
    const label = scorers.find(({ outcome }) => outcome.id === id)?.outcome.label;
    if (!label) return [];
    const names = { id: `${id}:${n}-pairs`, label: `${label} among ${n} pairs`, of: id };
    return { ...trend, outcome: { ...trend.outcome, ...names } };
  });
}

/** A swap's draws on one outcome. Null where they were not measured on it. */
export function measureSwap(
  { outcome, measure, cpt }: Reference,
  draws: CheckpointRecords["swaps"],
  { sampled, shotSets = {} }: CheckpointRecords,
): Measured | null {
  const before = sampled && outcome.kind !== "retrieval" && measure(sampled);
  const each = draws.flatMap((draw): Measured | [] => {
    const records = before || "of" in outcome ? draw.sampled : draw;
    const after = records && measure(records);
    if (!after || !before) return after ?? [];
    const sample = shifted(cpt.sample, after.sample, before.sample, entryOf(shotSets, outcome.id));
    return { sample, details: shiftedDetails(cpt, after, before) };
  });
  return each.length > 0 ? meanOfMeasured(each) : null;
}

function shiftedDetails(...three: [whole: Measured, after: Measured, before: Measured]): Measured["details"] {
  const shift = ([whole, after, before]: Record<string, number>[], areShares: boolean): Record<string, number> =>
    mapValues(whole, (value, key) => plusChange(value, after[key] - before[key], after[key], areShares));
  const shares = three.map(({ details: { metrics: _metrics, ...rest } = {} }) => rest);
  const metrics = three.map(({ details }) => details?.metrics ?? {});
  return { ...shift(shares, true), ...(three[0].details?.metrics && { metrics: shift(metrics, false) }) };
}
