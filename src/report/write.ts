import { paperTables } from "../study/analysis/csv-tables.js";
import type { StudyResults } from "../study/results.js";
import { attributionSection } from "./attribution.js";
import { finalCheckpoint } from "./lookup.js";
import { COUNT, show } from "./numbers.js";
import type { Masthead } from "./page/document.js";
import { writePage } from "./page/files.js";
import { driftSection } from "./sections/drift.js";
import { findingsSection } from "./sections/findings.js";
import { itemsSection } from "./sections/items.js";
import { neuronsSection } from "./sections/neurons.js";
import { placementSection } from "./sections/placement.js";
import { retrievalSection } from "./sections/retrieval.js";
import { runSection } from "./sections/run.js";
import { swapsSection } from "./sections/swaps.js";
import { trainingSection } from "./sections/training.js";
import { formatCsv } from "./table-files.js";

const SECTIONS = [
  findingsSection,
  attributionSection,
  retrievalSection,
  swapsSection,
  placementSection,
  driftSection,
  neuronsSection,
  trainingSection,
  itemsSection,
  runSection,
];

/** Writes the page, its figures and tables, and the paper's four CSV files. Returns the path of the page. */
export async function writeReport(results: StudyResults, directory: string): Promise<string> {
  const sections = SECTIONS.map((section) => section(results));
  const tables = Object.entries(paperTables(results)).map(([name, table]): [string, string] => [
    `${name}.csv`,
    formatCsv(table),
  ]);
  return writePage(mastheadOf(results), sections, directory, tables);
}

function mastheadOf(results: StudyResults): Masthead {
  const { name, version, checkpoints, base, family, layerCount, parameters } = results;
  const [first, last] = [checkpoints[0].step, finalCheckpoint(results).step];
  const facts = {
    "Base model": base.name,
    Size: `${family}, ${layerCount} layers, ${show(parameters.total, COUNT)} parameters`,
    "Target language": results.targetLanguage,
    Checkpoints: checkpoints.length > 1 ? `${checkpoints.length}, steps ${first} to ${last}` : `1, at step ${last}`,
    Controls: results.controls,
  };
  return { kicker: "A study of continued pre-training", name, facts, version };
}
