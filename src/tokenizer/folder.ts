// A tokenizer's files as bytes. They are kept, so that it can be saved after its checkpoint has been deleted.
import { createHash } from "node:crypto";
import { readFile, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { TOKENIZER_FILES, VOCABULARY_FILES } from "../huggingface/model-files.js";
import { digestOf } from "../support/digest.js";
import { InputError } from "../support/errors.js";
import { jsonText, kindOfPath, parseJsonObject, writeAtomically } from "../support/files.js";

const MAX_FILE_BYTES = 128 * 2 ** 20;

export type TokenizerFiles = ReadonlyMap<string, Buffer>;

export async function holdsTokenizer(directory: string): Promise<boolean> {
  const kinds = await Promise.all(VOCABULARY_FILES.map((name) => kindOfPath(join(directory, name))));
  return kinds.includes("file");
}

export async function readTokenizerFiles(directory: string): Promise<TokenizerFiles> {
  const files = new Map<string, Buffer>();
  for (const name of TOKENIZER_FILES) {
    const path = join(directory, name);
    if ((await kindOfPath(path)) !== "file") continue;
    const { size } = await stat(path);
    if (size > MAX_FILE_BYTES) {
      throw new InputError(`${path} has ${size} bytes; the limit for a tokenizer's file is ${MAX_FILE_BYTES}.`);
    }
    files.set(name, await readFile(path));
  }
  return files;
}

export function digestOfFiles(files: TokenizerFiles): string {
  return digestOf([...files].map(([name, bytes]) => [name, createHash("sha256").update(bytes).digest("hex")]));
}

export function withDeclaredClass(files: TokenizerFiles, className: string): TokenizerFiles {
  const name = "tokenizer_config.json";
  const settings = { ...parseJsonObject(files.get(name)?.toString() ?? "{}", name), tokenizer_class: className };
  return new Map(files).set(name, Buffer.from(jsonText(settings)));
}

/** Files of an earlier tokenizer are removed, since a stale tokenizer.json would win over the new files. */
export async function writeTokenizerFiles(files: TokenizerFiles, directory: string): Promise<void> {
  for (const name of TOKENIZER_FILES) {
    const bytes = files.get(name);
    if (bytes) await writeAtomically(join(directory, name), bytes);
    else await rm(join(directory, name), { force: true });
  }
}

/** Whether two folders hold the very same tokenizer, which is far quicker to see than to load either. */
export async function holdSameTokenizer(first: string, second: string): Promise<boolean> {
  const [own, other] = await Promise.all([first, second].map(readTokenizerFiles));
  const isSame = ([name, bytes]: [string, Buffer]): boolean => other.get(name)?.equals(bytes) ?? false;
  return (await holdsTokenizer(first)) && own.size === other.size && [...own].every(isSame);
}
