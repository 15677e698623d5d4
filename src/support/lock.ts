// One run to a folder, across machines that share it. Each run leaves a file of its own and then looks for others', so
// of two that start together at least one sees the other, and only a run that has fallen silent loses its lock.
import { randomBytes } from "node:crypto";
import { rmSync } from "node:fs";
import { readdir, readFile, readlink, rm, stat, utimes, writeFile } from "node:fs/promises";
import { hostname } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { digestOf } from "./digest.js";
import { codeOf, InputError } from "./errors.js";
import { kindOfPath } from "./files.js";
import type { Reporter } from "./reporter.js";

/** Machine, process id, the process's start time, and a random part. */
const LOCK_NAME = /^\.lock-([0-9a-f]+)-(\d+)-(\d*)-[0-9a-f]+$/;
const HEARTBEAT_MS = 3000;
const SILENCE_MS = 60_000;

export interface Lock {
  /** Throws if this run was silent for so long that another took the folder over. */
  confirm(): Promise<void>;
  release(): Promise<void>;
}

/** Looks `attempts` times, a tenth of a second apart on average, before it gives up. */
export async function lockFolder(folder: string, reporter: Reporter, attempts = 3): Promise<Lock> {
  // Process ids mean something only inside one container.
  const machine = digestOf([hostname(), await readlink("/proc/self/ns/pid").catch(() => "")]).slice(0, 12);
  const ownName = [".lock", machine, process.pid, await startTimeOf(process.pid), randomBytes(4).toString("hex")].join(
    "-",
  );
  const path = join(folder, ownName);
  const heartbeat = setInterval(() => utimes(path, new Date(), new Date()).catch(() => {}), HEARTBEAT_MS).unref();
  const remove = (): void => {
    clearInterval(heartbeat);
    process.off("exit", remove);
    rmSync(path, { force: true });
  };
  // So that a job that is pre-empted and moved to another machine need not wait for this lock to fall silent.
  process.on("exit", remove);
  const inUse = new InputError(`Another run is writing to ${folder}. Wait for it, stop it, or choose another --out.`);

  const isAlone = async (): Promise<boolean> => {
    for (const name of await readdir(folder)) {
      const [, itsMachine, id, started] = LOCK_NAME.exec(name) ?? [];
      if (!itsMachine || name === ownName) continue;
      const other = join(folder, name);
      if (await (itsMachine === machine ? isRunning(Number(id), started) : isBeating(other, path, reporter)))
        return false;
      await rm(other, { force: true });
    }
    return true;
  };
  try {
    for (let attempt = 1; ; attempt++) {
      await writeFile(path, "");
      if (await isAlone()) break;
      if (attempt === attempts) throw inUse;
      await rm(path, { force: true });
      await sleep(Math.random() * 200);
    }
  } catch (error) {
    remove();
    throw error;
  }
  return {
    release: async () => remove(),
    async confirm(): Promise<void> {
      if ((await kindOfPath(path)) === "missing") throw inUse;
    },
  };
}

/** Tells a process from a later one with its id. Empty for a dead process, and where there is no /proc. */
async function startTimeOf(id: number): Promise<string> {
  const status = await readFile(`/proc/${id}/stat`, "utf8").catch(() => "");
  const fields = status.slice(status.lastIndexOf(")") + 2).split(" ");
  return fields[0] === "Z" ? "" : (fields[19] ?? "");
}

async function isRunning(id: number, started: string): Promise<boolean> {
  try {
    process.kill(id, 0);
  } catch (error) {
    return codeOf(error) === "EPERM";
  }
  return (await startTimeOf(id)) === started;
}

/** Watches a lock from another machine until it is touched or has been silent for long enough. */
async function isBeating(other: string, own: string, reporter: Reporter): Promise<boolean> {
  const touched = async (path: string): Promise<number | undefined> =>
    (await stat(path).catch(() => undefined))?.mtimeMs;
  const first = await touched(other);
  if (first === undefined) return false;
  // Even an old lock gets a few beats, since the two machines' clocks may differ.
  const wait = Math.min(SILENCE_MS, Math.max(3 * HEARTBEAT_MS, SILENCE_MS - (((await touched(own)) ?? first) - first)));
  reporter.notice(
    `A run on another machine left ${other}. Waiting up to ${Math.ceil(wait / 1000)} s to see if it is alive.`,
  );
  for (let waited = 0; waited < wait; waited += 250) {
    await sleep(250);
    const now = await touched(other);
    if (now !== first) return now !== undefined;
  }
  return false;
}
