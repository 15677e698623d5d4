// The names of a submission's jobs, and what squeue knows of them. It forgets a job some minutes after its end.
import { basename, join } from "node:path";
import { callSlurm } from "./commands.js";

const ENDED = /^(BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|REVOKED|TIMEOUT)$/;

export interface Step {
  name: string;
  key: string;
}

export const STAGES = ["first", "parts", "report"] as const;

/** One call of sbatch. */
export type Stage = (typeof STAGES)[number];

export interface Submitted {
  /** An absolute path. */
  folder: string;
  steps: Step[];
}

export function jobName(folder: string, stage: Stage): string {
  return `cptscope-${stage}-${basename(folder)}`;
}

/** `step` is a number, or Slurm's placeholder for one. */
export function logPath(folder: string, step: number | "%a"): string {
  return join(folder, `step-${step}.log`);
}

/** A step that has been given to Slurm. */
export interface Task extends Step {
  /** `12`, or `13_4` in an array. */
  id: string;
  folder: string;
  stage: Stage;
  /** Its number in that submission. */
  step: number;
}

export interface QueueEntry extends Task {
  state: string;
  /** Why it is pending. */
  reason: string;
}

export function hasEnded({ state }: QueueEntry): boolean {
  return ENDED.test(state);
}

/** Whether it may still do its work. A job that was cancelled is COMPLETING for a while. */
export function isAlive(entry: QueueEntry): boolean {
  return !hasEnded(entry) && entry.state !== "COMPLETING" && entry.reason !== "DependencyNeverSatisfied";
}

export async function readQueue(submissions: readonly Submitted[]): Promise<QueueEntry[]> {
  if (submissions.length === 0) return [];
  const names = submissions.flatMap(({ folder }) => STAGES.map((stage) => jobName(folder, stage)));
  const options = [
    "--noheader",
    "--all",
    "--array",
    "--states=all",
    "--format=%j|%i|%T|%r",
    `--name=${names.join(",")}`,
  ];
  return parseQueue(await callSlurm("squeue", options), submissions);
}

export function parseQueue(listing: string, submissions: readonly Submitted[]): QueueEntry[] {
  const rows = listing.split("\n").map((line) => line.trim().split("|"));
  return submissions.flatMap(({ folder, steps }) =>
    rows.flatMap(([name, id, state, reason]) => {
      const stage = STAGES.find((candidate) => jobName(folder, candidate) === name);
      if (!stage) return [];
      const step = { first: 0, parts: Number(id.split("_")[1]), report: steps.length - 1 }[stage];
      return step in steps ? [{ ...steps[step], id, folder, stage, step, state, reason }] : [];
    }),
  );
}
