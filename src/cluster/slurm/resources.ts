// What a job asks Slurm for, and how much of what it is given the work may use.
import type { BackendSettings } from "../../backend/settings.js";
import type { JobSettings } from "./settings.js";

const MEGABYTE = 2 ** 20;

/** As on a whole machine: the rest is for Node, the tokenizers and the data. Slurm kills a job that exceeds its own. */
const WORK_SHARE = 0.5;

/** Options of sbatch by name. An undefined one is left to the cluster. */
export type SbatchOptions = Record<string, string | number | undefined>;

export function resourceOptions(settings: JobSettings, measures: boolean): SbatchOptions {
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
