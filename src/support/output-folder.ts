// No command writes into a folder that holds someone else's files.
import { rmSync } from "node:fs";
import { mkdir, mkdtemp, readdir, readlink, rename, rm, rmdir } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { codeOf, InputError } from "./errors.js";
import { freeDiskBytes, kindOfPath, readJsonObject, temporaryNameFor, writeAtomically } from "./files.js";
import { type Lock, lockFolder, takeLock } from "./lock.js";
import type { Reporter } from "./reporter.js";
import { formatBytes } from "./settings.js";

const MARKER = ".cptscope.json";

/** What file browsers and file systems leave behind, and what a run of ours is still writing. */
const IGNORABLE = /^(\.DS_Store|Thumbs\.db|desktop\.ini|lost\+found|\.?\.cptscope\.json\..*)$/;

async function entriesOf(directory: string): Promise<string[]> {
  const kind = await kindOfPath(directory);
  if (kind === "file") throw new InputError(`${directory} is a file, but --out needs a folder. Choose another name.`);
  const link = kind === "missing" && (await readlink(directory).catch(() => undefined));
  if (link)
    throw new InputError(`${directory} is a link to ${link}, which is missing. Mend it, or choose another --out.`);
  return kind === "missing" ? [] : (await readdir(directory)).filter((entry) => !IGNORABLE.test(entry));
}

/** By trying, since permissions do not show a read-only disk, a quota or a network's rules. */
async function requireWritable(directory: string): Promise<void> {
  let folder = resolve(directory);
  while ((await kindOfPath(folder)) === "missing") folder = dirname(folder);
  await mkdtemp(join(folder, `${MARKER}.`)).then(rmdir, (error) => {
    throw new InputError(`${directory} cannot be written (${codeOf(error)} in ${folder}). Choose another --out.`);
  });
}

/** Passes for a folder that can be written, and is new, empty, or was made by the same command. Leaves nothing. */
export async function checkOutputFolder(directory: string, command: string): Promise<void> {
  const entries = await entriesOf(directory);
  await requireWritable(directory);
  if (entries.length === 0) return;
  const maker = entries.includes(MARKER) ? (await readJsonObject(join(directory, MARKER))).command : undefined;
  if (maker === command) return;
  const content = maker ? `was made by "cptscope ${maker}"` : `holds files that "cptscope ${command}" did not make`;
  throw new InputError(`${directory} ${content}. Choose a new or empty folder for --out.`);
}

/** Makes the folder, and marks it as this command's so that a later run may write there again. */
export async function claimOutputFolder(directory: string, command: string): Promise<void> {
  await checkOutputFolder(directory, command);
  if ((await kindOfPath(join(directory, MARKER))) === "file") return;
  await writeAtomically(join(directory, MARKER), `${JSON.stringify({ formatVersion: 1, command })}\n`);
}

/** Claims the folder for one run, and refuses a second until the lock is released. */
export async function takeOutputFolder(directory: string, command: string, reporter: Reporter): Promise<Lock> {
  await claimOutputFolder(directory, command);
  return lockFolder(directory, reporter);
}

/**
 * Fills a folder that is new or empty. A new one appears whole or not at all. One that exists may be a link, a mount
 * point or the working folder, so it stays, and the files move into it with config.json last.
 */
export async function publishFolder(directory: string, fill: (temporary: string) => Promise<void>): Promise<void> {
  const refusal = new InputError(`${directory} already holds files. Choose a new or empty folder, or remove this one.`);
  if ((await entriesOf(directory)).length > 0) throw refusal;
  const target = resolve(directory);
  const exists = (await kindOfPath(target)) === "folder";
  const stem = exists ? join(target, MARKER) : target;
  const temporary = temporaryNameFor(stem);
  await requireWritable(directory);
  await mkdir(dirname(stem), { recursive: true });
  const lock = await takeLock(join(dirname(stem), `.${basename(stem)}.lock`), async (isHeldHere) => {
    if (isHeldHere) throw new InputError(`Another run is writing ${directory}. Wait for it, or choose another --out.`);
  });
  // What a killed command left is as large as a model.
  for (const name of await readdir(dirname(stem))) {
    const isLeftover = name.replace(/\.[0-9a-f]{12}\.partial$/, "/") === `.${basename(stem)}/`;
    if (isLeftover) await rm(join(dirname(stem), name), { recursive: true, force: true });
  }
  const discard = (): void => rmSync(temporary, { recursive: true, force: true });
  process.once("exit", discard);
  try {
    await mkdir(temporary);
    await fill(temporary);
    if ((await entriesOf(target)).length > 0) throw refusal;
    if (!exists) return await rename(temporary, target);
    const names = (await readdir(temporary)).sort((a, b) => Number(a === "config.json") - Number(b === "config.json"));
    for (const name of names) await rename(join(temporary, name), join(target, name));
  } finally {
    process.off("exit", discard);
    discard();
    await lock.release();
  }
}

/** Before the long work, for a model that will be written there. */
export async function requireDiskSpace(directory: string, bytes: number): Promise<void> {
  const free = await freeDiskBytes(directory);
  if (free >= bytes) return;
  throw new InputError(
    `${directory} has ${formatBytes(free)} free, but the model needs ${formatBytes(bytes)}. Free some space, or choose another --out.`,
  );
}
