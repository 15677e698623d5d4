// Files and the JSON in them: reading, writing atomically, and digests.
import { createHash, randomBytes } from "node:crypto";
import { mkdir, mkdtemp, readFile, rename, rm, stat, statfs, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { homedir, tmpdir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { deserialize } from "node:v8";
import type { z } from "zod";
import { codeOf, InputError, messageOf } from "./errors.js";

// Node ignores this signal, so that a write past a limit on file size is an error. The library for locks would
// end the process on it, unless another listener is there.
process.on("SIGXFSZ", () => {});

/** How the small file starts that Git leaves in place of a large one that it has not fetched. */
export const LFS_POINTER = "version https://git-lfs";

export function refuseLfsPointer(start: string, path: string): void {
  if (!start.startsWith(LFS_POINTER)) return;
  throw new InputError(`${path} is a Git LFS pointer, not the file itself. Run "git lfs pull" in its folder.`);
}

/** A hidden name beside `path` that no other process, on any machine, will choose. */
export function temporaryNameFor(path: string): string {
  return join(dirname(path), `.${basename(path)}.${randomBytes(6).toString("hex")}.partial`);
}

type Content = string | Uint8Array | AsyncIterable<Uint8Array>;

/**
 * Readers see the old file or the whole new one, even if this process or the machine dies. The packages for this
 * (write-file-atomic, atomically) take a short write for a whole one, so on a full disk they put a cut file in place.
 */
export function writeAtomically(path: string, content: Content): Promise<void> {
  return writeAllAtomically([[path, content]]);
}

/** No file is replaced until all are written, since their contents may be read from those very files. */
export async function writeAllAtomically(files: [path: string, content: Content][]): Promise<void> {
  const temporaries = files.map(([path]) => temporaryNameFor(path));
  try {
    for (const [index, [path, content]] of files.entries()) {
      await mkdir(dirname(path), { recursive: true });
      await writeFile(temporaries[index], content, { flag: "wx", flush: true }).catch(failureAt(path));
    }
    for (const [index, [path]] of files.entries()) await rename(temporaries[index], path);
  } catch (error) {
    await Promise.allSettled(temporaries.map((temporary) => rm(temporary, { force: true })));
    throw error;
  }
}

/** `work` gets an empty folder, which goes when that ends. */
export async function withScratchFolder<Result>(work: (folder: string) => Promise<Result>): Promise<Result> {
  const folder = await mkdtemp(join(tmpdir(), "cptscope-"));
  return work(folder).finally(() => rm(folder, { recursive: true, force: true }));
}

/** Indented, for the files that people read. */
export function jsonText(value: unknown): string {
  return `${JSON.stringify(value, null, 2)}\n`;
}

/** For `catch`. Node's errors on an open file, such as a full disk, do not say which file. */
function failureAt(path: string): (error: unknown) => never {
  return (error) => {
    if (error instanceof Error && "syscall" in error && !("path" in error)) error.message += ` '${path}'`;
    throw error;
  };
}

/** Follows links, so a broken one counts as missing. */
export async function kindOfPath(path: string): Promise<"file" | "folder" | "missing"> {
  try {
    return (await stat(path)).isDirectory() ? "folder" : "file";
  } catch (error) {
    if (["ENOENT", "ENOTDIR", "ENAMETOOLONG"].includes(codeOf(error) ?? "")) return "missing";
    throw error;
  }
}

/** On the disk where `path` is, or will be. Infinity where the file system does not say. */
export async function freeDiskBytes(path: string): Promise<number> {
  const whole = resolve(path);
  if ((await kindOfPath(whole)) === "missing" && dirname(whole) !== whole) return freeDiskBytes(dirname(whole));
  const disk = await statfs(whole).catch(() => undefined);
  return disk && disk.blocks > 0 ? disk.bavail * disk.bsize : Infinity;
}

/** Reads a settings file such as `config.json`, allowing the BOM that editors add and the `NaN` that Python writes. */
export async function readJsonObject(path: string, maxBytes = 64 * 2 ** 20): Promise<Record<string, unknown>> {
  if ((await kindOfPath(path)) !== "file") throw new InputError(`${path} is missing. Check the path.`);
  const { size } = await stat(path);
  if (size > maxBytes) throw new InputError(`${path} has ${size} bytes; the limit for this file is ${maxBytes}.`);
  return parseJsonObject(await readFile(path, "utf8"), path);
}

/** Empty where there is no such file. */
export async function readJsonIfPresent(path: string): Promise<Record<string, unknown>> {
  return (await kindOfPath(path)) === "file" ? readJsonObject(path) : {};
}

/** For a file that is of use only as we wrote it. Undefined where it is missing, damaged or of another shape. */
export async function readJsonAs<Value>(schema: z.ZodType<Value>, path: string): Promise<Value | undefined> {
  return schema.safeParse(await readJsonObject(path).catch(() => undefined)).data;
}

export function parseJsonObject(content: string, path: string): Record<string, unknown> {
  const text = content.replace(/^\uFEFF/, "");
  refuseLfsPointer(text, path);
  let value: unknown;
  try {
    value = parsePythonJson(text);
  } catch (error) {
    throw new InputError(`${path} is not valid JSON (${messageOf(error)}). Mend it, or copy it again.`);
  }
  if (!isRecord(value)) throw new InputError(`${path} must hold a JSON object, in braces.`);
  return value;
}

/** What a file holds, by its schema. The error names the first few keys that do not fit, and their values if short. */
export function parseWith<Value>(schema: z.ZodType<Value>, content: unknown, file: string, wayOut: string): Value {
  const parsed = schema.safeParse(content);
  if (parsed.success) return parsed.data;
  const problems = parsed.error.issues.slice(0, 5).map(({ path, message }) => {
    const value = path.reduce((own, key) => (own as Record<PropertyKey, unknown> | null)?.[key], content);
    const text = value instanceof Object ? "wrong" : (JSON.stringify(value)?.slice(0, 80) ?? "missing");
    return `${path.join(".") || "its content"} is ${text} (${message})`;
  });
  throw new InputError(`${file} cannot be used: ${problems.join("; ")}. ${wayOut}`);
}

/** Python writes NaN and Infinity, which become null. */
export function parsePythonJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return JSON.parse(
      text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|NaN|-?Infinity/g, (found) => (found[0] === '"' ? found : "null")),
    );
  }
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function isCount(value: unknown): value is number {
  return typeof value === "number" && Number.isSafeInteger(value) && value >= 0;
}

/** Where we keep what can be computed again: digests of weights, tokenized corpora. */
export function cacheFolder(): string {
  return process.env.CPTSCOPE_CACHE || join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "cptscope");
}

/** A file of the cache that `v8.serialize` made. Undefined where it is missing or cut short. */
export function readSerialized<Value>(path: string): Promise<Value | undefined> {
  return readFile(path)
    .then(deserialize)
    .catch(() => undefined);
}

/** SHA-256 of a value's JSON. Object keys count in the order they were written. */
export function digestOf(value: unknown): string {
  return createHash("sha256").update(JSON.stringify(value)).digest("hex");
}

/** From this package's own `package.json`. */
export const VERSION: string = createRequire(import.meta.url)("../../package.json").version;
