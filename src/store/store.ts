// One file for each finished measurement, named by a digest of all that it depends on and written by rename.
// Runs that share the folder, on one machine or many, need no lock: at worst two compute the same file.
//
// Beside them, `models/` has an empty file for each model that has results, named by its fingerprint. That only saves
// time, and stores of the first releases lack it.
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { codeOf } from "../support/errors.js";
import { digestOf, isRecord, kindOfPath, writeAtomically } from "../support/files.js";
import type { Reporter } from "../support/reporter.js";

const STORE_FORMAT_VERSION = 1;
const MODELS = "models";

export class Store {
  constructor(
    readonly directory: string,
    private readonly reporter: Reporter,
  ) {}

  /** False only where no result of a model with this fingerprint was written. */
  async mayHold(fingerprint: string): Promise<boolean> {
    return !(await this.listsModels()) || (await kindOfPath(join(this.directory, MODELS, fingerprint))) !== "missing";
  }

  /** Call this before writing a result of that model. */
  async list(fingerprint: string): Promise<void> {
    if (!(await this.mayHold(fingerprint))) await writeAtomically(join(this.directory, MODELS, fingerprint), "");
  }

  /** Undefined if the result is not there, or is damaged. */
  async read(key: string): Promise<unknown> {
    let entry: unknown;
    try {
      entry = JSON.parse(await readFile(this.pathOf(key), "utf8"));
    } catch (error) {
      if (codeOf(error) === "ENOENT") return undefined;
      if (!(error instanceof SyntaxError)) throw error;
    }
    if (isRecord(entry) && entry.checksum === checksumOf(key, entry.result)) return entry.result;
    this.reporter.notice(`${this.pathOf(key)} is damaged, and is measured again.`);
    return undefined;
  }

  /** `label` is only for people who look into the file. */
  async write(key: string, label: string, result: unknown): Promise<void> {
    const entry = { formatVersion: STORE_FORMAT_VERSION, label, checksum: checksumOf(key, result), result };
    await writeAtomically(this.pathOf(key), JSON.stringify(entry));
  }

  private async listsModels(): Promise<boolean> {
    return (
      (await kindOfPath(this.directory)) === "missing" || (await kindOfPath(join(this.directory, MODELS))) === "folder"
    );
  }

  private pathOf(key: string): string {
    return join(this.directory, key.slice(0, 2), `${key}.json`);
  }
}

/** Covers the key too, so that a file copied under another's name is not believed. */
function checksumOf(key: string, result: unknown): string {
  return digestOf([STORE_FORMAT_VERSION, key, result]);
}
