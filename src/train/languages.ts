import { resolve } from "node:path";
import { InputError } from "../support/errors.js";
import { kindOfPath } from "../support/files.js";

export const LANGUAGE_NAME = /^\p{L}[\p{L}\p{N}_-]{0,63}$/u;

type Texts = string | string[] | Record<string, string | string[]>;

/** The language of files that are given without one. */
const UNNAMED = "text";

/** Splits `LANG=FILE`, unless a file under `folder` has that very name. */
export async function splitLanguage(entry: string, folder = "."): Promise<{ language?: string; source: string }> {
  const [language] = entry.split("=");
  const source = entry.slice(language.length + 1);
  const isLabelled = source !== "" && LANGUAGE_NAME.test(language);
  return isLabelled && (await kindOfPath(resolve(folder, entry))) === "missing"
    ? { language, source }
    : { source: entry };
}

/** Languages are in order of name, so that the order in which they were written does not change a run. */
export async function sourcesByLanguage(texts: Texts = []): Promise<Map<string, string[]>> {
  const entries =
    typeof texts === "string" || Array.isArray(texts)
      ? await Promise.all([texts].flat().map((entry) => splitLanguage(entry)))
      : Object.entries(texts).flatMap(([language, list]) => [list].flat().map((source) => ({ language, source })));
  const sources = new Map<string, string[]>();
  for (const { language = UNNAMED, source } of entries) {
    const earlier = sources.get(language) ?? [];
    if (earlier.includes(source))
      throw new InputError(`${source} is given twice. Give it once; "mix" sets the shares.`);
    sources.set(language, [...earlier, source]);
  }
  return new Map([...sources].sort(([a], [b]) => (a < b ? -1 : 1)));
}
