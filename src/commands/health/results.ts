// What `health` finds, and how it reads: the terminal, the Markdown summary and the page are made of the same sections.

import { z } from "zod";
import { languageName } from "../../data/languages.js";
import { healthFaults, healthSummary, healthTable } from "../../report/health.js";
import { counted, INDEX, quantity, unitsOf } from "../../report/numbers.js";
import { writePage } from "../../report/page.js";
import {
  bulletList,
  caution,
  type Figure,
  listing,
  paragraph,
  type Section,
  type SectionItem,
  type Table,
  tableOf,
} from "../../report/sections.js";
import { STYLES, shorten } from "../../report/styles.js";
import type { Scalars } from "../../report/tensorboard.js";
import { type Content, renderMarkdown } from "../../report/text.js";
import { BEST_RULE, failedLimits, healthOf, healthSchema, STATUSES } from "../../scoring/health.js";
import { traitsOf } from "../../scoring/outcomes.js";
import { listText } from "../../support/lists.js";

export const HEALTH_FORMAT_VERSION = 1;
const [SHOWN_ANSWERS, SHOWN_CHARACTERS] = [4, 38];
const HOW_TO_REPAIR = listing(
  "A repair needs only text in the new language. For a chat model, add --add CHAT.",
  "cptscope repair BASE MODEL --keep LANG=FILE --out DIR",
);

const checkedSchema = healthSchema.shape.models.element.extend({
  source: z.string(),
  step: z.number(),
  /** Set where no step is known, so that `step` only counts the models. */
  numbered: z.literal(true).optional(),
  /** Set where the trainer has deleted it since it was checked. */
  deleted: z.literal(true).optional(),
  /** A few of those that `loops` and `language` read. `language` is null for the base's own text. */
  continuations: z.array(
    z.object({ language: z.string().nullable(), prompt: z.string(), reference: z.string(), text: z.string() }),
  ),
});

export const resultSchema = healthSchema.extend({
  formatVersion: z.literal(HEALTH_FORMAT_VERSION),
  version: z.string(),
  /** Whether the last model is not broken, and passes no `max`. */
  ok: z.boolean(),
  base: z.string(),
  chat: z.string().nullable(),
  /** Of the base, the data and the settings. */
  digest: z.string(),
  models: z.array(checkedSchema),
  /** By check: the first model in which it is broken. */
  broke: z.record(z.string(), z.object({ name: z.string(), step: z.number() })),
  /** Each `max` that the last model passes. */
  exceeded: z.array(z.object({ check: z.string(), max: z.number(), harm: z.number(), text: z.string() })),
  reportPath: z.string().nullable(),
  notices: z.array(z.string()),
});

export type CheckedModel = z.infer<typeof checkedSchema>;
export type HealthResult = z.infer<typeof resultSchema>;

export function firstBreaks(models: CheckedModel[]): HealthResult["broke"] {
  const broke: HealthResult["broke"] = {};
  for (const { name, step, checks } of models) {
    for (const [id, { status }] of Object.entries(checks)) if (status === "broken") broke[id] ??= { name, step };
  }
  return broke;
}

export function scalarsOf({ models }: HealthResult): Scalars[] {
  return models.map(({ step, checks }) => {
    const tagged = Object.entries(checks).flatMap(([id, { value, harm, status }]) => [
      [`health/${id}`, value],
      [`health_harm/${id}`, harm],
      [`health_status/${id}`, STATUSES.indexOf(status)],
    ]);
    return { step, values: Object.fromEntries(tagged) };
  });
}

/** The answer in one sentence, and any limit that was passed. */
export function verdictOf(result: HealthResult): string {
  return [healthSummary(result), ...result.exceeded.map(({ text }) => text)].join(" ");
}

function overviewOf(result: HealthResult): SectionItem[] {
  const { models, outcomes, best } = result;
  const faults = healthFaults(result);
  const opening = [
    (result.ok ? paragraph : caution)(verdictOf(result)),
    ...healthTable({ ...result, models: models.slice(-1) }),
    ...(faults.length > 0 ? [bulletList("findings", faults)] : []),
    ...(failedLimits(result).length > 0 ? [HOW_TO_REPAIR] : []),
  ];
  if (models.length === 1) return opening;
  const labelOf = (id: string): string => outcomes.find((outcome) => outcome.id === id)?.label ?? "Files";
  const brokenFirstIn = (model: string): string[] =>
    Object.entries(result.broke).flatMap(([id, { name }]) => (name === model ? labelOf(id) : []));
  const steps = tableOf({ name: "checkpoints", title: "Checkpoints", caption: BEST_RULE }, models, {
    Model: ({ name }) => name,
    Step: ({ step, numbered }) => (numbered ? null : quantity(step, INDEX)),
    Status: ({ name, ok }) => (name === best ? "best" : ok ? "not broken" : "broken"),
    "First broken here": ({ name }) => brokenFirstIn(name).join(", ") || null,
  });
  // A fault that lasts to the end of a run has been told already, unless it is in a model's own files.
  const lasts = (id: string): boolean => models.at(-1)?.checks[id]?.status === "broken";
  const earlier = models.slice(0, -1).flatMap(({ name, checks, numbered }) =>
    Object.entries(checks).flatMap(([id, { status, text }]) => {
      const isNews = numbered || id === "files" || (result.broke[id]?.name === name && !lasts(id));
      return status === "broken" && isNews ? `${name}: ${text}` : [];
    }),
  );
  const [gone, kept] = [models.filter(({ deleted }) => deleted), models.filter(({ deleted }) => !deleted)];
  const deletions = `The trainer has deleted ${listText(gone.map(({ name }) => name))}.`;
  const rest = ` Of the rest, ${healthOf(kept, outcomes).best ?? "none"} is the best.`;
  const note = gone.length > 0 ? [paragraph(deletions + (gone.some(({ name }) => name === best) ? rest : ""))] : [];
  return [...opening, ...steps, ...(earlier.length > 0 ? [bulletList("findings", earlier)] : []), ...note];
}

/** `isBrief` is for lines of a terminal's width: a few answers, cut short, beginning with the user's own prompts. */
function answersOf({ models, base, chat }: HealthResult, isBrief = false): Table[] {
  const { name, answers } = models[models.length - 1];
  const rows = isBrief ? answers.slice(-SHOWN_ANSWERS) : answers;
  const cell = (text: string): string => (isBrief ? shorten(text.trim(), SHOWN_CHARACTERS) : text);
  const caption = isBrief ? `${rows.length} of ${answers.length}, cut short. The page and --json have all.` : "";
  return tableOf({ name: "answers", title: "Answers", caption }, rows, {
    Prompt: ({ prompt }) => cell(prompt),
    [`Reference (${chat ?? base})`]: ({ reference }) => cell(reference),
    [`Model (${name})`]: ({ text }) => cell(text),
  });
}

export function terminalContent(result: HealthResult): Content {
  return [...overviewOf(result), ...answersOf(result, true), result.reportPath && `Report: ${result.reportPath}`];
}

function continuationsOf({ models, base }: HealthResult): Table[] {
  const { name, continuations = [] } = models.findLast((model) => model.continuations.length > 0) ?? {};
  const caption =
    "Each model goes on from the prompt with its likeliest tokens, and may not stop. Those that loop or leave the " +
    "language where the base’s do not come first, so this is no fair sample.";
  return tableOf({ name: "continuations", title: "Continuations", caption }, continuations, {
    Text: ({ language }) => (language === null ? "The base’s own" : languageName(language)),
    Prompt: ({ prompt }) => prompt,
    [`Base (${base})`]: ({ reference }) => reference,
    [`Model (${name})`]: ({ text }) => text,
  });
}

async function curvesOf({ models, outcomes, broke }: HealthResult): Promise<Figure[]> {
  const { baselineMark, outcomeAxisLabel, pointAt, stepChart, valueAxis } = await import("../../report/charts.js");
  return outcomes.flatMap((outcome): Figure[] => {
    const { id, label } = outcome;
    const checked = models.filter(({ checks }) => checks[id]);
    if (checked.length < 2) return [];
    const { score, harm } = unitsOf(outcome);
    const points = checked.map(({ step, checks }) => pointAt(step, checks[id], score));
    const chart: Figure["chart"] = () => {
      const y = valueAxis(outcomeAxisLabel(outcome, traitsOf(outcome).unit ?? "%"));
      const under = [baselineMark(checked[0].checks[id].base * score.scale, STYLES.base)];
      const { plot, legend } = stepChart([{ style: STYLES.cpt, points }], y, under);
      const x = models[0].numbered ? { ...plot.x, label: "Model, in the order given" } : plot.x;
      return { plot: { ...plot, x }, legend: [...legend, STYLES.base] };
    };
    const caption = `With paired 95% intervals; ${harm}.${broke[id] ? ` First broken in ${broke[id].name}.` : ""}`;
    return [{ kind: "figure", name: id, title: label, caption, chart }];
  });
}

/** Writes the page and summary.md, and gives the page's path. */
export async function writeHealthReport(result: HealthResult, directory: string): Promise<string> {
  const { models, base, chat, notices, version } = result;
  const overview: Section = { id: "health", title: "Is it broken?", content: overviewOf(result) };
  const whole = models.length > 1 ? healthTable(result) : [];
  const run = {
    id: "run",
    title: "Over the run",
    content: whole.map((own) => ({ ...own, name: "run", title: "Every check" })),
  };
  const notes = { title: "Notices", content: notices.length > 0 ? [bulletList("caution", notices)] : [] };
  const sections = [
    // The verdict opens the page.
    { ...overview, content: overview.content.slice(1) },
    { ...run, content: [...(await curvesOf(result)), ...run.content] },
    { id: "texts", title: "What it writes", content: [...answersOf(result), ...continuationsOf(result)] },
  ];
  const facts = { Base: base, ...(chat && { "Chat model": chat }), Checked: counted(models.length, "model") };
  const masthead = { kicker: "A health check", name: models[models.length - 1].name, facts, version, notices };
  const summary = `${renderMarkdown([overview, ...answersOf(result, true), run, notes])}\n`;
  return writePage({ ...masthead, answer: verdictOf(result), isAlarming: !result.ok }, sections, directory, [
    ["summary.md", summary],
  ]);
}
