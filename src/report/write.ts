import { rm } from "node:fs/promises";
import { join } from "node:path";
import { paperTables } from "../study/analysis/csv-tables.js";
import type { StudyResults } from "../study/results.js";
import { InputError } from "../support/errors.js";
import { kindOfPath, readJsonObject, writeAtomically } from "../support/files.js";
import { exhibitsOf, withFileNames } from "./exhibits.js";
import { drawFigure } from "./page/blocks.js";
import { renderPage } from "./page/document.js";
import { driftSection } from "./sections/drift.js";
import { findingsSection } from "./sections/findings.js";
import { itemsSection } from "./sections/items.js";
import { neuronsSection } from "./sections/neurons.js";
import { placementSection } from "./sections/placement.js";
import { retrievalSection } from "./sections/retrieval.js";
import { runSection } from "./sections/run.js";
import { swapsSection } from "./sections/swaps.js";
import { trainingSection } from "./sections/training.js";
import { formatCsv, tableAsCsv, tableAsLatex } from "./table-files.js";

const SECTIONS = [
  findingsSection,
  retrievalSection,
  swapsSection,
  placementSection,
  driftSection,
  neuronsSection,
  trainingSection,
  itemsSection,
  runSection,
];

/** Lists the figures and tables that the last report wrote, so that the next can remove those and no others. */
const MANIFEST = ".report-files.json";
const MANIFEST_FORMAT_VERSION = 1;
const EXHIBIT_PATH = /^(figures\/[a-z0-9-]+\.svg|tables\/[a-z0-9-]+\.(csv|tex))$/;

/** Writes the page, its figures and tables, and the paper's four CSV files. Returns the path of the page. */
export async function writeReport(results: StudyResults, directory: string): Promise<string> {
  for (const folder of [directory, join(directory, "figures"), join(directory, "tables")]) {
    if ((await kindOfPath(folder)) === "file") {
      throw new InputError(`${folder} is a file, but the report needs a folder of that name. Move it away.`);
    }
  }
  const sections = withFileNames(SECTIONS.map((section) => section(results)));
  const files = new Map<string, string>();
  for (const exhibit of exhibitsOf(sections)) {
    if (exhibit.kind === "figure") files.set(`figures/${exhibit.name}.svg`, `${drawFigure(exhibit).source}\n`);
    else {
      files.set(`tables/${exhibit.name}.csv`, tableAsCsv(exhibit));
      files.set(`tables/${exhibit.name}.tex`, tableAsLatex(exhibit));
    }
  }
  const exhibitPaths = [...files.keys()];
  for (const [name, table] of Object.entries(paperTables(results))) files.set(`${name}.csv`, formatCsv(table));
  const page = await renderPage(results, sections);

  // In this order, a run that is cut short leaves none of our files unlisted.
  for (const path of await readManifest(directory)) {
    if (!files.has(path)) await rm(join(directory, path), { force: true });
  }
  const manifest = { formatVersion: MANIFEST_FORMAT_VERSION, files: exhibitPaths };
  await writeAtomically(join(directory, MANIFEST), `${JSON.stringify(manifest, null, 2)}\n`);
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
