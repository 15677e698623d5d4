// One commit of a repository: on the Hub if it answers, and otherwise as far as the cache holds it.
import { createHash } from "node:crypto";
import { constants, createReadStream } from "node:fs";
import { copyFile, link, mkdir, open, readdir, readFile, rename, rm, stat, symlink } from "node:fs/promises";
import { dirname, join, relative, sep } from "node:path";
import { InputError, messageOf } from "../support/errors.js";
import { kindOfPath, temporaryNameFor, writeAtomically } from "../support/files.js";
import { sum } from "../support/lists.js";
import { takeLock } from "../support/lock.js";
import { type Reporter, withProgress } from "../support/reporter.js";
import {
  commitOf,
  gatedError,
  HubRefusalError,
  HubUnreachableError,
  isDiskError,
  listRemoteFolder,
  request,
  withRetries,
} from "./http.js";
import {
  accessToken,
  COMMIT_PATTERN,
  cachePath,
  type Entry,
  hubCacheFolder,
  isOffline,
  pageAddress,
  type Repository,
  repositoryText,
  stallTimeout,
} from "./repository.js";

export interface Snapshot {
  folder: string;
  /** Whether listings come from the cache, and so may lack files that the repository has. */
  isPartial: boolean;
  list(folder: string): Promise<Entry[]>;
  /** Afterwards each file lies at its path under `folder`. */
  fetch(files: Entry[]): Promise<void>;
  /** The error for something that a listing does not show. `advice` is for when the repository truly lacks it. */
  lacks(what: string, advice: string): InputError;
}

export async function openSnapshot(repository: Repository, reporter: Reporter): Promise<Snapshot> {
  const commit = await cachedCommit(repository);
  try {
    return remoteSnapshot(repository, await commitOf(repository, commit ? undefined : reporter), reporter);
  } catch (error) {
    if (!(error instanceof HubUnreachableError || error instanceof HubRefusalError)) throw error;
    if (!commit) throw notCached(error, `the ${repositoryText(repository)}`);
    if (!isOffline()) reporter.notice(`${error.message} The cached ${repositoryText(repository)} is used.`);
    const folder = cachePath(repository, "snapshots", commit);
    return {
      folder,
      isPartial: true,
      list: (path) => listCachedFolder(folder, path),
      fetch: async () => {},
      lacks: (what) => notCached(error, `${what} of the ${repositoryText(repository)}`),
    };
  }
}

export function notCached(cause: InputError, what: string): InputError {
  if (!(cause instanceof HubUnreachableError)) return cause;
  return new HubUnreachableError(
    `${cause.message} The cache in ${hubCacheFolder()} lacks ${what}. Run once with Hugging Face in reach, or give a local path.`,
  );
}

function remoteSnapshot(repository: Repository, commit: string, reporter: Reporter): Snapshot {
  const folder = cachePath(repository, "snapshots", commit);
  return {
    folder,
    isPartial: false,
    list: (path) => listRemoteFolder(repository, commit, path, reporter),
    async fetch(files) {
      const absent: Entry[] = [];
      for (const file of files) if ((await kindOfPath(join(folder, file.path))) !== "file") absent.push(file);
      try {
        if (absent.length > 0) await downloadFiles(repository, commit, absent, reporter);
        await recordCommit(repository, commit);
      } catch (error) {
        if (!isDiskError(error)) throw error;
        throw new InputError(
          `The cache in ${hubCacheFolder()} cannot be written (${messageOf(error)}). ` +
            "Free some space, or set HF_HOME to a folder that you may write to.",
        );
      }
    },
    lacks: (what, advice) => new InputError(`The ${repositoryText(repository)} lacks ${what}. ${advice}`),
  };
}

function downloadFiles(repository: Repository, commit: string, files: Entry[], reporter: Reporter): Promise<void> {
  const total = sum(files.map((file) => file.size));
  const label = `Downloading ${repository.name} (${Math.ceil(total / 1e6)} MB)`;
  return withProgress(reporter, label, total, async (progress) => {
    for (const file of files) {
      let shown = 0;
      const showBytes = (count: number): void => {
        const gained = Math.min(count, file.size) - shown;
        if (gained <= 0) return;
        shown += gained;
        progress.advance(gained, file.path);
      };
      const blob = await downloadBlob(repository, commit, file, showBytes, reporter);
      await linkBlob(blob, cachePath(repository, "snapshots", commit, file.path));
      showBytes(file.size);
    }
  });
}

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
async function downloadBlob(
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
      const transfer = { repository, address, partial, size, onBytes };
      await withRetries(() => fetchRest(transfer), { attempts: 6, reporter, achieved: () => sizeOf(partial) });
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
      for await (const chunk of response.body as unknown as AsyncIterable<Uint8Array>) {
        if (position > size) break;
        timer.refresh();
        await file.write(chunk, 0, chunk.length, position);
        position += chunk.length;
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

// The cache as Python lays it out: blobs/HASH, snapshots/COMMIT/PATH as links to them, and refs/REVISION.

export async function cachedCommit(repository: Repository): Promise<string | undefined> {
  const { revision } = repository;
  const commit = COMMIT_PATTERN.test(revision) ? revision : await readRef(cachePath(repository, "refs", revision));
  const isCached = COMMIT_PATTERN.test(commit) && (await kindOfPath(cachePath(repository, "snapshots", commit)));
  return isCached === "folder" ? commit : undefined;
}

async function readRef(path: string): Promise<string> {
  return (await readFile(path, "utf8").catch(() => "")).trim();
}

/** Writes only a change, so that a full cache may be read-only. */
async function recordCommit(repository: Repository, commit: string): Promise<void> {
  const path = cachePath(repository, "refs", repository.revision);
  if (repository.revision !== commit && (await readRef(path)) !== commit) await writeAtomically(path, commit);
}

/** The commit of each branch and tag, in order of name, that has a snapshot in a repository's folder of the cache. */
export async function cachedRevisions(folder: string): Promise<Map<string, string>> {
  const commits = new Map<string, string>();
  for (const path of (await readdir(join(folder, "refs"), { recursive: true }).catch(() => [])).sort()) {
    const commit = await readRef(join(folder, "refs", path));
    const hasSnapshot = commit !== "" && (await kindOfPath(join(folder, "snapshots", commit))) === "folder";
    if (hasSnapshot) commits.set(path.replaceAll(sep, "/"), commit);
  }
  return commits;
}

/** A link whose blob is gone counts as missing. */
export async function listCachedFolder(snapshot: string, folder: string): Promise<Entry[]> {
  const entries: Entry[] = [];
  for (const name of await readdir(join(snapshot, folder)).catch(() => [])) {
    const kind = await kindOfPath(join(snapshot, folder, name));
    const path = folder ? `${folder}/${name}` : name;
    if (kind !== "missing") entries.push({ path, isFolder: kind === "folder", size: 0 });
  }
  return entries;
}

async function linkBlob(blob: string, path: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  const temporary = temporaryNameFor(path);
  // Windows allows symbolic links only in developer mode, and some file systems have no links at all.
  await symlink(relative(dirname(path), blob), temporary)
    .catch(() => link(blob, temporary))
    .catch(() => copyFile(blob, temporary));
  await rename(temporary, path);
}
