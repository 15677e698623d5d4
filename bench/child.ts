// Runs one contender once, in a process of its own. The job goes in as a JSON file, and the outcome comes back as one.
import { spawnSync } from "node:child_process";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { extname, join } from "node:path";
import type { Device, Engine } from "../dist/backend/settings.js";
import { pythonCommand } from "../dist/support/python-process.js";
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
  engine?: Engine;
  device?: Device;
  precision?: Bench["precision"];
  folder: string;
}

type JobOf<Name extends keyof Works> = Omit<Parameters<Works[Name]>[0], keyof Place>;
type DetailsOf<Name extends keyof Works> = Awaited<ReturnType<Works[Name]>>["details"];

/** An engine of this release, or the default one of `--earlier`. */
export type Side = Engine | "earlier";

/** Only those of `engines` that can run as the flags ask. The first is the one that targets are held to. */
export function sidesOf({ device, precision, earlier }: Bench, engines: Engine[] = ["onnx"]): Side[] {
  if (device !== "cpu" || precision !== "float32") return ["torch"];
  return [...engines, ...(earlier ? (["earlier"] as const) : [])];
}

export async function runOurs<Name extends keyof Works>(
  bench: Bench,
  name: Name,
  job: JobOf<Name>,
  side: Side = sidesOf(bench)[0],
): Promise<Outcome<DetailsOf<Name>>> {
  // A bundle holds the benchmark as JavaScript, and no loader for TypeScript.
  const extension = side === "earlier" ? ".ts" : extname(import.meta.filename);
  const folder = side === "earlier" ? join(bench.earlier ?? "", "bench") : import.meta.dirname;
  const loader = extension === ".ts" ? ["--import", import.meta.resolve("tsx")] : [];
  const command = [process.execPath, ...loader, join(folder, `ours/main${extension}`), name];
  const where = side === "torch" ? { engine: side, device: bench.device, precision: bench.precision } : {};
  // With a new cache, every run pays for hashing the weights.
  const outcome = await run<DetailsOf<Name>>(bench, command, { ...job, ...where }, (own) => ({
    ...environmentOf(bench),
    CPTSCOPE_CACHE: join(own, "cache"),
  }));
  // Another release may define a measure otherwise.
  return side === "earlier" ? { ...outcome, answer: undefined } : outcome;
}

/** Our contenders, by name. */
export function oursOn<Name extends keyof Works>(
  bench: Bench,
  name: Name,
  job: JobOf<Name>,
  engines?: Engine[],
): Record<string, () => Promise<Outcome>> {
  return Object.fromEntries(sidesOf(bench, engines).map((side) => [side, () => runOurs(bench, name, job, side)]));
}

function environmentOf({ threads }: Bench): NodeJS.ProcessEnv {
  // Where these two are set, they hold OpenBLAS to an older processor's kernels.
  const { OPENBLAS_CORETYPE: _core, OPENBLAS_L2_SIZE: _cache, ...inherited } = process.env;
  const threadVariables = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"];
  return { ...inherited, ...Object.fromEntries(threadVariables.map((name) => [name, String(threads)])) };
}

export function runPeer<Details>(bench: Bench, script: string, job: object): Promise<Outcome<Details>> {
  const command = [pythonCommand(), "-B", join(import.meta.dirname, "peers", `${script}.py`)];
  return run(bench, command, { ...job, device: bench.device, precision: bench.precision }, () => ({
    ...environmentOf(bench),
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
