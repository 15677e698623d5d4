// Training under torchrun: finding its nodes and its Python, and starting and commanding its workers.

import { execFile, spawn } from "node:child_process";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { existsSync, readFileSync, statSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { availableParallelism, type NetworkInterfaceInfo, networkInterfaces } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import type { Precision } from "../backend/settings.js";
import { codeOf, InputError, messageOf } from "../support/errors.js";
import { range } from "../support/lists.js";
import { pythonCommand } from "../support/python-process.js";
import type { Reporter } from "../support/reporter.js";

// Where the workers run: from the recipe, or else from the variables that srun sets.

interface Nodes {
  nodes: number;
  nodeRank: number;
  /** Node 0. A single node has none, and meets on its loopback address. */
  rendezvous?: { host: string; port: number };
}

export interface Cluster extends Nodes {
  python: string;
  device: "cpu" | "cuda";
  precision: Precision;
  /** On this node. */
  processes: number;
  /** For each process. */
  threads: number;
}

/** As a recipe has them. */
interface TorchrunSettings
  extends Partial<Pick<Cluster, "nodes" | "nodeRank" | "processes" | "threads" | "precision">> {
  rendezvous?: string;
  device?: string;
  batch: number;
}

export async function findCluster(settings: TorchrunSettings, reporter: Reporter): Promise<Cluster> {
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
  const { precision = device === "cuda" ? "bfloat16" : "float32" } = settings;
  return { ...nodes, python, device: device === "cuda" ? "cuda" : "cpu", precision, processes, threads };
}

export function findNodes(
  given: Pick<TorchrunSettings, "nodes" | "nodeRank" | "rendezvous">,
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

/** The first with a public `fully_shard`, and the first to read `rope_parameters`, which earlier ones pass over in silence. */
const OLDEST = { torch: "2.6", transformers: "5.0", safetensors: "0.4" };
const OLDEST_ON_CPU = "2.7";

/** Reads versions without importing, which takes seconds. Importing torch is needed only to count GPUs. */
const PROBE = `
import importlib.metadata, json, sys
versions, gpus = {}, 0
for name in sys.argv[2:]:
    try:
        versions[name] = importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        pass
if "torch" in versions and sys.argv[1] != "cpu":
    import torch
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
print()
print(json.dumps({"versions": versions, "gpus": gpus}))
`;

const byNumbers = new Intl.Collator("en", { numeric: true }).compare;

/** The interpreter that runs the workers, and the GPUs that it sees. With the device `cpu`, none are counted. */
export async function findPython(device = "any"): Promise<{ python: string; gpus: number }> {
  const python = pythonCommand();
  const packages = Object.entries(OLDEST);
  const refuse = (cause: string): InputError =>
    new InputError(
      `--executor torchrun needs Python 3.10 or later with PyTorch, but ${cause}. Run "python3 -m pip install ` +
        `${packages.map(([name, version]) => `'${name}>=${version}'`).join(" ")}", or set CPTSCOPE_PYTHON to an ` +
        "interpreter that has them.",
    );
  let found: { versions: Record<string, string | undefined>; gpus: number };
  try {
    const { stdout } = await promisify(execFile)(python, ["-c", PROBE, device, ...Object.keys(OLDEST)]);
    found = JSON.parse(stdout.trim().split("\n").at(-1) ?? "");
  } catch (error) {
    const lastLine = messageOf(error).trim().split("\n").at(-1);
    throw refuse(codeOf(error) === "ENOENT" ? `${python} was not found` : `${python} failed (${lastLine})`);
  }
  const problems = packages.flatMap(([name, oldest]) => {
    const version = found.versions[name];
    if (version === undefined) return `no ${name}`;
    return byNumbers(version, oldest) < 0 ? `only ${name} ${version}` : [];
  });
  if (problems.length > 0) throw refuse(`${python} has ${problems.join(" and ")}`);
  const { torch = "" } = found.versions;
  if (found.gpus === 0 && byNumbers(torch, OLDEST_ON_CPU) < 0) {
    throw new InputError(
      `${python} has torch ${torch}, whose FSDP cannot run on a CPU. Install torch ${OLDEST_ON_CPU} or later, or leave out --executor torchrun.`,
    );
  }
  return { python, gpus: found.gpus };
}

// Runs torchrun on this node, and carries commands to its first worker. assets/torchrun/worker.py is the other end.

const WORKER = fileURLToPath(new URL("../../assets/torchrun/worker.py", import.meta.url));
const REPLY_MARK = "cptscope-reply ";
const LOOPBACK = "127.0.0.1";
/** Node 0 first copies the model for its workers, which for a large one takes minutes. Sampling it may take hours. */
const [RENDEZVOUS_SECONDS, SAMPLING_SECONDS] = [3600, 48 * 3600];
const STOPPING_MS = 30_000;
const KEPT_CHARACTERS = 2 ** 16;
const SHOWN_LINES = 12;
const NETWORK_ADVICE =
  "If the nodes could not connect, name their network in GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME. ";

interface Workers {
  ask<Reply>(command: Record<string, unknown>): Promise<Reply>;
  /** Throws if they failed. */
  finished(): Promise<void>;
  stop(): Promise<void>;
}

/** Each worker appends all that it prints to a file in `logs/` of the run's folder. */
export async function launchWorkers(cluster: Cluster, out: string, awaitsSamples = false): Promise<Workers> {
  const logFolder = resolve(out, "logs");
  const logs = range(cluster.processes).map((own) => join(logFolder, `node-${cluster.nodeRank}-worker-${own}.log`));
  const earlierBytes = logs.map((log) => statSync(log, { throwIfNoEntry: false })?.size ?? 0);
  const logged = (): string[] =>
    logs.map((log, own) =>
      existsSync(log) ? readFileSync(log).subarray(earlierBytes[own]).subarray(-KEPT_CHARACTERS).toString() : "",
    );
  const { host, port } = cluster.rendezvous ?? { host: LOOPBACK, port: await freePort() };
  const options = {
    nnodes: cluster.nodes,
    "node-rank": cluster.nodeRank,
    "nproc-per-node": cluster.processes,
    "master-addr": host,
    "master-port": port,
    "rdzv-conf": `timeout=${awaitsSamples ? SAMPLING_SECONDS : RENDEZVOUS_SECONDS}`,
  };
  const flags = Object.entries(options).map(([name, value]) => `--${name}=${value}`);
  const child = spawn(cluster.python, ["-m", "torch.distributed.run", ...flags, WORKER, cluster.device, logFolder], {
    env: {
      GLOO_SOCKET_IFNAME: await interfaceTo(host),
      ...process.env,
      OMP_NUM_THREADS: String(cluster.threads),
      HF_HUB_OFFLINE: "1",
    },
  });
  let output = "";
  child.stderr.setEncoding("utf8").on("data", (text: string) => {
    output = (output + text).slice(-KEPT_CHARACTERS);
  });
  // A write to workers that have died fails too, but their exit says more.
  child.stdin.on("error", () => {});
  // Were torchrun itself killed, its workers would live on and hold the pipes open.
  child.on("exit", () => child.stdin.destroy());
  const ended = new Promise<number | null>((settle) => {
    child.on("close", settle).on("error", (error) => {
      output += error.message;
      settle(null);
    });
  });
  const failure = (): InputError =>
    new InputError(
      "A torchrun worker has stopped. Finished checkpoints are safe, and the same command resumes from the last. " +
        `Each worker's log is in ${logFolder}. ${cluster.nodes > 1 ? NETWORK_ADVICE : ""}` +
        `It reported:\n${causeIn([...logged(), output].join("\n"))}`,
    );

  let onReply: (text: string | undefined) => void = () => {};
  let hasEnded = false;
  createInterface({ input: child.stdout }).on("line", (line) => {
    if (line.startsWith(REPLY_MARK)) onReply(line.slice(REPLY_MARK.length));
  });
  ended.then(() => {
    hasEnded = true;
    onReply(undefined);
  });
  return {
    async ask<Reply>(command: Record<string, unknown>): Promise<Reply> {
      if (hasEnded) throw failure();
      const reply = await new Promise<string | undefined>((resolve) => {
        onReply = resolve;
        child.stdin.write(`${JSON.stringify(command)}\n`);
      });
      if (reply === undefined) throw failure();
      return JSON.parse(reply);
    },
    async finished(): Promise<void> {
      if ((await ended) !== 0) throw failure();
    },
    async stop(): Promise<void> {
      child.stdin.end();
      const deadline = setTimeout(() => child.kill(), STOPPING_MS);
      await ended;
      clearTimeout(deadline);
    },
  };
}

/** Gloo would take the address of this machine's name, which on some clusters the other nodes cannot reach. */
async function interfaceTo(host: string): Promise<string | undefined> {
  const socket = createSocket("udp4");
  // Connecting a UDP socket sends nothing, and shows the route.
  socket.connect(9, host);
  const address = await once(socket, "connect").then(
    () => socket.address().address,
    () => undefined,
  );
  socket.close();
  // Node 0 may know its own name as a loopback address.
  const isRight = (own: NetworkInterfaceInfo): boolean =>
    own.address === address && (!own.internal || host === LOOPBACK);
  return Object.entries(networkInterfaces()).find(([, addresses]) => addresses?.some(isRight))?.[0];
}

async function freePort(): Promise<number> {
  const server = createServer().listen(0, LOOPBACK);
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

/** Torchrun's own traceback comes last and says little, so the workers' exceptions and signals are picked out. */
function causeIn(output: string): string {
  const lines = output.split("\n").map((line) => line.trim().replace(/^\[rank\d+\]:\s*/, ""));
  const telling = lines.filter((line) => /^[\w.]*(Error|Exception): \S|Signal \d+ \(/.test(line));
  const shown = [...new Set(telling.length > 0 ? telling : lines.filter(Boolean))].slice(-SHOWN_LINES);
  return shown.map((line) => `  ${line}`).join("\n") || "  nothing";
}
