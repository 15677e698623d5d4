import { createHash } from "node:crypto";
import { constants, createReadStream } from "node:fs";
import { mkdir, open, rename, rm, stat } from "node:fs/promises";
import { dirname } from "node:path";
import { InputError } from "../support/errors.js";
import { kindOfPath } from "../support/files.js";
import { takeLock } from "../support/lock.js";
import type { Reporter } from "../support/reporter.js";
import { cachePath } from "./cache.js";
import { accessToken, stallTimeout } from "./environment.js";
import { gatedError, request, withRetries } from "./http.js";
import { type Entry, pageAddress, type Repository } from "./repository.js";

const HASH_PATTERN = /^([0-9a-f]{40}|[0-9a-f]{64})$/;

interface Transfer {
  repository: Repository;
  address: string;
  /** Not Python's name for it, since Python does not see our lock. */
  partial: string;
  size: number;
  /** Told how many of the file's bytes are on disk. */
  onBytes(count: number): void;
}

/** Puts a file among the cache's blobs, checked against its size and hash, and returns its path there. */
export async function downloadBlob(
  repository: Repository,
  commit: string,
  { path, size, hash = "" }: Entry,
  onBytes: Transfer["onBytes"],
  reporter: Reporter,
): Promise<string> {
  // The Hub stars out the hashes of a gated repository for those who may not read it.
  if (hash.startsWith("*")) throw gatedError(repository, (await accessToken()) !== undefined);
  if (!HASH_PATTERN.test(hash)) {
    throw new InputError(`${repository.name} lists ${path} without a valid hash. Check HF_ENDPOINT.`);
  }
  const blob = cachePath(repository, "blobs", hash);
  const isDone = async (): Promise<boolean> => (await kindOfPath(blob)) === "file" && (await sizeOf(blob)) === size;
  if (await isDone()) return blob;

  const address = `${pageAddress(repository)}/resolve/${commit}/${path.split("/").map(encodeURIComponent).join("/")}`;
  const partial = `${blob}.cptscope.incomplete`;
  const fetchAndCheck = async (): Promise<void> => {
    // Twice, because the bytes that an earlier run left may be the damaged ones.
    for (let round = 0; round < 2 && !(await isDone()); round++) {
      await completeFile({ repository, address, partial, size, onBytes }, reporter);
      try {
        if ((await hashOf(partial, size, hash)) === hash) await rename(partial, blob);
        else await rm(partial);
      } catch (error) {
        // A process that took over the lock may have finished first.
        if (!(await isDone())) throw error;
      }
    }
    if (await isDone()) return;
    throw new InputError(
      `${path} of ${repository.name} arrived damaged twice: its size or hash is not the listed one. ` +
        "Check any proxy or mirror (HF_ENDPOINT), then try again.",
    );
  };
  await mkdir(dirname(blob), { recursive: true });
  // The lock only saves traffic: two writers put the same bytes at the same places.
  const lock = await takeLock(`${blob}.cptscope-lock`, async () => onBytes(await sizeOf(partial)));
  await fetchAndCheck().finally(lock.release);
  return blob;
}

async function completeFile(transfer: Transfer, reporter: Reporter): Promise<void> {
  let held = 0;
  const onBytes = (count: number): void => {
    held = count;
    transfer.onBytes(count);
  };
  await withRetries(() => fetchRest({ ...transfer, onBytes }), { attempts: 6, reporter, achieved: () => held });
}

async function fetchRest({ repository, address, partial, size, onBytes }: Transfer): Promise<void> {
  let position = await sizeOf(partial);
  if (position > 0 && position >= size) return;
  const stall = new AbortController();
  const timer = setTimeout(() => stall.abort(), stallTimeout());
  try {
    const headers = { "accept-encoding": "identity", ...(position > 0 && { range: `bytes=${position}-` }) };
    const response = await request(address, repository, stall.signal, headers);
    // A server that ignores Range sends the whole file.
    if (response.status !== 206) position = 0;
    const file = await open(partial, constants.O_WRONLY | constants.O_CREAT);
    try {
      const reader = response.body?.getReader();
      for (let read = await reader?.read(); read?.value && position <= size; read = await reader?.read()) {
        timer.refresh();
        await file.write(read.value, 0, read.value.length, position);
        position += read.value.length;
        onBytes(position);
      }
      await file.sync();
    } finally {
      await file.close();
    }
    if (position < size) throw new Error(`the download stopped after ${position} of ${size} bytes`);
  } finally {
    clearTimeout(timer);
    stall.abort();
  }
}

async function sizeOf(path: string): Promise<number> {
  return (await stat(path).catch(() => undefined))?.size ?? 0;
}

async function hashOf(path: string, size: number, expected: string): Promise<string> {
  const hash = expected.length === 64 ? createHash("sha256") : createHash("sha1").update(`blob ${size}\0`);
  for await (const chunk of createReadStream(path, { highWaterMark: 2 ** 20 })) hash.update(chunk);
  return hash.digest("hex");
}
