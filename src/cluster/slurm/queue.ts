// The names of a submission's jobs, and what squeue knows of them. It forgets a job some minutes after its end.

import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { promisify } from "node:util";
import { codeOf, InputError, messageOf } from "../../support/errors.js";
import { isRecord } from "../../support/files.js";

const ENDED = /^(BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|REVOKED|TIMEOUT)$/;

export interface JobStep {
  name: string;
  key: string;
}

export const JOB_KINDS = ["first", "parts", "report"] as const;

/** One call of sbatch. */
export type JobKind = (typeof JOB_KINDS)[number];

export interface Submitted {
  /** An absolute path. */
  folder: string;
  steps: JobStep[];
}

export function jobName(folder: string, stage: JobKind): string {
  return `cptscope-${stage}-${basename(folder)}`;
}

/** `step` is a number, or Slurm's placeholder for one. */
export function logPath(folder: string, step: number | "%a"): string {
  return join(folder, `step-${step}.log`);
}

/** A step that has been given to Slurm. */
export interface SlurmTask extends JobStep {
  /** `12`, or `13_4` in an array. */
  id: string;
  folder: string;
  stage: JobKind;
  /** Its number in that submission. */
  step: number;
}

export interface QueueEntry extends SlurmTask {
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
  const names = submissions.flatMap(({ folder }) => JOB_KINDS.map((stage) => jobName(folder, stage)));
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
      const stage = JOB_KINDS.find((candidate) => jobName(folder, candidate) === name);
      if (!stage) return [];
      const step = { first: 0, parts: Number(id.split("_")[1]), report: steps.length - 1 }[stage];
      return step in steps ? [{ ...steps[step], id, folder, stage, step, state, reason }] : [];
    }),
  );
}

// The only calls of Slurm's programs. None goes through a shell.

/** Variables that would hide jobs from us, make sbatch wait, send jobs where squeue does not look, or tell them of our memory. */
const INTERFERING = /^(SQUEUE_.*|SCANCEL_.*|SLURM_MEM_PER_.*|SBATCH_(WAIT|ARRAY_INX|CLUSTERS))$/;

export class SlurmMissingError extends InputError {}

export async function callSlurm(program: "sbatch" | "squeue" | "scancel", options: string[]): Promise<string> {
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !INTERFERING.test(name)));
  try {
    return (await promisify(execFile)(program, options, { env, maxBuffer: 2 ** 26 })).stdout;
  } catch (error) {
    if (codeOf(error) === "ENOENT") {
      throw new SlurmMissingError(
        `--executor slurm needs sbatch, squeue and scancel, but ${program} is not on the PATH. Run this on the ` +
          'cluster\'s login node (perhaps after "module load slurm"), or use --shard with another scheduler.',
      );
    }
    const said = (isRecord(error) && String(error.stderr ?? "").trim()) || messageOf(error);
    throw new InputError(`${program} failed:\n${said}\nPut that right, and run the command again.`);
  }
}

/** Gives the job's id. */
export async function submitScript(path: string, options: string[]): Promise<string> {
  const answer = await callSlurm("sbatch", ["--parsable", ...options, path]);
  // Sites wrap sbatch in scripts that print lines of their own.
  const id = /^(\d+)(;\S*)?$/m.exec(answer)?.[1];
  if (id) return id;
  throw new InputError(`sbatch gave no job id, but "${answer.trim()}". Look at squeue, then run the command again.`);
}

// Why a task left no result. Not every cluster keeps accounts, but Slurm always writes its cause into the task's log.

/** The last line of a log whose job ended well. */
export const STEP_DONE = "This step is done.";

const SHOWN_LINES = 5;
const SHOWN_CHARACTERS = 400;

/** A cause, Slurm's state for it, and what Slurm leaves in the log. */
const CAUSES: [cause: string, state: string, mark: RegExp][] = [
  ["ran out of time (raise --time, or just go on: what it measured is kept)", "TIMEOUT", /DUE TO TIME LIMIT/],
  ["ran out of memory (raise --memory)", "OUT_OF_MEMORY", /oom[-_]kill|exceeded (job )?memory limit/i],
  ["was pre-empted", "PREEMPTED", /DUE TO PREEMPTION/],
  ["lost its node", "NODE_FAIL", /DUE TO NODE FAILURE/],
  ["was cancelled", "CANCELLED", /\*\*\* JOB .* CANCELLED AT(?!.*REQUEUE)/],
];

export async function readJobLog({ folder, step }: Pick<SlurmTask, "folder" | "step">): Promise<string | undefined> {
  return readFile(logPath(folder, step), "utf8").catch(() => undefined);
}

/** `state` is undefined once squeue has forgotten the task, and `log` if there is none. */
export function describeFailure(
  task: Pick<SlurmTask, "name" | "folder" | "step"> & { id?: string },
  state: string | undefined,
  log: string | undefined,
): string {
  const subject = `The job for ${task.name}${task.id ? ` (${task.id})` : ""}`;
  const path = logPath(task.folder, task.step);
  if (log === undefined && (state === undefined || state === "CANCELLED")) {
    return `${subject} was cancelled before it started.`;
  }
  const lines = (log ?? "").trimEnd().split("\n").slice(-SHOWN_LINES);
  const [cause] = CAUSES.find(([, itsState, mark]) => (state ? state === itsState : mark.test(lines.join("\n")))) ?? [];
  const said = `${subject} ${cause ?? "failed"}`;
  if (log === undefined) return `${said}, and left no log. Check that the compute nodes can write ${path}.`;
  const shown = lines.filter(Boolean).map((line) => `\n    ${line.slice(0, SHOWN_CHARACTERS)}`);
  return `${said}. Its log: ${path}${shown.join("")}`;
}
