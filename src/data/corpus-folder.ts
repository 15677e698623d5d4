// Which files of a folder are a corpus. Downloads and dumps also hold checksums, metadata and tables of counts.
import { readdir } from "node:fs/promises";
import { basename, dirname, join, relative } from "node:path";
import { InputError } from "../support/errors.js";
import { kindOfPath } from "../support/files.js";
import { groupBy, listText } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { extensionOf, formatOf, isNamedAsTable, stemOf } from "./file-format.js";
import { layoutOf } from "./plain-text.js";

const MAX_FOLDER_DEPTH = 8;
const NAMED_FILES = 4;
const NOT_TEXT =
  /^(readme|licen[cs]e|dataset_infos?|dataset_dict|state|_success|(.*[_.-])?(md5|sha\d+|check)_?sums?)$/i;
/** What `datasets` keeps of its own work, beside the data. */
const ARROW_CACHE = /^cache-\w+$/;

/** The words by which `datasets` knows a split, in the name of a folder or a file. */
const SPLIT_WORDS = {
  train: ["train", "training"],
  validation: ["validation", "valid", "dev", "val"],
  test: ["test", "testing", "eval", "evaluation", "devtest"],
};

/** What the text is for, which decides the split that is read. */
export type Purpose = "training" | "scoring" | "every split";

/** Beside their sentences, the Leipzig corpora put tables and metadata whose names start alike. */
function isLeipzigSentences(path: string): boolean {
  return stemOf(path).endsWith("-sentences") && extensionOf(path) === ".txt";
}

function named(source: string, paths: string[]): string {
  const more = paths.length > NAMED_FILES ? [`${paths.length - NAMED_FILES} more`] : [];
  return listText([...paths.slice(0, NAMED_FILES).map((path) => relative(source, path)), ...more]);
}

function splitIn(name: string): string | undefined {
  const splitOf = (word: string): string | undefined =>
    Object.entries(SPLIT_WORDS).find(([, words]) => words.includes(word))?.[0];
  return name
    .split(/[-._ \d/\\]/)
    .map(splitOf)
    .findLast((split) => split !== undefined);
}

/** Those of a folder's `files` that serve the purpose. Without splits, that is all of them. */
function filesOfSplit(source: string, files: string[], purpose: Purpose): string[] {
  const readings = [dirname, basename].map((part) => {
    const splits = groupBy(files, (path) => splitIn(part(relative(source, path))));
    const [train, heldOut] = [splits.get("train"), splits.get("validation") ?? splits.get("test")];
    const others = splits.get(undefined)?.length ?? 0;
    // Among many articles, one may well be called `night-train.txt`.
    return { train, heldOut, isClear: others === 0 || (!!train && 2 * others <= files.length) };
  });
  const { train, heldOut, isClear } =
    readings.find(({ train, heldOut, isClear }) => train && heldOut && isClear) ??
    readings.find(({ train, heldOut }) => train || heldOut) ??
    readings[0];
  if (!isClear && !heldOut) return files;
  const chosen = purpose === "scoring" ? (heldOut ?? train) : train;
  if (isClear && chosen) return chosen;
  throw new InputError(
    `${source} has files named as a validation or test split (${named(source, heldOut ?? [])}), and no clear train ` +
      'split. Name the file or subfolder to read, or move the text to train on into a subfolder "train".',
  );
}

/** The data files under a folder, in an order that is the same on every machine. */
export async function localFiles(
  source: string,
  reporter?: Reporter,
  purpose: Purpose = "training",
): Promise<string[]> {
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
  const data: string[] = [];
  for (const path of all.filter(isData)) {
    if (isNamedAsTable(path) || !(await isSideTable(path))) data.push(path);
  }
  if (data.length === 0) {
    throw new InputError(
      `${source} has no .txt, .jsonl, .json, .csv, .tsv, .parquet or .arrow files of text. Name the file itself.`,
    );
  }
  const read = new Set(purpose === "every split" ? data : filesOfSplit(source, data, purpose));
  const skipped = all.filter((path) => !read.has(path));
  const rest = skipped.length > 0 ? `; skipped ${named(source, skipped)}` : "";
  reporter?.notice(`${source}: read ${named(source, [...read])}${rest}.`);
  return [...read];
}

async function isSideTable(path: string): Promise<boolean> {
  return (await formatOf(path)) === "text" && (await layoutOf(path)).kind === "side table";
}
