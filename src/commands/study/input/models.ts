// Opens the base and the checkpoints of a study, reading headers only.
import { listSeries, type SeriesEntry } from "../../../checkpoint/series.js";
import { checkComparable } from "../../../model/hybrid.js";
import { openModel, type StoredModel } from "../../../model/model.js";
import type { Problems } from "../../../support/errors.js";
import type { Reporter } from "../../../support/reporter.js";
import { readResults } from "../results.js";
import type { StudySettings } from "./settings.js";

export interface StudyCheckpoint extends SeriesEntry {
  model: StoredModel;
}

export interface StudyModels {
  base: StoredModel;
  /** In order of step; at least one. */
  checkpoints: StudyCheckpoint[];
  skipped: { name: string; reason: string }[];
}

export async function openStudyModels(
  settings: StudySettings,
  problems: Problems,
  reporter: Reporter,
): Promise<StudyModels | undefined> {
  const { addBos } = settings;
  const base = await problems.attempt(() => openModel(settings.base, { addBos, reporter }));
  const series = await problems.attempt(() => listSeries(settings.checkpoints, { reporter }));
  if (!series) return undefined;

  const skips = new Set(settings.skip?.map(String));
  const unused = new Set(skips);
  const isSkipped = (...labels: string[]): boolean => {
    for (const label of labels) unused.delete(label);
    return labels.some((label) => skips.has(label));
  };
  const skipped: StudyModels["skipped"] = [];
  for (const { name, reason } of series.unfinished) {
    if (isSkipped(name, /\d+$/.exec(name)?.[0] ?? name) || settings.watch) skipped.push({ name, reason });
    else problems.add(`${reason} To study the others without it, pass --skip ${name}.`);
  }
  const checkpoints: StudyCheckpoint[] = [];
  let wanted = 0;
  for (const entry of series.checkpoints) {
    if (isSkipped(entry.name, entry.source, String(entry.step))) {
      skipped.push({ name: entry.name, reason: "Left out with --skip." });
      continue;
    }
    wanted++;
    await problems.attempt(async () => {
      const model = { ...(await openModel(entry.source, { base, addBos, reporter })), name: entry.name };
      if (base) checkComparable(base, model, reporter);
      checkpoints.push({ ...entry, model });
    });
  }
  if (unused.size > 0) {
    // A watching study keeps the steps that its trainer deleted, and they may be skipped too.
    const earlier = await readResults(settings.out).catch(() => undefined);
    for (const { name, step } of earlier?.checkpoints ?? []) isSkipped(name, String(step));
  }
  if (unused.size > 0 && !settings.watch) {
    const known = [...series.checkpoints, ...series.unfinished].map(({ name }) => name).join(", ");
    problems.add(`--skip names ${[...unused].join(", ")}, but the checkpoints are: ${known}.`);
  }
  if (wanted === 0) {
    problems.add(
      `No checkpoint to study in ${settings.checkpoints.join(", ") || "an empty list"}. Give --checkpoints a folder ` +
        "that holds checkpoint-N folders, or the models themselves.",
    );
  }
  return base && checkpoints.length > 0 ? { base, checkpoints, skipped } : undefined;
}
