// The batch script of one stage. Users' paths and names are in the manifest; only the study's folder is spelled here.
import { fileURLToPath } from "node:url";
import { InputError } from "../../support/errors.js";
import { formatRanges } from "../../support/lists.js";
import { PLAIN_WORD, shellWord } from "../../support/shell.js";
import { jobName, logPath, type Stage } from "./queue.js";
import { resourceOptions, type SbatchOptions } from "./resources.js";
import type { JobSettings } from "./settings.js";

export const JOB_COMMAND = "slurm-job";

const PROGRAM = fileURLToPath(new URL("../../../dist/cli/main.js", import.meta.url));

export interface Batch {
  folder: string;
  stage: Stage;
  steps: number[];
  /** Ids of the jobs that must end well first. */
  after: string[];
}

export interface BatchScript {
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
