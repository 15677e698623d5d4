// Hashing a large model takes most of a minute, so digests are kept: one small log for each state of each weight file.
// Lines are appended without locks. Each carries a check, so a torn or damaged one is just a miss.
import { appendFile, mkdir, readFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { cacheFolder, digestOf } from "../support/files.js";
import { type StoredFile, withFile } from "./stored-file.js";

const FORMAT_VERSION = 1;
/** The coarsest file times in use. A younger file could change again and keep its stamp. */
const SETTLING_MS = 2000;

const digestsOfFile = new WeakMap<StoredFile, Promise<Map<string, string | Promise<string>>>>();

/** `place` is JSON that tells one tensor of `file` from the others. */
export async function cachedDigest(file: StoredFile, place: unknown, compute: () => Promise<string>): Promise<string> {
  if (Date.now() - file.changedAtMs < SETTLING_MS) return compute();
  await withFile(file, async () => {});
  const fileKey = digestOf([file.realPath, file.stamp]);
  const log = join(cacheFolder(), `tensor-digests-v${FORMAT_VERSION}`, fileKey);
  const loading = digestsOfFile.get(file) ?? readLog(log);
  digestsOfFile.set(file, loading);
  const digests = await loading;

  const key = digestOf([fileKey, place]);
  const known = digests.get(key);
  if (known) return known;
  const computing = compute();
  digests.set(key, computing);
  try {
    await appendToLog(log, key, await computing);
  } catch (error) {
    digests.delete(key);
    throw error;
  }
  return computing;
}

async function readLog(log: string): Promise<Map<string, string | Promise<string>>> {
  const text = await readFile(log, "latin1").catch(() => "");
  const lines = text.split("\n").map((line) => line.split(" "));
  const intact = lines.filter(([key, digest, check]) => check === digestOf([key, digest]));
  return new Map(intact.map(([key, digest]) => [key, digest]));
}

async function appendToLog(log: string, key: string, digest: string): Promise<void> {
  try {
    await mkdir(dirname(log), { recursive: true });
    await appendFile(log, `\n${key} ${digest} ${digestOf([key, digest])}`);
  } catch {
    // A full or read-only cache only costs time.
  }
}
