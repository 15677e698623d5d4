// One commit of a repository: on the Hub if it answers, and otherwise as far as the cache holds it.
import { join } from "node:path";
import { InputError, messageOf } from "../support/errors.js";
import { kindOfPath } from "../support/files.js";
import { sum } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { commitOf, listRemoteFolder } from "./api.js";
import { cachedCommit, cachePath, linkBlob, listCachedFolder, recordCommit } from "./cache.js";
import { downloadBlob } from "./download.js";
import { hubCacheFolder, isOffline } from "./environment.js";
import { HubRefusalError, HubUnreachableError, isDiskError } from "./http.js";
import { describe, type Entry, type Repository } from "./repository.js";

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
    if (!commit) throw notCached(error, `the ${describe(repository)}`);
    if (!isOffline()) reporter.notice(`${error.message} The cached ${describe(repository)} is used.`);
    const folder = cachePath(repository, "snapshots", commit);
    return {
      folder,
      isPartial: true,
      list: (path) => listCachedFolder(folder, path),
      fetch: async () => {},
      lacks: (what) => notCached(error, `${what} of the ${describe(repository)}`),
    };
  }
}

export function notCached(cause: InputError, what: string): InputError {
  if (!(cause instanceof HubUnreachableError)) return cause;
  return new HubUnreachableError(
    `${cause.message} The cache in ${hubCacheFolder()} lacks ${what}. Run once with the Hub in reach, or give a local path.`,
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
    lacks: (what, advice) => new InputError(`The ${describe(repository)} lacks ${what}. ${advice}`),
  };
}

async function downloadFiles(
  repository: Repository,
  commit: string,
  files: Entry[],
  reporter: Reporter,
): Promise<void> {
  const total = sum(files.map((file) => file.size));
  const progress = reporter.progress(`Downloading ${repository.name} (${Math.ceil(total / 1e6)} MB)`, total);
  try {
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
  } finally {
    progress.finish();
  }
}
