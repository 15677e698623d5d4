// A study's page: its analyses' parts, between the verdicts and findings above and the record of the run below.
import { stringify } from "yaml";
import { languageName } from "../../../data/languages.js";
import { COUNT, counted, DECIMAL, INDEX, PERCENT, quantity, SIGNIFICANT, show } from "../../../report/numbers.js";
import { type Masthead, renderPage, writePage } from "../../../report/page.js";
import type { Section, SectionItem } from "../../../report/sections.js";
import {
  bulletList,
  caution,
  html,
  listing,
  paragraph,
  subheading,
  type Table,
  tableOf,
} from "../../../report/sections.js";
import { formatCsv } from "../../../report/table-files.js";
import { type Content, tablesIn } from "../../../report/text.js";
import { describeAttribution } from "../../../scoring/attribution.js";
import { sideOfZero } from "../../../stats/intervals.js";
import { writeAtomically } from "../../../support/files.js";
import { listText } from "../../../support/lists.js";
import { nextStepOf } from "../advice/next-step.js";
import { ANALYSES } from "../analyse.js";
import { isBroken } from "../analysis.js";
import { languagesOf } from "../attribution.js";
import { overview } from "../gains.js";
import { overview as healthOverview } from "../health.js";
import { type Results, type StudyResults, upgraded } from "../results.js";
import { paperTables, scoreTable } from "./csv-tables.js";

/** Writes the page, its figures and tables, and the study's CSV files. Returns the path of the page. */
export async function writeReport(results: StudyResults, directory: string): Promise<string> {
  const tables = Object.entries({ ...paperTables(results), scores: scoreTable(results) });
  const files = tables.map(([name, table]): [string, string] => [`${name}.csv`, formatCsv(table)]);
  return writePage(...(await pageOf(upgraded(results))), directory, files);
}

/** The page alone, since `compare` would take the tables of an unfinished study for final ones. */
export async function writeEarlyReport(results: StudyResults, path: string): Promise<string> {
  const { page } = await renderPage(...(await pageOf(upgraded(results))));
  await writeAtomically(path, page);
  return path;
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
  const opening = [{ id: "overview", title: "Overview", content: overview }, claimsSection(results)];
  return [mastheadOf(results), [...opening, findingsSection(results), ...sections, runSection(results)]];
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
  return { kicker: "A study of continued pre-training", name, facts, version };
}

function sentencesOf(text: string): string[] {
  return text.split(/(?<=\.) (?=\p{Lu}|--)/u);
}

export function claimsSection(results: Results): Section {
  const section = { id: "claims", title: "The paper’s claims" };
  if (isBroken(results)) {
    const text = `There are no verdicts, since ${results.final.name} is broken. Its measurements are kept.`;
    return { ...section, content: [paragraph(text)] };
  }
  if (!results.isTrained)
    return {
      ...section,
      content: [paragraph("There are no verdicts: they need a final checkpoint that differs from the base model.")],
    };
  if (results.pending && results.final.swaps.length === 0)
    return { ...section, content: [paragraph("The verdicts wait for the swaps.")] };
  const firstSaid = new Map<string, string>();
  const rows = results.verdicts.map((own) => {
    const keys = sentencesOf(own.explanation).map((sentence) => [`${own.target} ${sentence}`, sentence]);
    const earlier = keys.map(([key]) => firstSaid.get(key)).find(Boolean);
    const fresh = keys.filter(([key]) => !firstSaid.has(key));
    for (const [key] of fresh) firstSaid.set(key, own.title);
    return {
      ...own,
      reason: [...fresh.map(([, sentence]) => sentence), ...(earlier ? [`See “${earlier}”.`] : [])].join(" "),
    };
  });
  const language = { Language: ({ target }: { target: string }) => (results.targets.length > 1 ? target : null) };
  const verdicts = {
    name: "verdicts",
    title: "Verdicts for this run",
    caption: "A reason that several claims share is given once.",
  };
  const effects = {
    name: "effects",
    title: "The effect behind each verdict",
    caption: "With 95% intervals. Accuracies are fractions here: 0.01 is one point.",
    folded: true,
  };
  const content = [
    ...tableOf(verdicts, rows, {
      Claim: ({ title }) => title,
      ...language,
      Verdict: ({ verdict }) => verdict,
      Reason: ({ reason }) => reason,
    }),
    ...tableOf(
      effects,
      rows.filter(({ effect }) => effect),
      {
        Claim: ({ title }) => title,
        ...language,
        Measure: ({ effect }) => effect?.label ?? null,
        Effect: ({ effect }) => quantity(effect, SIGNIFICANT),
      },
    ),
  ];
  return { ...section, content };
}

function findingsSection(results: Results): Section {
  const { notices, skipped, checkpoints } = results;
  const cautions = [
    ...skipped.map(({ name, reason }) => html`<b>Skipped ${name}.</b> ${reason}`),
    ...checkpoints.flatMap(({ step, flags }) =>
      flags.map(({ kind, text }) => html`<b>Step ${step}, ${kind.replace("-", " ")}.</b> ${text}`),
    ),
    ...notices,
  ];
  const content = [bulletList("findings", results.findings)];
  if (cautions.length > 0) content.push(subheading("Notices and flags"), bulletList("caution", cautions));
  return { id: "findings", title: "Findings", content };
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
      pairs > 0 ? { use: "Parallel text", name: names.join(", "), digest, size: pairs } : [],
    ),
    ...languages.map(({ name, digest }) => ({ use: "Text", name, digest })),
    ...tasks.map(({ name, digest, items, shots }) => ({ use: "Task", name, digest, size: items.length, shots })),
  ];
  const about = {
    name: "data",
    title: "Data and its content hashes",
    caption: "A hash changes whenever the content does.",
  };
  return tableOf(about, rows, {
    Use: ({ use }) => use,
    Name: ({ name }) => name,
    "Pairs or items": ({ size }) => quantity(size, COUNT),
    Shots: ({ shots }) => quantity(shots, COUNT),
    Hash: ({ digest }) => digest,
  });
}

/** The study in the terminal, in the order of its page. */
export function summarise(stored: StudyResults): Content {
  const results = upgraded(stored);
  const { checkpoints, skipped, recommendation } = results;
  const places = languagesOf(results).flatMap(([language, own]) =>
    sideOfZero(own.change) === 0 ? [] : describeAttribution(language, own),
  );
  const { action, reason, command } = nextStepOf(results);
  const flagged = checkpoints.filter(({ flags }) => flags.length > 0).length;
  const findings = results.findings.filter((finding) => !places.some((place) => finding.includes(place)));
  const cautions = [
    ...skipped.map((own) => `Skipped ${own.name}: ${own.reason}`),
    ...(flagged > 0 ? [`${counted(flagged, "checkpoint")} flagged; the report says why.`] : []),
  ];
  // Their reasons, in the last column, are too long for a terminal.
  const verdicts = tablesIn([claimsSection(results)], "verdicts").map((table) => ({
    ...table,
    columns: table.columns.slice(0, -1),
    title: "",
    caption: "",
  }));
  const freezing = `To train only ${recommendation?.selector} in your own trainer, right after from_pretrained:`;
  return [
    `${results.name}: ${results.base.name} against ${results.final.name}`,
    ...healthOverview(results),
    ...overview(results),
    { title: "Where the gain and the forgetting lie", content: places },
    { title: "Next step", content: [action, reason, command] },
    { title: "The paper's claims", content: isBroken(results) ? claimsSection(results).content : verdicts },
    { title: "Findings", content: [bulletList("findings", findings)] },
    { title: "Cautions", content: [bulletList("caution", cautions)] },
    !isBroken(results) && recommendation?.transformersCode && listing(freezing, recommendation.transformersCode),
  ];
}
