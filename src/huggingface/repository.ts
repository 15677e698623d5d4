import { InputError } from "../support/errors.js";
import { endpoint } from "./environment.js";

export interface Repository {
  type: "model" | "dataset";
  /** `owner/name`, or an old name such as `gpt2`. */
  name: string;
  /** A branch, a tag or a commit. */
  revision: string;
}

export interface Entry {
  /** From the repository's root, with forward slashes. */
  path: string;
  isFolder: boolean;
  size: number;
  /** SHA-256 of a large file, or Git's SHA-1 of a small one. It names the file in the cache. */
  hash?: string;
}

export const COMMIT_PATTERN = /^[0-9a-f]{40}$/;

/**
 * `owner/name[@revision]`. Of the models that we can run, only GPT-2's date from before names had owners, so any other
 * single word is a path, and is not sent to the Hub.
 */
export const HUB_MODEL = /^(\w[\w.-]{0,95}\/\w[\w.-]{0,95}|gpt2(?:-medium|-large|-xl)?|distilgpt2)(?:@(.{1,255}))?$/;

export function parseModelName(source: string): Repository | undefined {
  const match = HUB_MODEL.exec(source);
  if (!match) return undefined;
  const [, name, revision = "main"] = match;
  return /--|\.\./.test(name) || !staysInside(revision) ? undefined : { type: "model", name, revision };
}

/** Whether a relative path stays inside the folder that it is joined to, on any system. */
export function staysInside(path: string): boolean {
  return path.split("/").every((part) => !/^[. ]*$|[\\:\p{Cc}]/u.test(part));
}

export function checkedPath(path: string, repository: Repository): string {
  if (staysInside(path)) return path;
  throw new InputError(`${repository.name} lists a file named ${JSON.stringify(path)}, which is not a safe path.`);
}

export function describe({ type, name, revision }: Repository): string {
  return `${type === "model" ? "model" : "data set"} ${name}${revision === "main" ? "" : `@${revision}`}`;
}

export function pageAddress({ type, name }: Repository): string {
  return `${endpoint()}/${type === "dataset" ? "datasets/" : ""}${name}`;
}

export function apiAddress({ type, name }: Repository, path: string): string {
  return `${endpoint()}/api/${type}s/${name}/${path}`;
}
