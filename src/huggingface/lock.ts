// Lets one process download a file while the others wait. Node has no flock, so the lock is a file that its holder
// keeps touching. It only saves traffic: two writers put the same bytes at the same places.
import { readFile, rm, stat, utimes, writeFile } from "node:fs/promises";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { codeOf } from "../support/errors.js";

const POLL_MILLISECONDS = 100;
const HEARTBEAT_MILLISECONDS = 2000;
/** Longer than the minute for which NFS may cache a file's times. */
const ABANDONED_MILLISECONDS = 90_000;

export async function withLock(path: string, work: () => Promise<void>, onWait: () => Promise<void>): Promise<void> {
  let lastSeen = { modified: -1, at: 0 };
  while (!(await tryLock(path))) {
    // Changes are timed by this machine's clock, which the holder's may not match.
    const modified = (await stat(path).catch(() => undefined))?.mtimeMs ?? 0;
    if (modified !== lastSeen.modified) lastSeen = { modified, at: performance.now() };
    if (performance.now() - lastSeen.at > ABANDONED_MILLISECONDS || (await holderHasEnded(path))) {
      await rm(path, { force: true });
    }
    await onWait();
    await sleep(POLL_MILLISECONDS);
  }
  const heartbeat = setInterval(() => utimes(path, new Date(), new Date()).catch(() => {}), HEARTBEAT_MILLISECONDS);
  try {
    await work();
  } finally {
    clearInterval(heartbeat);
    await rm(path, { force: true });
  }
}

async function tryLock(path: string): Promise<boolean> {
  try {
    await writeFile(path, `${hostname()}\n${process.pid}`, { flag: "wx" });
    return true;
  } catch (error) {
    if (codeOf(error) === "EEXIST") return false;
    throw error;
  }
}

async function holderHasEnded(path: string): Promise<boolean> {
  const [host, processId] = (await readFile(path, "utf8").catch(() => "")).split("\n");
  if (host !== hostname() || !(Number(processId) > 0)) return false;
  try {
    // Signal 0 only asks whether the process exists.
    process.kill(Number(processId), 0);
    return false;
  } catch (error) {
    return codeOf(error) === "ESRCH";
  }
}
