// A page, with its figures and tables as files beside it.
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { InputError } from "../support/errors.js";
import { jsonText, kindOfPath, readJsonObject, writeAtomically } from "../support/files.js";
import { type Masthead, renderPage } from "./document.js";
import type { Section } from "./exhibits.js";

/** Lists the figures and tables that the last report wrote, so that the next can remove those and no others. */
const MANIFEST = ".report-files.json";
const MANIFEST_FORMAT_VERSION = 1;
const EXHIBIT_PATH = /^(figures\/[a-z0-9-]+\.svg|tables\/[a-z0-9-]+\.(csv|tex))$/;

/** `otherFiles` are contents by name. Returns the path of the page. */
export async function writePage(
  masthead: Masthead,
  content: Section[],
  directory: string,
  otherFiles: [name: string, content: string][] = [],
): Promise<string> {
  for (const folder of [directory, join(directory, "figures"), join(directory, "tables")]) {
    if ((await kindOfPath(folder)) === "file") {
      throw new InputError(`${folder} is a file, but the report needs a folder of that name. Move it away.`);
    }
  }
  const { page, files } = await renderPage(masthead, content);
  const exhibitPaths = [...files.keys()];
  for (const [name, text] of otherFiles) files.set(name, text);

  // In this order, a run that is cut short leaves none of our files unlisted.
  for (const path of await readManifest(directory)) {
    if (!files.has(path)) await rm(join(directory, path), { force: true });
  }
  const manifest = { formatVersion: MANIFEST_FORMAT_VERSION, files: exhibitPaths };
  await writeAtomically(join(directory, MANIFEST), jsonText(manifest));
  await Promise.all([...files].map(([path, content]) => writeAtomically(join(directory, path), content)));
  await writeAtomically(join(directory, "report.html"), page);
  return join(directory, "report.html");
}

/** A missing or damaged list removes nothing. */
async function readManifest(directory: string): Promise<string[]> {
  try {
    const { formatVersion, files } = await readJsonObject(join(directory, MANIFEST));
    if (formatVersion !== MANIFEST_FORMAT_VERSION || !Array.isArray(files)) return [];
    return files.filter((path) => typeof path === "string" && EXHIBIT_PATH.test(path));
  } catch (error) {
    if (error instanceof InputError) return [];
    throw error;
  }
}
