// The batch script of one stage. Users' paths and names are in the manifest; only the study's folder is spelled here.
import { fileURLToPath } from "node:url";
import type { BackendSettings } from "../../backend/settings.js";
import { InputError } from "../../support/errors.js";
import { formatRanges } from "../../support/lists.js";
import { PLAIN_WORD, shellWord } from "../../support/shell.js";
import { type JobKind, jobName, logPath } from "./queue.js";
import type { JobSettings } from "./settings.js";

export const JOB_COMMAND = "slurm-job";

const PROGRAM = fileURLToPath(new URL("../../../dist/cli/main.js", import.meta.url));

interface Batch {
  folder: string;
  stage: JobKind;
  steps: number[];
  /** Ids of the jobs that must end well first. */
  after: string[];
}

interface BatchScript {
  text: string;
  /** Its directives again, for the command line, where the user's SBATCH_ variables cannot override them. */
  options: string[];
}

/** Slurm drops backslashes from a log's path, and a directive ends with its line. */
export function checkFolderName(folder: string): void {
  if (!/[\\\p{Cc}]/u.test(folder)) return;
  throw new InputError(
    `Slurm cannot write logs to ${JSON.stringify(folder)}, which has a backslash, a line break or another control ` +
      "character. Choose another --out.",
  );
}

export function batchScript(settings: JobSettings, { folder, stage, steps, after }: Batch): BatchScript {
  const isArray = stage === "parts";
  const log = logPath(folder.replaceAll("%", "%%"), isArray ? "%a" : steps[0]);
  const all: SbatchOptions = {
    "job-name": jobName(folder, stage),
    ...resourceOptions(settings, stage !== "report"),
    array: isArray ? `${formatRanges(steps)}${settings.arrayLimit ? `%${settings.arrayLimit}` : ""}` : undefined,
    dependency: after.length > 0 ? `afterok:${after.join(":")}` : undefined,
    "kill-on-invalid-dep": "yes",
    output: log,
    error: log,
    // A job that is pre-empted and started again keeps its earlier log.
    "open-mode": "append",
    export: "ALL",
  };
  const given = Object.entries(all).flatMap(([name, value]) => (value === undefined ? [] : [[name, String(value)]]));
  const command = [process.execPath, PROGRAM, JOB_COMMAND, folder].map(shellWord).join(" ");
  const lines = [
    "#!/bin/sh",
    ...given.map(([name, value]) => `#SBATCH --${name}=${directiveWord(value)}`),
    "export HF_HUB_OFFLINE=1",
    `exec ${command} ${isArray ? '"$SLURM_ARRAY_TASK_ID"' : steps[0]}`,
  ];
  return { text: `${lines.join("\n")}\n`, options: given.map(([name, value]) => `--${name}=${value}`) };
}

/** sbatch reads directives itself: it knows quotes and backslashes, and expands nothing. */
function directiveWord(text: string): string {
  return PLAIN_WORD.test(text) ? text : `"${text.replace(/["#]/g, "\\$&")}"`;
}

// What a job asks Slurm for, and how much of what it is given the work may use.

const MEGABYTE = 2 ** 20;

/** As on a whole machine: the rest is for Node, the tokenizers and the data. Slurm kills a job that exceeds its own. */
const WORK_SHARE = 0.5;

/** Options of sbatch by name. An undefined one is left to the cluster. */
type SbatchOptions = Record<string, string | number | undefined>;

function resourceOptions(settings: JobSettings, measures: boolean): SbatchOptions {
  const { partition, reportPartition, account, time, memory, threads, gpus } = settings;
  // A GPU partition may reject a job that asks for no GPU, or leave it pending for good.
  const isApart = !measures && reportPartition !== undefined;
  return {
    partition: isApart ? reportPartition : partition,
    account,
    time,
    nodes: 1,
    ntasks: 1,
    "cpus-per-task": measures ? threads : 1,
    mem: memory && `${Math.ceil(memory / MEGABYTE)}M`,
    gres: gpus && !isApart ? `gpu:${gpus}` : undefined,
  };
}

/** For checking the input against the jobs' memory, on a login node that need have neither that nor their device. */
export function loginBackend({ memory }: JobSettings): BackendSettings {
  return { device: "cpu", threads: 1, memory: memory ? memory * WORK_SHARE : Number.MAX_SAFE_INTEGER };
}

/** Not every cluster confines its jobs, so the machine's own cores and memory say nothing. */
export function jobBackend(settings: JobSettings, environment: NodeJS.ProcessEnv): BackendSettings {
  const granted = (name: string): number | undefined => Number(environment[`SLURM_${name}`]) || undefined;
  const cpus = granted("CPUS_ON_NODE");
  const perCpu = granted("MEM_PER_CPU");
  // Slurm sets one of the two. The other may be inherited from the job that submitted this one.
  const megabytes = least(granted("MEM_PER_NODE"), perCpu && perCpu * (cpus ?? 1));
  const memory = least(settings.memory, megabytes && megabytes * MEGABYTE);
  return {
    device: settings.device ?? (settings.gpus ? "cuda" : "cpu"),
    engine: settings.engine,
    threads: least(settings.threads, cpus),
    memory: memory && memory * WORK_SHARE,
    deviceMemory: settings.deviceMemory,
    precision: settings.precision,
  };
}

function least(first: number | undefined, second: number | undefined): number | undefined {
  return first && second ? Math.min(first, second) : (first ?? second);
}
