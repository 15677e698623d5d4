// Follows a study's jobs until all have ended. Ending the wait leaves them running.
import { setTimeout as sleep } from "node:timers/promises";
import {
  describeFailure,
  hasEnded,
  logPath,
  type QueueEntry,
  readJobLog,
  readQueue,
  type SlurmTask,
} from "../../../cluster/slurm/queue.js";
import { InputError, messageOf } from "../../../support/errors.js";
import { groupBy, sum } from "../../../support/lists.js";
import type { Reporter } from "../../../support/reporter.js";
import { earlierSubmissions } from "./manifest.js";
import { type Receipt, readReceipt } from "./receipts.js";
import type { Launch } from "./submit.js";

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
