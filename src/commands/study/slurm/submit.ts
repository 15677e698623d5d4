// The login node's part. It gives Slurm the steps that are neither done nor in its queue: the first step, an array after
// it, then the report. It then follows the jobs until all have ended; ending that wait leaves them running.

import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { enginesFor } from "../../../backend/open.js";
import {
  callSlurm,
  describeFailure,
  hasEnded,
  isAlive,
  JOB_KINDS,
  type JobStep,
  logPath,
  type QueueEntry,
  readJobLog,
  readQueue,
  SlurmMissingError,
  type SlurmTask,
  STEP_DONE,
  type Submitted,
  submitScript,
} from "../../../cluster/slurm/queue.js";
import { batchScript, checkFolderName, jobBackend, loginBackend } from "../../../cluster/slurm/script.js";
import { InputError, messageOf } from "../../../support/errors.js";
import { writeAtomically } from "../../../support/files.js";
import { groupBy, sum } from "../../../support/lists.js";
import { lockFolder } from "../../../support/lock.js";
import { claimOutputFolder } from "../../../support/output-folder.js";
import type { Reporter } from "../../../support/reporter.js";
import type { CheckResult } from "../input/check.js";
import type { StudySettings } from "../input/settings.js";
import { StudyRun } from "../run.js";
import {
  dataDigest,
  earlierSubmissions,
  type Manifest,
  nextFolder,
  type Receipt,
  readReceipt,
  slurmFolder,
  stageOf,
  stepsOf,
  writeManifest,
} from "./steps.js";

/** What `study --executor slurm` gave to Slurm, or would in a dry run. */
export interface Submission {
  /** In order: the first step, the checkpoints, the base, the report. */
  steps: { name: string; status: "done" | "queued" | "submitted" | "missing"; job?: string; log?: string }[];
  /** One for each call of sbatch. */
  scripts: string[];
}

interface Launch {
  submission: Submission;
  /** All that Slurm has yet to finish, from this submission and from earlier ones. */
  tasks: SlurmTask[];
  report: JobStep;
}

export async function launchStudy(
  settings: StudySettings,
  reporter: Reporter,
  onChecked?: (found: CheckResult) => void,
): Promise<Launch> {
  const { out, dryRun } = settings;
  checkFolderName(slurmFolder(out));
  // Refuses now what every job would refuse.
  enginesFor(jobBackend(settings, {}));
  if (!dryRun) await callSlurm("sbatch", ["--version"]);
  // The check reads every model's headers and all the text that will be measured, and so downloads what the jobs need.
  const { study, found, notices } = await StudyRun.with(settings, reporter, async (run) => run, loginBackend(settings));
  onChecked?.(found);
  const data = await dataDigest(study);
  const manifest = {
    workingDirectory: process.cwd(),
    settings,
    found,
    sources: study.checkpoints.map(({ source }) => source),
    notices,
    dataDigest: data,
    steps: await stepsOf(study, data, notices),
  };
  if (dryRun) return submitMissing(manifest, reporter);
  await claimOutputFolder(out, "study");
  await mkdir(slurmFolder(out), { recursive: true });
  const lock = await lockFolder(slurmFolder(out), reporter);
  try {
    return await submitMissing(manifest, reporter);
  } finally {
    await lock.release();
  }
}

async function submitMissing(manifest: Manifest, reporter: Reporter): Promise<Launch> {
  const { settings, steps } = manifest;
  const earlier = await earlierSubmissions(settings.out);
  const { missing, queued, obsolete } = await findMissingSteps(manifest, earlier, reporter);
  const folder = nextFolder(settings.out, earlier);
  if (!settings.dryRun) {
    if (obsolete.length > 0) await callSlurm("scancel", ["--quiet", ...obsolete.map(({ id }) => id)]);
    if (missing.length > 0) await writeManifest(folder, manifest);
  }

  const tasks = new Map<number, SlurmTask>(queued);
  const scripts: string[] = [];
  const before: string[] = [];
  for (const stage of JOB_KINDS) {
    const own = missing.filter((step) => stageOf(step, steps) === stage);
    if (own.length > 0) {
      const { text, options } = batchScript(settings, { folder, stage, steps: own, after: before });
      const path = join(folder, `${stage}.sh`);
      if (!settings.dryRun) await writeAtomically(path, text);
      const job = settings.dryRun ? `${stage.toUpperCase()}_JOB_ID` : await submitScript(path, options);
      scripts.push(text);
      before.push(job);
      for (const step of own) {
        tasks.set(step, { ...steps[step], id: stage === "parts" ? `${job}_${step}` : job, folder, stage, step });
      }
    }
    // Single tasks, since others of their array may have failed.
    for (const [step, { id }] of queued) if (stageOf(step, steps) === stage) before.push(id);
  }

  const described = steps.map(({ name }, step): Submission["steps"][number] => {
    const task = tasks.get(step);
    if (!task) return { name, status: "done" };
    if (settings.dryRun && !queued.has(step)) return { name, status: "missing" };
    return {
      name,
      status: queued.has(step) ? "queued" : "submitted",
      job: task.id,
      log: logPath(task.folder, task.step),
    };
  });
  const inOrder = steps.flatMap((_, step) => tasks.get(step) ?? []);
  return { submission: { steps: described, scripts }, tasks: inOrder, report: steps[steps.length - 1] };
}

interface StepsToRun {
  missing: number[];
  /** By step. */
  queued: Map<number, QueueEntry>;
  /** Jobs that wait for what will not come, and reports that the new one replaces. */
  obsolete: QueueEntry[];
}

function isReport({ stage }: QueueEntry): boolean {
  return stage === "report";
}

export function chooseSteps(steps: JobStep[], done: boolean[], alive: QueueEntry[]): StepsToRun {
  const choice: StepsToRun = { missing: [], queued: new Map(), obsolete: [] };
  for (const [step, { key }] of steps.entries()) {
    const entry = alive.find((candidate) => candidate.key === key);
    const isDoomed =
      entry?.state === "PENDING" && (isReport(entry) ? choice.missing.length > 0 : choice.missing[0] === 0);
    if (entry && isDoomed) choice.obsolete.push(entry);
    if (done[step]) continue;
    if (entry && !isDoomed) choice.queued.set(step, entry);
    else choice.missing.push(step);
  }
  choice.obsolete.push(...alive.filter((entry) => isReport(entry) && entry.key !== steps.at(-1)?.key));
  return choice;
}

async function findMissingSteps(
  { settings, steps }: Manifest,
  earlier: Submitted[],
  reporter: Reporter,
): Promise<StepsToRun> {
  const queue = await readQueue(earlier).catch((error) => {
    if (settings.dryRun && error instanceof SlurmMissingError) return [];
    throw error;
  });
  // After the queue, so that a job which ends in between is seen in one or the other.
  const done: boolean[] = [];
  for (const step of steps) done.push((await readReceipt(settings.out, step)) !== undefined);
  const alive = queue.filter(isAlive);
  const choice = chooseSteps(steps, done, alive);

  const strays = alive.filter((entry) => !isReport(entry) && !steps.some(({ key }) => key === entry.key));
  if (strays.length > 0) {
    reporter.notice(
      "Jobs for other checkpoints or settings of this folder are still in the queue. If they are of no more use: " +
        `scancel ${strays.map(({ id }) => id).join(" ")}`,
    );
  }
  for (const step of choice.missing) await tellOfLastAttempt(steps[step], earlier, queue, reporter);
  return choice;
}

/** For those who did not wait. */
async function tellOfLastAttempt(
  { name, key }: JobStep,
  earlier: Submitted[],
  queue: QueueEntry[],
  reporter: Reporter,
): Promise<void> {
  for (const { folder, steps } of earlier) {
    const step = steps.findIndex((other) => other.key === key);
    const log = step < 0 ? undefined : await readJobLog({ folder, step });
    if (log === undefined) continue;
    const entry = queue.find((other) => other.folder === folder && other.step === step);
    const state = entry?.state === "COMPLETING" ? undefined : entry?.state;
    if (!log.includes(STEP_DONE)) reporter.notice(describeFailure({ name, folder, step, id: entry?.id }, state, log));
    return;
  }
}

/** Short studies end promptly, and long ones spare the controller. */
const POLL_MS = { first: 500, growth: 1.1, last: 30_000 };
/** Long enough for a controller to restart. */
const OUTAGE_MS = 600_000;
/** NFS may hide a file that another machine wrote for up to a minute. */
const VISIBLE_SECONDS = 90;
const ORDINARY_REASONS = ["None", "Dependency", "JobArrayTaskLimit"];

/** Gives how many measurements the jobs computed, and how many they found. Throws if there is no report. */
export async function waitForJobs(
  out: string,
  { tasks, report }: Launch,
  reporter: Reporter,
  signal?: AbortSignal,
): Promise<{ computed: number; reused: number }> {
  const last = await followQueue(out, tasks, reporter, signal);
  const isReportWritten = tasks.some((task) => task.stage === "report" && last.get(task)?.state === "COMPLETED");
  let final = await readReceipt(out, report);
  for (let waited = 0; isReportWritten && !final && waited < VISIBLE_SECONDS; waited++) {
    await sleep(1000, undefined, { signal });
    final = await readReceipt(out, report);
  }
  const receipts = new Map<SlurmTask, Receipt | undefined>();
  for (const task of tasks) receipts.set(task, await readReceipt(out, task));
  if (final) {
    const computed = sum([...receipts.values()].map((receipt) => receipt?.computed ?? 0));
    return { computed, reused: Math.max(0, final.keys.length - computed) };
  }

  const unfinished = tasks.filter((task) => !receipts.get(task) && last.get(task)?.state !== "COMPLETED");
  // Later stages were only cancelled because of these.
  const failed = unfinished.filter(({ stage }) => stage === unfinished[0].stage);
  const lines = [];
  for (const task of failed) lines.push(describeFailure(task, last.get(task)?.state, await readJobLog(task)));
  throw new InputError(
    ["The study has no new report.", ...lines, "Run the command again to submit only what is missing."].join("\n"),
  );
}

/** Gives each task's final entry, unless squeue forgot it first. */
async function followQueue(
  out: string,
  tasks: SlurmTask[],
  reporter: Reporter,
  signal?: AbortSignal,
): Promise<Map<SlurmTask, QueueEntry>> {
  const submissions = await earlierSubmissions(out);
  const last = new Map<SlurmTask, QueueEntry>();
  const open = new Set(tasks);
  const progress = reporter.progress("Slurm jobs", tasks.length);
  let answeredAt = performance.now();
  try {
    for (let pause = POLL_MS.first; open.size > 0; pause = Math.min(POLL_MS.last, pause * POLL_MS.growth)) {
      await sleep(pause, undefined, { signal });
      const queue = await readQueue(submissions).catch((error) => {
        if (performance.now() - answeredAt < OUTAGE_MS) return reporter.notice("squeue does not answer. Trying again.");
        throw new InputError(`The jobs go on, but cannot be followed. ${messageOf(error)}`);
      });
      if (!queue) continue;
      answeredAt = performance.now();
      const before = open.size;
      for (const task of open) {
        const entry = queue.find(({ folder, step }) => folder === task.folder && step === task.step);
        if (entry) tellOfChange(last.get(task), entry, reporter);
        if (entry) last.set(task, entry);
        else last.delete(task);
        if (!entry || hasEnded(entry)) open.delete(task);
      }
      const states = [...groupBy(tasks, (task) => last.get(task)?.state.toLowerCase() ?? "ended")];
      progress.advance(before - open.size, states.map(([state, own]) => `${own.length} ${state}`).join(", "));
    }
  } finally {
    progress.finish();
  }
  return last;
}

function tellOfChange(before: QueueEntry | undefined, now: QueueEntry, reporter: Reporter): void {
  if (now.state !== "PENDING") return;
  if (before && before.state !== "PENDING") {
    reporter.notice(
      `The job for ${now.name} (${now.id}) was pre-empted or lost its node, and is queued again. ` +
        `Its log: ${logPath(now.folder, now.step)}`,
    );
  }
  if (!ORDINARY_REASONS.includes(now.reason)) reporter.notice(`Jobs are pending. Slurm's reason: ${now.reason}.`);
}
