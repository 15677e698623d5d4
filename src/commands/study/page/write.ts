// A study's page, put together from its analyses' parts.

import { languageName } from "../../../data/languages.js";
import { COUNT, show } from "../../../report/numbers.js";
import type { Masthead } from "../../../report/page.js";
import { renderPage, writePage } from "../../../report/page.js";
import type { Section, SectionItem } from "../../../report/sections.js";
import { caution } from "../../../report/sections.js";
import { formatCsv } from "../../../report/table-files.js";
import { writeAtomically } from "../../../support/files.js";
import { listText } from "../../../support/lists.js";
import { ANALYSES } from "../analyses.js";
import { targetsOf } from "../gains/changes.js";
import type { StudyResults } from "../results.js";
import { byTarget, finalCheckpoint } from "../results.js";
import { paperTables, scoreTable } from "./csv-tables.js";
import { claimsSection, findingsSection } from "./findings.js";
import { runSection } from "./run.js";

/** Writes the page, its figures and tables, and the study's CSV files. Returns the path of the page. */
export async function writeReport(results: StudyResults, directory: string): Promise<string> {
  const tables = Object.entries({ ...paperTables(results), scores: scoreTable(results) });
  const files = tables.map(([name, table]): [string, string] => [`${name}.csv`, formatCsv(table)]);
  return writePage(mastheadOf(results), await sectionsOf(results), directory, files);
}

/** The page alone, since `compare` would take the tables of an unfinished study for final ones. */
export async function writeEarlyReport(results: StudyResults, path: string): Promise<string> {
  const { page } = await renderPage(mastheadOf(results), await sectionsOf(results));
  await writeAtomically(path, page);
  return path;
}

async function sectionsOf(results: StudyResults): Promise<Section[]> {
  const [overview, sections]: [SectionItem[], Section[]] = [[], []];
  if (results.pending)
    overview.push(caution(`Still being measured: ${pendingText(results.pending)}. Reload this page later.`));
  for (const { page, isPerTarget } of ANALYSES) {
    const own = await page?.();
    overview.push(...(own?.overview?.(results) ?? []));
    const targets = isPerTarget ? byTarget(results) : [results];
    for (const [index, target] of targets.entries()) {
      const found = own?.sections?.(target) ?? [];
      sections.push(
        ...(targets.length > 1 ? found.map((section) => forTarget(section, target.targetLanguage, index)) : found),
      );
    }
  }
  return [
    { id: "overview", title: "Overview", content: overview },
    claimsSection(results),
    findingsSection(results),
    ...sections,
    runSection(results),
  ];
}

function pendingText(parts: string[]): string {
  return listText(parts.length > 3 ? [parts[0], `${parts.length - 1} more parts`] : parts);
}

/** The first target's sections and files keep their plain names. */
function forTarget({ id, title, content }: Section, language: string, index: number): Section {
  const renamed = (item: SectionItem): SectionItem =>
    "kind" in item
      ? {
          ...item,
          name: index > 0 ? `${item.name}-${language}` : item.name,
          title: `${item.title}: ${languageName(language)}`,
        }
      : item;
  return {
    id: index > 0 ? `${id}-${index + 1}` : id,
    title: `${title}: ${languageName(language)}`,
    content: content.map(renamed),
  };
}

function mastheadOf(results: StudyResults): Masthead {
  const { name, version, checkpoints, base, family, layerCount, parameters } = results;
  const { step, name: finalName } = finalCheckpoint(results);
  const targets = targetsOf(results).map(languageName);
  const facts = {
    Base: base.name,
    Final:
      checkpoints.length > 1
        ? `${finalName}, the last of ${checkpoints.length} at steps ${checkpoints[0].step} to ${step}`
        : finalName,
    [targets.length > 1 ? "New languages" : "New language"]: listText(targets),
    Size: `${family}, ${layerCount} layers, ${show(parameters.total, COUNT)} parameters`,
  };
  return { kicker: "A study of continued pre-training", name, facts, version };
}
