// A study's page: its analyses' parts, between the verdicts and findings above and the record of the run below.
import { stringify } from "yaml";
import { languageName } from "../../../data/languages.js";
import { healthSummary } from "../../../report/health.js";
import { COUNT, DECIMAL, INDEX, PERCENT, quantity, show } from "../../../report/numbers.js";
import { type Masthead, renderPage, writePage } from "../../../report/page.js";
import {
  bulletList,
  caution,
  html,
  listing,
  paragraph,
  type Section,
  type SectionItem,
  type Table,
  tableOf,
} from "../../../report/sections.js";
import { formatCsv } from "../../../report/table-files.js";
import type { Content } from "../../../report/text.js";
import { writeAtomically } from "../../../support/files.js";
import { cached, listText } from "../../../support/lists.js";
import { nextStepOf } from "../advice/next-step.js";
import { ANALYSES } from "../analyse.js";
import { isBroken } from "../analysis.js";
import { answerOf, overview as gainsTable } from "../gains.js";
import { type Results, type StudyResults, upgraded } from "../results.js";
import { paperTables, scoreTable } from "./csv-tables.js";

/** Writes the page, its figures and tables, and the study's CSV files. Returns the path of the page. */
export async function writeReport(results: StudyResults, directory: string): Promise<string> {
  const tables = Object.entries({ ...paperTables(results), scores: scoreTable(results) });
  const files = tables.map(([name, table]): [string, string] => [`${name}.csv`, formatCsv(table)]);
  return writePage(...(await pageOf(upgraded(results))), directory, files);
}

/** The page alone, since `compare` would take the tables of an unfinished study for final ones. */
export async function writeEarlyReport(results: StudyResults, path: string): Promise<void> {
  const { page } = await renderPage(...(await pageOf(upgraded(results))));
  await writeAtomically(path, page);
}

async function pageOf(results: Results): Promise<[Masthead, Section[]]> {
  const [overview, sections]: [SectionItem[], Section[]] = [[], []];
  if (results.pending)
    overview.push(caution(`Still being measured: ${pendingText(results.pending)}. Reload this page later.`));
  for (const analysis of ANALYSES) {
    const page = await analysis.page();
    overview.push(...(page.overview?.(results) ?? []));
    sections.push(...(page.sections?.(results) ?? []));
    for (const [index, target] of results.targets.entries()) {
      for (const section of page.targetSections?.(target) ?? [])
        sections.push(results.targets.length > 1 ? forTarget(section, target.targetLanguage, index) : section);
    }
  }
  const opening = [
    { id: "overview", title: "Overview", content: overview },
    { id: "claims", title: "The paper’s claims", content: claimsContent(results) },
    { id: "findings", title: "Findings", content: findingsContent(results) },
  ];
  return [mastheadOf(results), [...opening, ...sections, runSection(results)]];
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

function mastheadOf(results: Results): Masthead {
  const { name, version, checkpoints, base, family, layerCount, parameters } = results;
  const { step, name: finalName } = results.final;
  const targets = results.targets.map(({ targetLanguage }) => languageName(targetLanguage));
  const facts = {
    Base: base.name,
    Final:
      checkpoints.length > 1
        ? `${finalName}, the last of ${checkpoints.length} at steps ${checkpoints[0].step} to ${step}`
        : finalName,
    [targets.length > 1 ? "New languages" : "New language"]: listText(targets),
    Size: `${family}, ${layerCount} layers, ${show(parameters.total, COUNT)} parameters`,
  };
  const opening = { answer: answerOf(results), isAlarming: isBroken(results) };
  return { kicker: "A study of continued pre-training", name, ...opening, facts, version };
}

function claimsContent(results: Results): SectionItem[] {
  const { final, isTrained, pending, targets } = results;
  if (isBroken(results)) return [paragraph(`There are no verdicts, since ${final.name} is broken.`)];
  if (!isTrained) return [paragraph("There are no verdicts, since nothing was trained.")];
  if (pending && final.swaps.length === 0) return [paragraph("The verdicts wait for the swaps.")];
  const firstSaid = new Map<string, string>();
  const rows = results.verdicts.map(({ title, target, verdict, explanation }) => {
    const reasons = explanation.split(/(?<=\.) (?=\p{Lu}|--)/u).map((sentence) => {
      const first = cached(firstSaid, `${target} ${sentence}`, () => title);
      return first === title ? sentence : `See “${first}”.`;
    });
    return { title, target, verdict, reason: [...new Set(reasons)].join(" ") };
  });
  const about = {
    name: "verdicts",
    title: "Verdicts for this run",
    caption: "A reason that several claims have in common is given once.",
  };
  return tableOf(about, rows, {
    Claim: ({ title }) => title,
    Language: ({ target }) => (targets.length > 1 ? target : null),
    Verdict: ({ verdict }) => verdict,
    Reason: ({ reason }) => reason,
  });
}

function findingsContent(results: Results): SectionItem[] {
  const { notices, skipped, checkpoints } = results;
  const findings = results.findings.filter((finding) => finding !== answerOf(results));
  const cautions = [
    ...skipped.map(({ name, reason }) => html`<b>Skipped ${name}.</b> ${reason}`),
    ...checkpoints.flatMap(({ step, flags }) =>
      flags.map(({ kind, text }) => html`<b>Step ${step}, ${kind.replace("-", " ")}.</b> ${text}`),
    ),
    ...notices,
  ];
  return [
    ...(findings.length > 0 ? [bulletList("findings", findings)] : []),
    ...(cautions.length > 0 ? [bulletList("caution", cautions)] : []),
  ];
}

function runSection(results: Results): Section {
  const content = [
    ...tokenizerTable(results),
    paragraph(
      `To repeat this run, save these settings as a file in the folder where it was started, and give ` +
        `that to “cptscope study”, version ${results.version}. ` +
        "The hashes tell you whether your models and data are the same.",
    ),
    listing("Settings", stringify(results.settings, { lineWidth: 0 })),
    ...modelTable(results),
    ...dataTable(results),
  ];
  return { id: "run", title: "The run", content };
}

function tokenizerTable({ languages }: Results): Table[] {
  const about = {
    name: "tokenizer",
    title: "How the tokenizer treats each language",
    caption:
      "Many tokens to a word, or many unknown or single-byte tokens, mean that the vocabulary fits the language badly.",
  };
  return tableOf(about, languages, {
    Language: ({ name }) => languageName(name),
    "Tokens per word": ({ tokensPerWord }) => quantity(tokensPerWord, DECIMAL),
    "Unknown tokens (%)": ({ unknownRate }) => quantity(unknownRate, PERCENT),
    "Byte tokens (%)": ({ byteRate }) => quantity(byteRate, PERCENT),
  });
}

function modelTable({ base, checkpoints }: Results): Table[] {
  const about = {
    name: "models",
    title: "Models and their content hashes",
    caption:
      "The first row is the base model. BOS says whether a tokenizer starts each text with that token; all are scored by the base's rule.",
    folded: true,
  };
  return tableOf(about, [{ ...base, step: null }, ...checkpoints], {
    Step: ({ step }) => quantity(step, INDEX),
    Name: ({ name }) => name,
    Source: ({ source }) => source,
    BOS: ({ addsBos }) => (addsBos ? "yes" : "no"),
    Weights: ({ weightsDigest }) => weightsDigest,
    Tokenizer: ({ tokenizerDigest }) => tokenizerDigest,
  });
}

function dataTable(results: Results): Table[] {
  const { languages, tasks } = results;
  const rows: { use: string; name: string; digest: string; size?: number; shots?: number }[] = [
    ...results.targets.flatMap(({ parallel: { names, digest, pairs } }) =>
      pairs > 0 ? { use: "Parallel text", name: names.map(languageName).join(", "), digest, size: pairs } : [],
    ),
    ...languages.map(({ name, digest }) => ({ use: "Text", name: languageName(name), digest })),
    ...tasks.map(({ name, digest, items, shots }) => ({ use: "Task", name, digest, size: items.length, shots })),
  ];
  const about = {
    name: "data",
    title: "Data and its content hashes",
    caption: "A hash changes whenever the content does.",
    folded: true,
  };
  return tableOf(about, rows, {
    Use: ({ use }) => use,
    Name: ({ name }) => name,
    "Pairs or items": ({ size }) => quantity(size, COUNT),
    Shots: ({ shots }) => quantity(shots, COUNT),
    Hash: ({ digest }) => digest,
  });
}

/** The study in the terminal. All the rest is on its page. */
export function summarise(stored: StudyResults): Content {
  const results = upgraded(stored);
  const { action, reason, command } = nextStepOf(results);
  return [
    ...gainsTable(results),
    `Health: ${results.health ? healthSummary(results.health) : "not checked."}`,
    { title: "Next step", content: [action, reason, command] },
  ];
}
