import { basename, resolve } from "node:path";
import { COMMIT_PATTERN } from "../hub/repository.js";

/** `org/name` for a path inside the Hub cache's folder for that model. */
export function repoOfCachePath(path: string): string | undefined {
  return /[/\\]models--([^/\\]+)([/\\]snapshots([/\\][^/\\]+)?)?$/.exec(resolve(path))?.[1].replace("--", "/");
}

/** A Hub name as it was given, or a folder's own name. `directory` is where `source` led. */
export function displayName(source: string, directory: string): string {
  if (resolve(source) !== resolve(directory)) return source;
  const repo = repoOfCachePath(directory);
  const name = basename(resolve(directory));
  return repo ? `${repo}@${COMMIT_PATTERN.test(name) ? name.slice(0, 7) : name}` : name;
}
