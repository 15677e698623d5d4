// Each submission has a folder in OUT/slurm, with its scripts, its logs and a manifest: the study as it was checked.
// The jobs are named after the folder, so no job id has to be kept, and a submission may be cut off at any point.

import { randomBytes } from "node:crypto";
import { readdir } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import type { JobStep, Submitted } from "../../../cluster/slurm/queue.js";
import { InputError } from "../../../support/errors.js";
import { jsonText, kindOfPath, readJsonObject, writeAtomically } from "../../../support/files.js";
import type { CheckResult } from "../input/check.js";
import type { StudySettings } from "../input/settings.js";

const FORMAT_VERSION = 1;
const MANIFEST = "manifest.json";
const FOLDER_NAME = /^(\d+)-[0-9a-f]{8}$/;

export interface Manifest {
  /** Where the settings' relative paths start. */
  workingDirectory: string;
  settings: StudySettings;
  found: CheckResult;
  /** Of the checkpoints in `found`. */
  sources: string[];
  notices: string[];
  dataDigest: string;
  steps: JobStep[];
}

export function slurmFolder(out: string): string {
  return resolve(out, "slurm");
}

export function nextFolder(out: string, earlier: readonly Submitted[]): string {
  const number = earlier.length > 0 ? Number.parseInt(basename(earlier[0].folder), 10) + 1 : 1;
  return join(slurmFolder(out), `${number}-${randomBytes(4).toString("hex")}`);
}

export async function writeManifest(folder: string, manifest: Manifest): Promise<void> {
  await writeAtomically(join(folder, MANIFEST), jsonText({ formatVersion: FORMAT_VERSION, ...manifest }));
}

export async function readManifest(folder: string): Promise<Manifest> {
  const path = join(folder, MANIFEST);
  const values = await readJsonObject(path);
  if (values.formatVersion === FORMAT_VERSION && Array.isArray(values.steps)) return values as unknown as Manifest;
  throw new InputError(`${path} is not of this version of cptscope. Once its jobs have ended, remove ${folder}.`);
}

/** The newest comes first. */
export async function earlierSubmissions(out: string): Promise<Submitted[]> {
  if ((await kindOfPath(slurmFolder(out))) !== "folder") return [];
  const names = (await readdir(slurmFolder(out))).filter((name) => FOLDER_NAME.test(name));
  const submissions: Submitted[] = [];
  for (const name of names.sort((a, b) => Number.parseInt(b, 10) - Number.parseInt(a, 10))) {
    const folder = join(slurmFolder(out), name);
    if ((await kindOfPath(join(folder, MANIFEST))) !== "file") continue;
    submissions.push({ folder, steps: (await readManifest(folder)).steps });
  }
  return submissions;
}
