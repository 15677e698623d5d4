// Where the workers run: from the recipe, or else from the variables that srun sets.

import { availableParallelism } from "node:os";
import { InputError } from "../../support/errors.js";
import type { Reporter } from "../../support/reporter.js";
import { findPython } from "./python.js";

export interface Nodes {
  nodes: number;
  nodeRank: number;
  /** Node 0. A single node has none, and meets on its loopback address. */
  rendezvous?: { host: string; port: number };
}

export interface Cluster extends Nodes {
  python: string;
  device: "cpu" | "cuda";
  /** On this node. */
  processes: number;
  /** For each process. */
  threads: number;
}

/** As a recipe has them. */
interface Settings extends Partial<Pick<Cluster, "nodes" | "nodeRank" | "processes" | "threads">> {
  rendezvous?: string;
  device?: string;
  batch: number;
}

export async function findCluster(settings: Settings, reporter: Reporter): Promise<Cluster> {
  const nodes = findNodes(settings, process.env);
  if (![undefined, "cpu", "cuda"].includes(settings.device)) {
    throw new InputError(`torchrun trains on cpu or cuda, not on ${settings.device}. Leave --device out.`);
  }
  const { python, gpus } = await findPython(settings.device);
  const { device = gpus > 0 ? "cuda" : "cpu", processes = Math.max(1, gpus) } = settings;
  if (device === "cuda" && processes > gpus) {
    throw new InputError(
      `Each of ${processes} processes needs a GPU, but PyTorch sees ${gpus}. Lower --processes, or pass --device cpu.`,
    );
  }
  if (settings.batch < nodes.nodes * processes) {
    throw new InputError(
      `A batch of ${settings.batch} windows leaves some of ${nodes.nodes * processes} processes without work. ` +
        "Raise --batch or lower --processes.",
    );
  }
  const granted = Number(process.env.SLURM_JOB_CPUS_PER_NODE?.match(/^\d+/)?.[0]);
  if (process.env.SLURM_STEP_ID && granted >= 2 * availableParallelism()) {
    reporter.notice(
      `This step may use ${availableParallelism()} of the job's ${granted} CPUs. Slurm 22.05 to 23.02 does not pass ` +
        "--cpus-per-task on to srun: give it there too.",
    );
  }
  const threads = Math.max(1, Math.floor((settings.threads ?? availableParallelism()) / processes));
  return { ...nodes, python, device: device === "cuda" ? "cuda" : "cpu", processes, threads };
}

export function findNodes(
  given: Pick<Settings, "nodes" | "nodeRank" | "rendezvous">,
  environment: NodeJS.ProcessEnv,
): Nodes {
  const slurm = (name: string): number | undefined => {
    const value = environment[`SLURM_${name}`];
    return value && /^\d+$/.test(value) ? Number(value) : undefined;
  };
  // A step's variables, not the job's: a batch script runs on one node, however many the job has.
  const stepNodes = slurm("STEP_NUM_NODES");
  if (stepNodes && (slurm("STEP_NUM_TASKS") ?? 0) > stepNodes) {
    throw new InputError(
      "srun has started several tasks on a node, but torchrun starts its own. Pass --ntasks-per-node=1.",
    );
  }
  const nodes = given.nodes ?? stepNodes ?? 1;
  const nodeRank = given.nodeRank ?? (nodes === 1 ? 0 : stepNodes && slurm("NODEID"));
  if (nodeRank === undefined || nodeRank >= nodes) {
    throw new InputError(
      `With --nodes ${nodes}, give each a --node-rank from 0 to ${nodes - 1}, or start them with srun.`,
    );
  }
  if (nodes === 1) return { nodes, nodeRank };

  const hosts = environment.SLURM_STEP_NODELIST;
  // Below the ports that Linux hands out, and apart for jobs that share a node.
  const fromSlurm = hosts && `${firstHost(hosts)}:${20_000 + ((slurm("JOB_ID") ?? 0) % 10_000)}`;
  const [host, port] = (given.rendezvous ?? fromSlurm ?? "").split(":");
  if (!host || Number(port) > 65_535) {
    throw new InputError(
      `With --nodes ${nodes}, give --rendezvous HOST:PORT: node 0's name and a free port up to 65535.`,
    );
  }
  return { nodes, nodeRank, rendezvous: { host, port: Number(port) } };
}

/** Of a Slurm host list: `gpu[03-05,09],big1` gives `gpu03`. */
function firstHost(list: string): string {
  return list.replace(/\[(\d+)[^\]]*\]/g, "$1").split(",")[0];
}
