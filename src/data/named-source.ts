import { kindOfPath } from "../support/files.js";

/** Splits `flores:gle_Latn` into its parts, unless a file has that very name. */
export async function namedSource<Scheme extends string>(
  source: string,
  schemes: readonly Scheme[],
): Promise<{ scheme: Scheme; name: string } | undefined> {
  const scheme = schemes.find((candidate) => source.startsWith(`${candidate}:`));
  if (!scheme || (await kindOfPath(source)) !== "missing") return undefined;
  return { scheme, name: source.slice(scheme.length + 1) };
}

/** A language and a script, as FLORES, SIB-200 and Belebele name them: `gle_Latn`. */
export function isFloresCode(name: string): boolean {
  return /^[a-z]{3}_[A-Z][a-z]{3}(_[a-z0-9]+)?$/.test(name);
}

/** Splits `pairs.tsv#en,ga` into the file and the columns chosen from it, unless a file has that very name. */
export async function chosenColumns(source: string): Promise<{ path: string; columns: string[] }> {
  const [, path, columns] = /^(.+)#([^#/\\]+)$/.exec(source) ?? [];
  const isChoice = path && (await kindOfPath(source)) === "missing" && (await kindOfPath(path)) !== "missing";
  return isChoice ? { path, columns: columns.split(",") } : { path: source, columns: [] };
}
