// Why a task left no result. Not every cluster keeps accounts, but Slurm always writes its cause into the task's log.
import { readFile } from "node:fs/promises";
import { logPath, type Task } from "./queue.js";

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

export async function readLog({ folder, step }: Pick<Task, "folder" | "step">): Promise<string | undefined> {
  return readFile(logPath(folder, step), "utf8").catch(() => undefined);
}

/** `state` is undefined once squeue has forgotten the task, and `log` if there is none. */
export function describeFailure(
  task: Pick<Task, "name" | "folder" | "step"> & { id?: string },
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
