// Which steps are done, which are in Slurm's queue already, and which are missing.

import type { JobStep } from "../../../cluster/slurm/queue.js";
import {
  describeFailure,
  isAlive,
  type QueueEntry,
  readJobLog,
  readQueue,
  SlurmMissingError,
  STEP_DONE,
  type Submitted,
} from "../../../cluster/slurm/queue.js";
import type { Reporter } from "../../../support/reporter.js";
import type { Manifest } from "./manifest.js";
import { readReceipt } from "./receipts.js";

interface Choice {
  missing: number[];
  /** By step. */
  queued: Map<number, QueueEntry>;
  /** Jobs that wait for what will not come, and reports that the new one replaces. */
  obsolete: QueueEntry[];
}

function isReport({ stage }: QueueEntry): boolean {
  return stage === "report";
}

export function chooseSteps(steps: JobStep[], done: boolean[], alive: QueueEntry[]): Choice {
  const choice: Choice = { missing: [], queued: new Map(), obsolete: [] };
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

export async function findMissingSteps(
  { settings, steps }: Manifest,
  earlier: Submitted[],
  reporter: Reporter,
): Promise<Choice> {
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
