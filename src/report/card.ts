// A model's README.md, in the Hub's format. It is made to be published, so it names models only by their Hub ids and
// digests, and puts a placeholder wherever a setting may hold a path.

import { readFile, realpath } from "node:fs/promises";
import { dirname, join, normalize, resolve } from "node:path";
import { parse, stringify } from "yaml";
import { z } from "zod";
import { backendSettings } from "../backend/settings.js";
import { languageCode } from "../data/languages.js";
import { chosenColumns } from "../data/sources.js";
import { CARD_FILE } from "../huggingface/model-files.js";
import { cardHead, PUBLIC_HUB, parseModelName, type Repository, snapshotAt } from "../huggingface/repository.js";
import { modelDigest, type StoredWeights } from "../model/model.js";
import type { LayerRoles } from "../model/selector.js";
import { readLayerRoles } from "../store/stored-hub.js";
import { isRecord, kindOfPath, VERSION, writeAtomically } from "../support/files.js";
import { cached, formatRanges } from "../support/lists.js";
import { silentReporter } from "../support/reporter.js";
import { commandWords, unwrapped, usageOf } from "../support/settings.js";
import { commandOf } from "../support/shell.js";
import { TASK_KINDS } from "../tasks/task-names.js";
import { oneLine } from "./sections.js";
import { type Content, inert, renderMarkdown, terminalTable } from "./text.js";

interface CardFacts {
  command: { name: string; schema: z.ZodObject };
  /** As the schema gave them. */
  settings: Record<string, unknown>;
  /** What it was made from, by the keys of their settings: the base first, and any checkpoint second. */
  models: Record<string, StoredWeights | undefined>;
  /** The digests of corpora, by their sources as the settings have them. */
  texts?: ReadonlyMap<string, string>;
  /** The user's names for the languages that it learned. Those that are no codes stay out of the metadata. */
  languages?: readonly string[];
  isAdapter?: boolean;
}

interface CardWriter {
  /** `content` says what was done, and holds any tables. A README.md that is there stays. */
  (folder: string, content: Content): Promise<void>;
  /** A copy with the card's placeholders, for other files that go into the model's folder. */
  withoutPaths<Data>(data: Data): Data;
}

/** They say where the work ran. A run may resume with others, and must still write the same files. */
const OF_THE_MACHINE = [
  ...Object.keys(backendSettings).filter((key) => key !== "precision"),
  ...["processes", "microBatch", "nodes", "nodeRank", "rendezvous", "health", "study"],
];

/** Reads all that a card needs of its sources, which may then move. */
export async function prepareCard(facts: CardFacts): Promise<CardWriter> {
  const { command, models, texts = [], isAdapter } = facts;
  const sources: Source[] = [];
  for (const [key, model] of Object.entries(models)) if (model) sources.push(await sourceOf(key, model));
  const { settings, placeholders } = await publicSettings(facts, sources);
  const line = oneLine(commandOf(["cptscope", command.name, ...commandWords(command.schema, settings)]));
  const fence = "`".repeat(Math.max(2, ...(line.match(/`+/g) ?? []).map(({ length }) => length)) + 1);

  // An adapter works on its own base alone, so an earlier ancestor will not do.
  const parents = [...new Set(sources.flatMap(({ hub, ancestors }) => hub?.name ?? (isAdapter ? [] : ancestors)))];
  const licences = new Set(sources.flatMap(({ licence }) => licenceText(licence) ?? []));
  const codesOf = (names: readonly string[]): string[] => names.flatMap((name) => languageCode(name) ?? []);
  const learned = codesOf([...(facts.languages ?? []), ...(sources[1]?.languages ?? [])]);
  // The base's languages alone would pass for all that the model knows.
  const languages = [...new Set([...learned, ...codesOf(sources.flatMap((source) => source.languages))])];
  const head = {
    library_name: isAdapter ? "peft" : "transformers",
    pipeline_tag: "text-generation",
    ...(parents.length > 0 && {
      base_model: parents.length > 1 ? parents : parents[0],
      base_model_relation: isAdapter ? "adapter" : parents.length > 1 ? "merge" : "finetune",
    }),
    ...(learned.length > 0 && { language: languages }),
    // Left out, a clash would be lost on the next model that is made from this one.
    ...(licences.size > 1 ? { license: "unknown" } : sources[0]?.licence),
    tags: ["cptscope"],
  };

  const rows = [
    ...sources.map(({ key, hub, ancestors, licence, digest }) => {
      const local = `A local model${ancestors.length > 0 ? `, from ${ancestors.join(", ")}` : ""}`;
      const origin = hub ? `${hub.name}, at ${hub.revision.slice(0, 7)}` : local;
      return [key.toUpperCase(), origin, licenceText(licence) ?? "Not stated", digest];
    }),
    ...[...texts].map(([source, digest]) => [placeholders.get(source) ?? "FILE", "Text", null, digest]),
  ];
  const table = terminalTable(rows, {
    Source: (row) => row[0],
    Origin: (row) => row[1],
    Licence: (row) => row[2],
    Digest: (row) => row[3],
  });
  const aboutSources = [
    ...table,
    rows.length > 0 && "A digest is cptscope's SHA-256 of a model's tensors and architecture, or of a text's files.",
    licences.size > 1 && "The sources' licences differ, so this card gives its own as unknown.",
  ];
  const ending = [
    renderMarkdown([{ title: "Sources", content: aboutSources }]),
    `## Command\n\n${fence}sh\n${line}\n${fence}\n\nWith cptscope ${VERSION}. Words in capitals stand for local paths.`,
  ];
  const title = `${isAdapter ? "An adapter" : "A model"} made by cptscope ${command.name}`;

  const write = async (folder: string, content: Content): Promise<void> => {
    const path = join(folder, CARD_FILE);
    if ((await kindOfPath(path)) !== "missing") return;
    const body = [`# ${title}`, withoutPaths(renderMarkdown(content), placeholders, inert), ...ending];
    // Python reads YAML 1.1, in which Norwegian's `no` needs quotes.
    const metadata = stringify(head, { version: "1.1", lineWidth: 0 });
    await writeAtomically(path, `---\n${metadata}---\n\n${body.filter(Boolean).join("\n\n")}\n`);
  };
  const revive = (_key: string, value: unknown): unknown =>
    typeof value === "string" ? withoutPaths(value, placeholders) : value;
  return Object.assign(write, { withoutPaths: <Data>(data: Data): Data => JSON.parse(JSON.stringify(data), revive) });
}

// What a source's folder and its own card say of it.

interface Source {
  key: string;
  digest: string;
  /** Set where it is itself a model of the Hub. */
  hub?: Repository;
  /** The nearest models of the Hub that it comes from. */
  ancestors: string[];
  languages: string[];
  licence?: Licence;
}

type Licence = Partial<Record<"license" | "license_name" | "license_link", string>>;

const identifier = z
  .string()
  .regex(/^[\w.+-]{1,96}$/)
  .optional()
  .catch(undefined);
const strings = z.union([
  z.string().transform((one) => [one]),
  z.array(z.unknown()).transform((all) => all.map(String)),
]);

/** Anyone may have written it, so a key that is malformed counts as absent. */
const headSchema = z.object({
  library_name: identifier,
  base_model: strings.catch([]),
  language: strings.catch([]),
  license: strings.transform((all) => (all.length === 1 ? identifier.parse(all[0]) : undefined)).catch(undefined),
  license_name: identifier,
  license_link: z.string().optional().catch(undefined),
});

async function sourceOf(key: string, model: StoredWeights): Promise<Source> {
  const { directory, configFile, adapter } = model.checkpoint;
  const [own, base] = await Promise.all([directory, adapter ? dirname(configFile) : directory].map(describeFolder));
  return {
    key,
    digest: await modelDigest(model),
    hub: own.hub,
    ancestors: base.hub ? [base.hub.name] : base.ancestors,
    languages: [...own.languages, ...base.languages],
    licence: own.licence ?? base.licence,
  };
}

async function describeFolder(folder: string): Promise<Omit<Source, "key" | "digest">> {
  const hub = snapshotAt(await realpath(folder));
  const head = await readFile(join(folder, CARD_FILE), "utf8")
    .then((text) => parse(cardHead(text), { uniqueKeys: false, logLevel: "error" }))
    .catch(() => undefined);
  const { library_name, base_model, language, license, ...more } = headSchema.parse(isRecord(head) ? head : {});
  const ancestors: string[] = [];
  // PEFT writes there whatever it was given, and a relative path looks like an id.
  for (const name of library_name === "peft" ? [] : base_model) {
    const places = await Promise.all([name, join(folder, "..", name)].map(kindOfPath));
    if (parseModelName(name)?.name === name && !places.includes("folder")) ancestors.push(name);
  }
  const licence = { license, license_name: more.license_name, license_link: publicLink(more.license_link, hub) };
  return { hub, ancestors, languages: language, licence: license ? licence : undefined };
}

/** A file beside the source's card is not beside ours. */
function publicLink(link = "", hub?: Repository): string | undefined {
  if (/^https:\/\/[^\s@?]+$/.test(link)) return link;
  return hub && /^\w[\w.-]*$/.test(link) ? `${PUBLIC_HUB}/${hub.name}/blob/${hub.revision}/${link}` : undefined;
}

function licenceText(licence: Licence | undefined): string | undefined {
  return licence?.license === "other" ? (licence.license_name ?? "other") : licence?.license;
}

// Settings without their paths.

/** Data that anyone can get by this name, unless a file has it. A longer word after the colon may be a path. */
const PUBLIC_DATA = /^(?:wikipedia|moscar|udhr|flores|sib200|belebele|harness):([\w-]+)$/;

/** Only what is known to be no path stays: numbers, choices, selectors, and the names of languages and of public data. */
async function publicSettings(
  { command: { schema }, settings }: CardFacts,
  sources: Source[],
): Promise<{ settings: Record<string, unknown>; placeholders: Map<string, string> }> {
  const placeholders = new Map<string, string>();
  const files = new Map<string, string>();
  const standIn = async (text: string, key: string): Promise<string> => {
    const source = sources.find((own) => own.key === key);
    if (source?.hub) return `${source.hub.name}@${source.hub.revision}`;
    if (source || /^(DIR|MODEL)|MODEL$/.test(usageOf(schema.shape[key]).value ?? "")) return key.toUpperCase();
    const name = PUBLIC_DATA.exec(text)?.[1];
    if (name && (await Promise.all([text, name].map(kindOfPath))).every((kind) => kind === "missing")) return text;
    const kind = TASK_KINDS.map((own) => `${own}:`).find((own) => key === "tasks" && text.startsWith(own)) ?? "";
    const { path, columns } = await chosenColumns(text.slice(kind.length));
    return kind + cached(files, path, () => `FILE_${files.size + 1}`) + (columns.length > 0 ? `#${columns}` : "");
  };
  const replaced = async (value: unknown, key: string): Promise<unknown> => {
    if (typeof value === "string") return placeholders.set(value, await standIn(value, key)).get(value);
    if (typeof value !== "object" || value === null) return value;
    // The command line has no words for a task's own settings.
    if (key === "tasks" && isRecord(value)) return replaced(value.task, key);
    const entries: [string, unknown][] = [];
    for (const [name, item] of Object.entries(value)) entries.push([name, await replaced(item, key)]);
    return Array.isArray(value) ? entries.map(([, item]) => item) : Object.fromEntries(entries);
  };
  const shown: Record<string, unknown> = {};
  for (const [key, field] of Object.entries<z.ZodType>(schema.shape)) {
    if (OF_THE_MACHINE.includes(key)) continue;
    const inner = unwrapped(field);
    const isChoice = (inner instanceof z.ZodArray ? inner.element : inner) instanceof z.ZodEnum;
    const value = settings[key];
    if (usageOf(field).value === "SELECTOR") shown[key] = value && (await withLayers(String(value), settings.study));
    else shown[key] = isChoice ? value : await replaced(value, key);
  }
  return { settings: shown, placeholders: new Map([...files, ...placeholders]) };
}

/** The study is not published, and without it `@hub` names no layers. */
async function withLayers(selector: string, study: unknown): Promise<string> {
  if (typeof study !== "string") return selector;
  const roles = await readLayerRoles(study, silentReporter).catch(() => undefined);
  return selector.replace(/hub|interface/g, (role) => formatRanges(roles?.[role as keyof LayerRoles] ?? []) || role);
}

/** A finding may quote a path of the settings. A bare name cannot be told from a word, and tells little. */
function withoutPaths(
  text: string,
  placeholders: ReadonlyMap<string, string>,
  spelled: (text: string) => string = String,
): string {
  const forms = [...placeholders]
    .filter(([path, word]) => !word.startsWith(path))
    .flatMap(([path, word]) => [path, normalize(path), resolve(path)].map((form) => [form, word]))
    .filter(([form]) => /\w[/\\]./.test(form))
    .sort(([a], [b]) => b.length - a.length);
  return forms.reduce((rest, [form, word]) => rest.replaceAll(spelled(form), () => spelled(word)), text);
}
