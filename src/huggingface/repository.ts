// Repositories by name, and where they lie: on the Hub, and in its cache.
import { readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, join, resolve } from "node:path";
import { InputError } from "../support/errors.js";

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

export function repositoryText({ type, name, revision }: Repository): string {
  return `${type === "model" ? "model" : "data set"} ${name}${revision === "main" ? "" : `@${revision}`}`;
}

export function pageAddress({ type, name }: Repository): string {
  return `${endpoint()}/${type === "dataset" ? "datasets/" : ""}${name}`;
}

/** `org/name` for a path inside the Hub cache's folder for that model. */
export function repoOfCachePath(path: string): string | undefined {
  return /[/\\]models--([^/\\]+)([/\\]snapshots([/\\][^/\\]+)?)?$/.exec(resolve(path))?.[1].replace("--", "/");
}

/** The model and commit whose snapshot in a Hub cache this folder is. */
export function snapshotAt(folder: string): Repository | undefined {
  const commit = basename(resolve(folder));
  return COMMIT_PATTERN.test(commit) ? parseModelName(`${repoOfCachePath(folder) ?? ""}@${commit}`) : undefined;
}

/** The YAML with which a model's or a data set's README starts. */
export function cardHead(text: string): string {
  return /^\s*---[ \t]*\r?\n(.*?)\r?\n---/s.exec(text)?.[1] ?? "";
}

export function cachePath({ type, name }: Repository, ...parts: string[]): string {
  return join(hubCacheFolder(), `${type}s--${name.replace("/", "--")}`, ...parts);
}

// The environment variables of Python's huggingface_hub, read afresh on each use.

export const PUBLIC_HUB = "https://huggingface.co";
const SWITCHED_ON = /^(1|on|yes|true)$/i;
const VARIABLE = process.platform === "win32" ? /\$\w+|\$\{[^}]*\}|%[^%]+%/g : /\$\w+|\$\{[^}]*\}/g;

/** As in Python, `~` and then `$NAME` are expanded, and a name that is not set stays as it is. */
function pathFrom(variable: string): string | undefined {
  const path = process.env[variable]?.replace(/^~(?=$|[\\/])/, () => homedir());
  return path?.replace(VARIABLE, (whole) => process.env[whole.replace(/[${}%]/g, "")] ?? whole) || undefined;
}

function homeFolder(): string {
  return pathFrom("HF_HOME") ?? join(pathFrom("XDG_CACHE_HOME") ?? join(homedir(), ".cache"), "huggingface");
}

export function hubCacheFolder(): string {
  return pathFrom("HF_HUB_CACHE") ?? pathFrom("HUGGINGFACE_HUB_CACHE") ?? join(homeFolder(), "hub");
}

export function isOffline(): boolean {
  return SWITCHED_ON.test(process.env.HF_HUB_OFFLINE || process.env.TRANSFORMERS_OFFLINE || "");
}

export function endpoint(): string {
  const address = (process.env.HF_ENDPOINT || PUBLIC_HUB).replace(/\/+$/, "");
  if (!/^https?:\/\/[^@]+$/.test(address) || !URL.canParse(address)) {
    throw new InputError(`HF_ENDPOINT must be an address such as ${PUBLIC_HUB}, without a user name or password.`);
  }
  return address;
}

export async function accessToken(): Promise<string | undefined> {
  if (SWITCHED_ON.test(process.env.HF_HUB_DISABLE_IMPLICIT_TOKEN ?? "")) return undefined;
  const path = pathFrom("HF_TOKEN_PATH") ?? join(homeFolder(), "token");
  const given = process.env.HF_TOKEN || process.env.HUGGING_FACE_HUB_TOKEN;
  const token = (given || (await readFile(path, "utf8").catch(() => ""))).trim();
  // Checked here, because fetch would quote a malformed token in its error.
  if (/[^!-~]/.test(token)) {
    throw new InputError(`The token in ${given ? "HF_TOKEN" : path} has a space or a stray character. Copy it again.`);
  }
  return token || undefined;
}

function millisecondsFrom(variable: string, usualSeconds: number, maxSeconds: number): number {
  const seconds = Number(process.env[variable]);
  return Math.ceil(1000 * (seconds > 0 ? Math.min(seconds, maxSeconds) : usualSeconds));
}

/** How long the first request may take before the Hub counts as unreachable. */
export function contactTimeout(): number {
  return millisecondsFrom("HF_HUB_ETAG_TIMEOUT", 5, 30);
}

/** How long any later request may go without a byte. */
export function stallTimeout(): number {
  return millisecondsFrom("HF_HUB_DOWNLOAD_TIMEOUT", 30, 300);
}
