// The cache as Python lays it out: blobs/HASH, snapshots/COMMIT/PATH as links to them, and refs/REVISION.
import { copyFile, link, mkdir, readdir, readFile, rename, symlink } from "node:fs/promises";
import { dirname, join, relative, sep } from "node:path";
import { kindOfPath, temporaryNameFor, writeAtomically } from "../support/files.js";
import { hubCacheFolder } from "./environment.js";
import { COMMIT_PATTERN, type Entry, type Repository } from "./repository.js";

export function cachePath({ type, name }: Repository, ...parts: string[]): string {
  return join(hubCacheFolder(), `${type}s--${name.replace("/", "--")}`, ...parts);
}

export async function cachedCommit(repository: Repository): Promise<string | undefined> {
  const commit = COMMIT_PATTERN.test(repository.revision) ? repository.revision : await readRef(repository);
  const isCached = COMMIT_PATTERN.test(commit) && (await kindOfPath(cachePath(repository, "snapshots", commit)));
  return isCached === "folder" ? commit : undefined;
}

async function readRef(repository: Repository): Promise<string> {
  return (await readFile(cachePath(repository, "refs", repository.revision), "utf8").catch(() => "")).trim();
}

/** Writes only a change, so that a full cache may be read-only. */
export async function recordCommit(repository: Repository, commit: string): Promise<void> {
  if (repository.revision === commit || (await readRef(repository)) === commit) return;
  await writeAtomically(cachePath(repository, "refs", repository.revision), commit);
}

export async function cachedRevisions(repository: Repository): Promise<string[]> {
  const revisions: string[] = [];
  for (const path of await readdir(cachePath(repository, "refs"), { recursive: true }).catch(() => [])) {
    const revision = path.replaceAll(sep, "/");
    if (await cachedCommit({ ...repository, revision })) revisions.push(revision);
  }
  return revisions.sort();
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

export async function linkBlob(blob: string, path: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  const temporary = temporaryNameFor(path);
  // Windows allows symbolic links only in developer mode, and some file systems have no links at all.
  await symlink(relative(dirname(path), blob), temporary)
    .catch(() => link(blob, temporary))
    .catch(() => copyFile(blob, temporary));
  await rename(temporary, path);
}
