import { randomUUID } from "node:crypto";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { watchCheckpoints } from "../../checkpoint/series.js";
import { NotFiniteError } from "../../engine/head.js";
import { InputError } from "../../support/errors.js";
import { writeAtomically } from "../../support/files.js";
import { lockFolder } from "../../support/lock.js";
import { type Reporter, recordNotices, silentReporter } from "../../support/reporter.js";
import { parseUserSettings } from "../../support/settings.js";
import { withDeletedSteps } from "./deleted-steps.js";
import { type CheckResult, lengthWarning } from "./input/check.js";
import { type Study, type StudySettings, studySchema } from "./input/settings.js";
import { writeEarlyReport, writeReport } from "./page/write.js";
import { readResults, type StudyResults } from "./results.js";
import { StudyRun } from "./run.js";
import { runStep } from "./slurm/steps.js";
import { launchStudy, type Submission, waitForJobs } from "./slurm/submit.js";

// For the commands that read or show finished studies.
export { PAPER_COLUMNS, paperTables } from "./page/csv-tables.js";
export { summarise } from "./page/write.js";
export { type Results, readResults, type StudyResults, upgraded } from "./results.js";

/** About two minutes, in which any other run will have written its report. */
const PUBLISHING_ATTEMPTS = 1200;
const EARLY_REPORT = "report-so-far.html";

/** Measurements that this run computed, and those that it found in the store. */
export interface WorkDone {
  computed: number;
  reused: number;
}

export interface StudyOutcome extends WorkDone {
  results: StudyResults;
  reportPath: string;
}

export interface StudyOptions {
  reporter?: Reporter;
  /** Called when the input has passed its check, before the long work. */
  onChecked?(found: CheckResult): void;
  /** Called after each report, of which a watching study writes several. */
  onReport?(outcome: StudyOutcome): void;
  /** Called after each page that a long study writes before it is done. */
  onEarlyReport?(path: string): void;
  /** Called when Slurm has the jobs, before the wait for them. */
  onSubmitted?(submission: Submission): void;
  /** Ends the wait for new checkpoints, or for Slurm, whose jobs go on. */
  signal?: AbortSignal;
}

/** Measures what the study's folder lacks, and writes `results.json`, the tables and the report there. */
export async function study(given: Study, options: StudyOptions = {}): Promise<StudyOutcome> {
  const settings = parseUserSettings(studySchema, given, "study");
  if (settings.shard) throw new InputError("A shard writes no report. Call measureShard, or leave shard out.");
  const reporter = recordNotices(options.reporter);
  if (settings.executor === "slurm") return studyOnSlurm(settings, { ...options, reporter });
  const once = (): Promise<StudyOutcome> =>
    StudyRun.with(settings, reporter, async (run) => {
      options.onChecked?.(run.found);
      const warning = lengthWarning(run.found);
      if (warning) reporter.notice(warning);
      // A finished report stays until there is another.
      const earlier = await readResults(settings.out).catch(() => undefined);
      const earlyPath = join(settings.out, earlier ? EARLY_REPORT : "report.html");
      const show = async (soFar: StudyResults): Promise<void> => {
        await writeEarlyReport(soFar, earlyPath);
        options.onEarlyReport?.(earlyPath);
      };
      await run.measureInTurn(show).catch(async (error: unknown) => {
        throw error instanceof NotFiniteError ? await run.explain(error) : error;
      });
      const results = withDeletedSteps(await run.results(), earlier, settings, reporter);
      const outcome = { results, reportPath: await publish(results, settings, reporter), ...run.measurer.counts };
      options.onReport?.(outcome);
      return outcome;
    });
  return settings.watch ? watchCheckpoints(settings, once, reporter, options.signal) : once();
}

async function studyOnSlurm(
  settings: StudySettings,
  options: StudyOptions & { reporter: Reporter },
): Promise<StudyOutcome> {
  const { out, detach, dryRun } = settings;
  if (detach || dryRun) throw new InputError("detach and dryRun give no report. Call submitStudy, or leave them out.");
  const launch = await launchStudy(settings, options.reporter, options.onChecked);
  options.onSubmitted?.(launch.submission);
  const work = await waitForJobs(out, launch, options.reporter, options.signal);
  const outcome = { results: await readResults(out), reportPath: join(out, "report.html"), ...work };
  options.onReport?.(outcome);
  return outcome;
}

/** Gives Slurm what is neither done nor in its queue, and returns at once. With `dryRun`, only makes the scripts. */
export async function submitStudy(given: Study, options: StudyOptions = {}): Promise<Submission> {
  const settings = parseUserSettings(studySchema, { ...given, executor: "slurm" }, "study");
  return (await launchStudy(settings, recordNotices(options.reporter), options.onChecked)).submission;
}

/** What each of a submission's jobs runs. */
export function runSlurmJob(folder: string, step: number, reporter: Reporter): Promise<void> {
  return runStep(folder, step, recordNotices(reporter), publish);
}

/** Measures the part of a study that `shard` names. `study` on the same folder then only writes the report. */
export async function measureShard(given: Study & { shard: string }, options: StudyOptions = {}): Promise<WorkDone> {
  const settings = parseUserSettings(studySchema, given, "study");
  const [index, count] = given.shard.split("/").map(Number);
  return StudyRun.with(settings, recordNotices(options.reporter), async (run) => {
    options.onChecked?.(run.found);
    await run.measure({ index, count });
    return run.measurer.counts;
  });
}

/** Reads the data and the models' headers, and writes nothing. Throws an `InputError` that lists every problem. */
export async function check(
  given: Omit<Study, "out"> & { out?: string },
  { reporter = silentReporter }: { reporter?: Reporter } = {},
): Promise<CheckResult & { notices: string[] }> {
  // A folder that is never made stands in for one that is not given.
  const out = given.out ?? join(tmpdir(), randomUUID());
  const settings = parseUserSettings(studySchema, { ...given, out }, "check");
  return StudyRun.with(settings, reporter, async ({ found, notices }) => ({ ...found, notices }));
}

/** Writes the report, the figures and the tables again from a study's `results.json`. Gives the report's path. */
export async function report(directory: string): Promise<string> {
  return writeReport(await readResults(directory), directory);
}

/** One run at a time, so that the files of two runs with different settings are never mixed. */
async function publish(results: StudyResults, { out }: StudySettings, reporter: Reporter): Promise<string> {
  const lock = await lockFolder(out, reporter, PUBLISHING_ATTEMPTS);
  try {
    await writeAtomically(join(out, "results.json"), `${JSON.stringify(results)}\n`);
    await rm(join(out, EARLY_REPORT), { force: true });
    return await writeReport(results, out);
  } finally {
    await lock.release();
  }
}
