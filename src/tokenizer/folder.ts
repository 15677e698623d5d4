// A tokenizer's files as bytes. They are kept, so that it can be saved after its checkpoint has been deleted.
import { createHash } from "node:crypto";
import { readdir, readFile, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { TEMPLATES_FOLDER, TOKENIZER_FILES, VOCABULARY_FILES } from "../huggingface/model-files.js";
import { InputError } from "../support/errors.js";
import { digestOf, jsonText, kindOfPath, parseJsonObject, writeAtomically } from "../support/files.js";
import { CLASSES, chooseClass, GENERIC_CLASS } from "./classes.js";

const MAX_FILE_BYTES = 128 * 2 ** 20;
export const SETTINGS_FILE = "tokenizer_config.json";
export const DEFAULT_TEMPLATE = "chat_template.jinja";
/** Where a processor of text and images keeps its template. A tokenizer alone does not look there. */
const PROCESSOR_TEMPLATE = "chat_template.json";

export type TokenizerFiles = ReadonlyMap<string, Buffer>;

export async function holdsTokenizer(directory: string): Promise<boolean> {
  const kinds = await Promise.all(VOCABULARY_FILES.map((name) => kindOfPath(join(directory, name))));
  return kinds.includes("file");
}

export async function readTokenizerFiles(directory: string): Promise<TokenizerFiles> {
  const files = new Map<string, Buffer>();
  const templates = (await readdir(join(directory, TEMPLATES_FOLDER)).catch(() => [])).sort();
  for (const name of [...TOKENIZER_FILES, ...templates.map((own) => `${TEMPLATES_FOLDER}/${own}`)]) {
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

/** Empty where there is no such file. `directory` is named in errors. */
export function jsonIn(files: TokenizerFiles, name: string, directory = ""): Record<string, unknown> {
  return parseJsonObject(files.get(name)?.toString() ?? "{}", join(directory, name));
}

/** With these keys of one JSON file set. An undefined value removes its key. */
export function withKeys(files: TokenizerFiles, name: string, keys: Record<string, unknown>): TokenizerFiles {
  return new Map(files).set(name, Buffer.from(jsonText({ ...jsonIn(files, name), ...keys })));
}

function templateFilesIn(files: TokenizerFiles): [name: string, bytes: Buffer][] {
  return [...files].filter(([name]) => name.endsWith(".jinja"));
}

/** The chat templates, wherever they were saved, each as the file that transformers 5 would write for it. */
export function templatesIn(files: TokenizerFiles): Map<string, Buffer> {
  if (templateFilesIn(files).length > 0) return new Map(templateFilesIn(files));
  const given = jsonIn(files, SETTINGS_FILE).chat_template ?? jsonIn(files, PROCESSOR_TEMPLATE).chat_template;
  const named = Array.isArray(given) ? given : [{ name: "default", template: given }];
  return new Map(
    named
      .filter((own) => typeof own?.template === "string" && /^[\w.-]+$/.test(own.name))
      .map(({ name, template }) => [
        name === "default" ? DEFAULT_TEMPLATE : `${TEMPLATES_FOLDER}/${name}.jinja`,
        Buffer.from(template),
      ]),
  );
}

/** With these chat templates and no others. */
export function withTemplates(files: TokenizerFiles, templates: TokenizerFiles): TokenizerFiles {
  const stale = [PROCESSOR_TEMPLATE, ...templateFilesIn(files).map(([name]) => name)];
  const kept = [...withKeys(files, SETTINGS_FILE, { chat_template: undefined })];
  return new Map([...kept.filter(([name]) => !stale.includes(name)), ...templates]);
}

/** A copy has neither the Python code nor the image processor that lay beside its files, so it must not call for them. */
function standingAlone(given: TokenizerFiles): TokenizerFiles {
  const { auto_map, processor_class, tokenizer_class, chat_template } = jsonIn(given, SETTINGS_FILE);
  const files = chat_template ? given : new Map([...given, ...templatesIn(given)]);
  if (!auto_map && !processor_class) return files;
  const isCustom = auto_map && !CLASSES.has(chooseClass(String(tokenizer_class), undefined));
  return withKeys(files, SETTINGS_FILE, {
    auto_map: undefined,
    processor_class: undefined,
    tokenizer_class: isCustom ? `${GENERIC_CLASS}Fast` : tokenizer_class,
  });
}

/** Older versions of transformers saved where they had found each file, which an upload would publish. */
function withoutPaths(files: TokenizerFiles): TokenizerFiles {
  const paths = Object.entries(jsonIn(files, SETTINGS_FILE)).filter(
    ([key, value]) => /^(_?name_or_path|cache_dir|\w+_file)$/.test(key) && typeof value === "string",
  );
  if (paths.length === 0) return files;
  return withKeys(files, SETTINGS_FILE, Object.fromEntries(paths.map(([key]) => [key, undefined])));
}

/** Files of an earlier tokenizer are removed, since a stale tokenizer.json would win over the new files. */
export async function writeTokenizerFiles(given: TokenizerFiles, directory: string): Promise<void> {
  const files = withoutPaths(standingAlone(given));
  for (const name of [...TOKENIZER_FILES, TEMPLATES_FOLDER]) {
    if (!files.has(name)) await rm(join(directory, name), { force: true, recursive: true });
  }
  for (const [name, bytes] of files) await writeAtomically(join(directory, name), bytes);
}

/** Whether two folders hold the very same tokenizer, which is far quicker to see than to load either. */
export async function holdSameTokenizer(first: string, second: string): Promise<boolean> {
  const [own, other] = (await Promise.all([first, second].map(readTokenizerFiles))).map(withoutPaths);
  const isSame = ([name, bytes]: [string, Buffer]): boolean => other.get(name)?.equals(bytes) ?? false;
  return (await holdsTokenizer(first)) && own.size === other.size && [...own].every(isSame);
}
