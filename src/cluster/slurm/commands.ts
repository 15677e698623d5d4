// The only calls of Slurm's programs. None goes through a shell.
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { codeOf, InputError, messageOf } from "../../support/errors.js";
import { isRecord } from "../../support/files.js";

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
