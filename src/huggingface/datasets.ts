// Public data sets by language. File names come from each repository's listing, which also serves the error messages.
import { stat } from "node:fs/promises";
import { basename, join, posix } from "node:path";
import { z } from "zod";
import { InputError } from "../support/errors.js";
import { cacheFolder, digestOf, readJsonIfPresent, writeAtomically } from "../support/files.js";
import { type Reporter, silentReporter } from "../support/reporter.js";
import { floresCodes, hasUnusualScript, wikipediaCode } from "./language-codes.js";
import type { Entry } from "./repository.js";
import { openSnapshot, type Snapshot } from "./snapshot.js";

/** One file of a corpus. */
export interface Shard {
  /** In bytes, as it is stored. */
  size: number;
  /** Gives its path, after any download. */
  fetch(): Promise<string>;
}

const listingSchema = z.object({ shards: z.array(z.object({ path: z.string(), size: z.number() })) });
const DATA_FILE_ENDING = /\.(jsonl|parquet|txt)(\.gz)?$/;
const MAX_SUGGESTIONS = 8;

/** One file, JSON Lines or Parquet. `split` is `dev` or `devtest`. */
export async function fetchFloresPlus(language: string, split: string, reporter?: Reporter): Promise<string> {
  const snapshot = await openDataset("openlanguagedata/flores_plus", reporter);
  const folder = pick(snapshot, await foldersIn(snapshot, ""), [split], `the split ${split}`);
  return fetchLanguageFile(snapshot, folder, language, `${language} (${split})`);
}

/** A folder with train.tsv and test.tsv. */
export async function fetchSib200(language: string, reporter?: Reporter): Promise<string> {
  const snapshot = await openDataset("Davlan/sib200", reporter);
  const folder = pick(snapshot, await foldersIn(snapshot, "data"), floresCodes(language), language);
  const files = (await snapshot.list(folder.path)).filter((file) => /\.(tsv|txt)$/.test(file.path));
  for (const name of ["train.tsv", "test.tsv"]) pick(snapshot, files, [name], `${folder.path}/${name}`);
  await snapshot.fetch(files);
  return join(snapshot.folder, folder.path);
}

/** One JSON Lines file. */
export async function fetchBelebele(language: string, reporter?: Reporter): Promise<string> {
  const snapshot = await openDataset("facebook/belebele", reporter);
  const folder = pick(snapshot, await foldersIn(snapshot, ""), ["data"], "the folder data");
  return fetchLanguageFile(snapshot, folder, language, language);
}

/** Parquet shards of the newest dump. `language` is a FLORES code, or Wikipedia's own such as `ga`. */
export async function wikipediaShards(language: string, reporter?: Reporter): Promise<Shard[]> {
  const snapshot = await openDataset("wikimedia/wikipedia", reporter);
  // Folders are named DATE.CODE.
  const newestFirst = (await foldersIn(snapshot, "")).sort((a, b) => byPath(b, a));
  const code = wikipediaCode(language);
  if (hasUnusualScript(language)) {
    throw new InputError(
      `The Wikipedia "${code}" may be mostly in another script than ${language}. Give other text, or wikipedia:${code} to use it.`,
    );
  }
  const folder = pick(snapshot, newestFirst, [code], `the Wikipedia "${code}"`, {
    shorten: (name) => name.replace(/^\d+\./, ""),
  });
  return shardsIn(snapshot, folder);
}

/** Shards of mOSCAR's web documents. */
export async function moscarShards(language: string, reporter?: Reporter): Promise<Shard[]> {
  const snapshot = await openDataset("oscar-corpus/mOSCAR", reporter);
  // The languages' folders lie at the root or one level below it.
  const folders = await foldersIn(snapshot, "");
  for (const { path } of folders.filter((folder) => !/^[a-z]{3}_[A-Z][a-z]{3}/.test(folder.path))) {
    folders.push(...(await foldersIn(snapshot, path)));
  }
  const wayOut = `For other text, give --text for every language, such as ${language}=wikipedia:${language} or a file. `;
  return shardsIn(snapshot, pick(snapshot, folders, floresCodes(language), language, { wayOut }));
}

function openDataset(name: string, reporter = silentReporter): Promise<Snapshot> {
  return openSnapshot({ type: "dataset", name, revision: "main" }, reporter);
}

async function foldersIn(snapshot: Snapshot, folder: string): Promise<Entry[]> {
  return (await snapshot.list(folder)).filter((entry) => entry.isFolder);
}

function byPath(a: Entry, b: Entry): number {
  return a.path.localeCompare(b.path, "en", { numeric: true });
}

/** The entry that has the earliest of `names`, in any case. */
function pick(
  snapshot: Snapshot,
  entries: Entry[],
  names: string[],
  what: string,
  { shorten = (name: string): string => name, wayOut = "" } = {},
): Entry {
  const offered = entries.map((entry) => shorten(posix.basename(entry.path)));
  for (const name of names) {
    const index = offered.findIndex((other) => other.toLowerCase() === name.toLowerCase());
    if (index >= 0) return entries[index];
  }
  const distinct = [...new Set(offered)].sort();
  const beginningLike = (length: number): string[] =>
    distinct.filter((name) => name.toLowerCase().startsWith(names[0].toLowerCase().slice(0, length)));
  const nearest = [3, 2, 1, 0].map(beginningLike).find((found) => found.length > 0) ?? ["none"];
  throw snapshot.lacks(what, `${wayOut}The nearest names there: ${nearest.slice(0, MAX_SUGGESTIONS).join(", ")}.`);
}

async function fetchLanguageFile(snapshot: Snapshot, folder: Entry, language: string, what: string): Promise<string> {
  const files = (await snapshot.list(folder.path)).filter((file) => DATA_FILE_ENDING.test(file.path)).sort(byPath);
  const file = pick(snapshot, files, floresCodes(language), what, {
    shorten: (name) => name.replace(DATA_FILE_ENDING, ""),
  });
  await snapshot.fetch([file]);
  return join(snapshot.folder, file.path);
}

/**
 * The Hub's cache shows only the shards that were downloaded, so the whole list is kept in ours. Offline work then
 * reads the same shards as online work, or stops at one that is missing.
 */
async function shardsIn(snapshot: Snapshot, folder: Entry): Promise<Shard[]> {
  const entries = await snapshot.list(folder.path);
  for (const { path } of entries.filter((entry) => entry.isFolder)) entries.push(...(await snapshot.list(path)));
  const found = entries.filter((entry) => DATA_FILE_ENDING.test(entry.path)).sort(byPath);
  if (found.length === 0) {
    throw snapshot.lacks(`the text of ${folder.path}`, "Its files are not Parquet, JSON Lines or plain text.");
  }
  const listing = join(cacheFolder(), "shards-v1", `${digestOf([basename(snapshot.folder), folder.path])}.json`);
  const sizeOf = async ({ path, size }: Entry): Promise<number> =>
    snapshot.isPartial ? (await stat(join(snapshot.folder, path))).size : size;
  let shards = await Promise.all(found.map(async (entry) => ({ path: entry.path, size: await sizeOf(entry) })));
  if (!snapshot.isPartial) await writeAtomically(listing, JSON.stringify({ shards }));
  else if (!found.every(({ path }) => Number(/-of-(\d+)/.exec(path)?.[1]) === found.length)) {
    const kept = listingSchema.safeParse(await readJsonIfPresent(listing)).data;
    shards = kept?.shards ?? [...shards, { path: `the other shards of ${folder.path}`, size: 0 }];
  }
  return shards.map(({ path, size }) => ({
    size,
    async fetch(): Promise<string> {
      const entry = found.find((own) => own.path === path);
      if (!entry) throw snapshot.lacks(path, "");
      await snapshot.fetch([entry]);
      return join(snapshot.folder, path);
    },
  }));
}
