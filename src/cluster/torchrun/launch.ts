// Runs torchrun on this node, and carries commands to its first worker. assets/torchrun/worker.py is the other end.

import { spawn } from "node:child_process";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { existsSync, readFileSync, statSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { type NetworkInterfaceInfo, networkInterfaces } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { InputError } from "../../support/errors.js";
import { range } from "../../support/lists.js";
import type { Cluster } from "./nodes.js";

const WORKER = fileURLToPath(new URL("../../../assets/torchrun/worker.py", import.meta.url));
const REPLY_MARK = "cptscope-reply ";
const LOOPBACK = "127.0.0.1";
/** Node 0 first copies the model for its workers, which for a large one takes minutes. */
const RENDEZVOUS_SECONDS = 3600;
const STOPPING_MS = 30_000;
const KEPT_CHARACTERS = 2 ** 16;
const SHOWN_LINES = 12;
const NETWORK_ADVICE =
  "If the nodes could not connect, name their network in GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME. ";

export interface Workers {
  ask<Reply>(command: Record<string, unknown>): Promise<Reply>;
  /** Throws if they failed. */
  finished(): Promise<void>;
  stop(): Promise<void>;
}

/** Each worker appends all that it prints to a file in `logs/` of the run's folder. */
export async function launchWorkers(cluster: Cluster, out: string): Promise<Workers> {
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
    "rdzv-conf": `timeout=${RENDEZVOUS_SECONDS}`,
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
