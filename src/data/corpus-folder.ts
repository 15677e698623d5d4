// Which files of a folder are a corpus. Downloads and dumps also hold checksums, metadata and tables of counts.
import { readdir } from "node:fs/promises";
import { join, relative } from "node:path";
import { InputError } from "../support/errors.js";
import { kindOfPath } from "../support/files.js";
import { listText } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { extensionOf, isNamedAsTable, stemOf } from "./file-format.js";

const MAX_FOLDER_DEPTH = 8;
const NAMED_FILES = 4;
const NOT_TEXT =
  /^(readme|licen[cs]e|dataset_infos?|dataset_dict|state|_success|(.*[_.-])?(md5|sha\d+|check)_?sums?)$/i;
/** What `datasets` keeps of its own work, beside the data. */
const ARROW_CACHE = /^cache-\w+$/;

/** The Leipzig corpora number their sentences, and put tables of words and counts beside them. */
export function isLeipzigSentences(path: string): boolean {
  return stemOf(path).endsWith("-sentences") && extensionOf(path) === ".txt";
}

/** The data files under a folder, in an order that is the same on every machine. */
export async function localFiles(source: string, reporter?: Reporter): Promise<string[]> {
  if ((await kindOfPath(source)) !== "folder") return [source];
  const walk = async (folder: string, depth: number): Promise<string[]> => {
    if (depth > MAX_FOLDER_DEPTH) {
      throw new InputError(
        `${source} has folders more than ${MAX_FOLDER_DEPTH} deep, the limit. Look for a link loop.`,
      );
    }
    const found: string[][] = [];
    for (const name of (await readdir(folder)).filter((entry) => !/^(\.|__MACOSX$)/.test(entry)).sort()) {
      const path = join(folder, name);
      found.push((await kindOfPath(path)) === "folder" ? await walk(path, depth + 1) : [path]);
    }
    return found.flat();
  };
  const all = await walk(source, 0);
  const collections = all.filter(isLeipzigSentences).map((path) => path.slice(0, path.lastIndexOf("sentences")));
  const isData = (path: string): boolean =>
    (isNamedAsTable(path) || [".txt", ".text", ""].includes(extensionOf(path))) &&
    !NOT_TEXT.test(stemOf(path)) &&
    !(extensionOf(path) === ".arrow" && ARROW_CACHE.test(stemOf(path))) &&
    (isLeipzigSentences(path) || !collections.some((start) => path.startsWith(start)));
  const [read, skipped] = [true, false].map((isRead) => all.filter((path) => isData(path) === isRead));
  if (read.length === 0) {
    throw new InputError(
      `${source} has no .txt, .jsonl, .json, .csv, .tsv, .parquet or .arrow files. Name the file itself.`,
    );
  }
  const named = (paths: string[]): string => {
    const more = paths.length > NAMED_FILES ? [`${paths.length - NAMED_FILES} more`] : [];
    return listText([...paths.slice(0, NAMED_FILES).map((path) => relative(source, path)), ...more]);
  };
  reporter?.notice(`${source}: read ${named(read)}${skipped.length > 0 ? `; skipped ${named(skipped)}` : ""}.`);
  return read;
}
