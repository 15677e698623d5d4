// Runs one contender once, in a process of its own. The job goes in as a JSON file, and the outcome comes back as one.
import { spawnSync } from "node:child_process";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Answer } from "./agreement.js";
import type { Bench } from "./case.js";
import type { Works } from "./ours/main.js";

export interface Timed<Details = unknown> {
  seconds: number;
  /** Absent where there is nothing to compare. */
  answer?: Answer;
  details?: Details;
}

export interface Outcome<Details = unknown> extends Timed<Details> {
  peakBytes: number;
}

/** What every job holds besides its own settings. `folder` is empty, and is removed afterwards. */
export interface Place {
  threads: number;
  folder: string;
}

type JobOf<Name extends keyof Works> = Omit<Parameters<Works[Name]>[0], keyof Place>;
type DetailsOf<Name extends keyof Works> = Awaited<ReturnType<Works[Name]>>["details"];

export function runOurs<Name extends keyof Works>(
  bench: Bench,
  name: Name,
  job: JobOf<Name>,
): Promise<Outcome<DetailsOf<Name>>> {
  const command = [process.execPath, "--import", import.meta.resolve("tsx"), join(import.meta.dirname, "ours/main.ts")];
  // With a new cache, every run pays for hashing the weights.
  return run(bench, [...command, name], job, (folder) => ({ ...process.env, CPTSCOPE_CACHE: join(folder, "cache") }));
}

export function runPeer<Details>(bench: Bench, script: string, job: object): Promise<Outcome<Details>> {
  // Where these two are set, they hold OpenBLAS to an older processor's kernels.
  const { OPENBLAS_CORETYPE: _core, OPENBLAS_L2_SIZE: _cache, ...inherited } = process.env;
  const threadVariables = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"];
  const command = [process.env.CPTSCOPE_PYTHON || "python3", join(import.meta.dirname, "peers", `${script}.py`)];
  return run(bench, command, job, () => ({
    ...inherited,
    ...Object.fromEntries(threadVariables.map((name) => [name, String(bench.threads)])),
    PYTHONPATH: join(import.meta.dirname, "../reference"),
    HF_HUB_OFFLINE: "1",
  }));
}

async function run<Details>(
  { temporary, threads }: Bench,
  [program, ...parameters]: string[],
  job: object,
  environmentFor: (folder: string) => NodeJS.ProcessEnv,
): Promise<Outcome<Details>> {
  const folder = await mkdtemp(join(temporary, "run-"));
  try {
    const [jobFile, outcomeFile] = [join(folder, "job.json"), join(folder, "outcome.json")];
    await writeFile(jobFile, JSON.stringify({ ...job, threads, folder }));
    const { error, status, signal, stderr } = spawnSync(program, [...parameters, jobFile, outcomeFile], {
      env: { ...environmentFor(folder), RAYON_NUM_THREADS: String(threads) },
      stdio: ["ignore", "ignore", "pipe"],
      encoding: "utf8",
      maxBuffer: 2 ** 28,
    });
    if (error) throw new Error(`Cannot run ${program} (${error.message}). CPTSCOPE_PYTHON names the peers' Python.`);
    if (status !== 0) throw new Error(`${parameters.at(-1)} ended with ${signal ?? status}:\n${stderr.slice(-3000)}`);
    return JSON.parse(await readFile(outcomeFile, "utf8"));
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
