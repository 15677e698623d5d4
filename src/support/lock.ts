// One process at a time, across machines that share a folder. A lock lapses when its holder stops touching it. Beside
// it lies a file that names the holder, so that a command which was killed on this machine can start again at once.
import { readlinkSync, rmSync } from "node:fs";
import { readdir, rm, stat, writeFile } from "node:fs/promises";
import { hostname } from "node:os";
import { basename, dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import lockfile from "proper-lockfile";
import { codeOf, InputError } from "./errors.js";
import { digestOf, kindOfPath } from "./files.js";
import type { Reporter } from "./reporter.js";

/** Longer than the minute for which NFS may cache a file's times. */
const LAPSE_MS = 90_000;
const [HEARTBEAT_MS, POLL_MS] = [2000, 100];

export interface Lock {
  /** Throws if this process was silent for so long that another took the lock over. */
  confirm(): Promise<void>;
  release(): Promise<void>;
}

/** Process ids mean something only inside one container. */
function machineMark(): string {
  return digestOf([hostname(), process.platform === "linux" ? readlinkSync("/proc/self/ns/pid") : ""]).slice(0, 12);
}

function hasEnded(processId: number): boolean {
  try {
    return !process.kill(processId, 0);
  } catch (error) {
    return codeOf(error) === "ESRCH";
  }
}

/** While another has the lock, `onWait` is called ten times a second, and may throw. */
export async function takeLock(path: string, onWait: (isHeldHere: boolean) => Promise<void>): Promise<Lock> {
  const [folder, here] = [dirname(path), `${path}-${machineMark()}-`];
  const holders = async (): Promise<string[]> =>
    (await readdir(folder))
      .filter((name) => name.startsWith(`${basename(path)}-`))
      .map((name) => path + name.slice(basename(path).length));
  const settings = { lockfilePath: path, realpath: false, stale: LAPSE_MS, update: HEARTBEAT_MS, onCompromised() {} };
  for (;;) {
    const unlock = await lockfile.lock(path, settings).catch((error) => {
      if (codeOf(error) !== "ELOCKED") throw error;
    });
    if (unlock) {
      for (const earlier of await holders()) await rm(earlier, { force: true });
      const own = here + process.pid;
      const resign = (): void => rmSync(own, { force: true });
      const isOwn = async (): Promise<boolean> => (await kindOfPath(own)) === "file";
      await writeFile(own, "");
      process.once("exit", resign);
      return {
        async confirm() {
          if (!(await isOwn())) throw inUse(folder);
        },
        async release() {
          process.off("exit", resign);
          if (!(await isOwn())) return;
          resign();
          await unlock().catch(() => {});
        },
      };
    }
    const holder = (await holders()).find((name) => name.startsWith(here));
    if (holder && hasEnded(Number(holder.slice(here.length)))) {
      // Of several that wait, only one can remove the holder's file.
      await rm(holder).then(
        () => rm(path, { recursive: true, force: true }),
        () => {},
      );
    } else await onWait(!!holder);
    await sleep(POLL_MS);
  }
}

/** One run to a folder. Looks `attempts` times at a lock that is plainly alive, before it gives up. */
export function lockFolder(folder: string, reporter: Reporter, attempts = 3): Promise<Lock> {
  const path = join(folder, ".lock");
  const touches = new Set<number | undefined>();
  let looks = 0;
  return takeLock(path, async (isHeldHere) => {
    touches.add((await stat(path).catch(() => undefined))?.mtimeMs);
    if (++looks >= attempts && (isHeldHere || touches.size > 1)) throw inUse(folder);
    if (looks === 10 && !isHeldHere) {
      reporter.notice(
        `A run on another machine left ${path}. Waiting up to ${LAPSE_MS / 1000} s to see if it is alive.`,
      );
    }
  });
}

function inUse(folder: string): InputError {
  return new InputError(`Another run is writing to ${folder}. Wait for it, stop it, or choose another --out.`);
}
