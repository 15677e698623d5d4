// A weight file as it was when first seen. Each use opens it anew and checks that it is still that file,
// because a trainer may overwrite or delete a checkpoint in the middle of a study.
import { type BigIntStats, closeSync, fstatSync, openSync, read, readSync } from "node:fs";
import { realpath, stat } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { codeOf, InputError } from "../support/errors.js";
import { LFS_POINTER, refuseLfsPointer } from "../support/files.js";

export interface StoredFile {
  /** As the user would write it. */
  readonly path: string;
  readonly realPath: string;
  readonly size: number;
  /** Size, times and inode: differs after any change. */
  readonly stamp: string;
  readonly changedAtMs: number;
}

/** Fills all of `target` from `position` on. */
export type ReadBytes = (target: Uint8Array, position: number) => Promise<void>;

/** Up to here a blocking read costs less than the trip to the thread pool. */
const BLOCKING_READ_BYTES = 2 ** 18;
/** File times move in steps of up to 10 ms on Linux, so a second write within one step would leave no trace. */
const CLOCK_STEP_MS = 12;

const readInBackground = promisify(read);

function stampOf(stats: BigIntStats): string {
  return [stats.size, stats.mtimeNs, stats.ctimeNs, stats.ino].join(":");
}

export async function inspectFile(path: string): Promise<StoredFile> {
  const stats = await stat(path, { bigint: true }).catch((error: unknown) => {
    throw unreadable(path, error);
  });
  if (!stats.isFile()) throw new InputError(`${path} is not a file. Put the weights there, or remove it.`);
  const changedAtMs = Math.max(Number(stats.mtimeMs), Number(stats.ctimeMs));
  if (Math.abs(Date.now() - changedAtMs) < CLOCK_STEP_MS) await sleep(CLOCK_STEP_MS);
  const file = { path, realPath: await realpath(path), size: Number(stats.size), stamp: stampOf(stats), changedAtMs };
  refuseLfsPointer((await readRange(file, 0, Math.min(file.size, LFS_POINTER.length))).toString("latin1"), path);
  return file;
}

/** What `use` read is all from the file as first seen, or this throws. */
export async function withFile<Result>(file: StoredFile, use: (read: ReadBytes) => Promise<Result>): Promise<Result> {
  let descriptor: number;
  try {
    descriptor = openSync(file.realPath, "r");
  } catch (error) {
    throw codeOf(error) === "ENOENT" ? changed(file) : unreadable(file.path, error);
  }
  try {
    const result = await use(async (target, position) => {
      for (let done = 0; done < target.length; ) {
        const length = target.length - done;
        const count =
          length <= BLOCKING_READ_BYTES
            ? readSync(descriptor, target, done, length, position + done)
            : (await readInBackground(descriptor, target, done, length, position + done)).bytesRead;
        if (count === 0) throw changed(file);
        done += count;
      }
    });
    if (stampOf(fstatSync(descriptor, { bigint: true })) !== file.stamp) throw changed(file);
    return result;
  } catch (error) {
    throw codeOf(error) === "ESTALE" ? changed(file) : error;
  } finally {
    closeSync(descriptor);
  }
}

/** For headers. The caller limits `length`. */
export async function readRange(file: StoredFile, position: number, length: number): Promise<Buffer> {
  requireBytes(file, position + length);
  const bytes = Buffer.alloc(length);
  await withFile(file, (read) => read(bytes, position));
  return bytes;
}

export function requireBytes(file: StoredFile, end: number): void {
  if (end > file.size) throw cutShort(file, `it has ${file.size} bytes and needs at least ${end}`);
}

export function cutShort(file: StoredFile, evidence: string): InputError {
  return new InputError(`${file.path} is cut short: ${evidence}. Wait until it is written, or copy it again.`);
}

export function damaged(file: StoredFile, evidence: string): InputError {
  return new InputError(`${file.path} is damaged: ${evidence}. Copy it again, or save the model again.`);
}

function changed(file: StoredFile): InputError {
  return new InputError(
    `${file.path} was changed, replaced or removed after it was opened. Run again once nothing is writing to it.`,
  );
}

function unreadable(path: string, error: unknown): unknown {
  const code = codeOf(error) ?? "";
  if (code === "ENOENT") return new InputError(`${path} is missing, or is a link to nothing. Copy it again.`);
  if (!["EACCES", "EPERM", "ELOOP", "ENOTDIR"].includes(code)) return error;
  return new InputError(`${path} cannot be read (${code}). Check its path and permissions.`);
}
