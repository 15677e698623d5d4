// What `extend` finds, and how it reads: the terminal, the page and the model's card are made of the same sections.

import { z } from "zod";
import { languageName } from "../../data/languages.js";
import { healthFaults, healthSummary, healthTable } from "../../report/health.js";
import { COUNT, counted, DECIMAL, INDEX, PERCENT, quantity, SIGNED, show, visibleToken } from "../../report/numbers.js";
import { writePage } from "../../report/page.js";
import { bulletList, type Figure, type Section, type Table, tableOf } from "../../report/sections.js";
import { numberedStyle, STYLES } from "../../report/styles.js";
import type { Content } from "../../report/text.js";
import { healthSchema } from "../../scoring/health.js";
import { figure, percent } from "../../scoring/wording.js";
import { estimate, sideOfZero } from "../../stats/intervals.js";
import { listText, sum } from "../../support/lists.js";
import { curveSchema } from "../../tokenizer/extension-curve.js";

export const EXTEND_FORMAT_VERSION = 1;

const STAGES = ["mean", "calibrated", "trained"] as const;

const beforeAndAfter = z.object({ before: z.number(), after: z.number() });

const languageSchema = z.object({
  role: z.enum(["new", "protected"]),
  source: z.string(),
  /** Of the text whose tokens are counted. A new language's had no part in the merges, and none had in the rows. */
  bytes: z.number(),
  tokensBefore: z.number(),
  tokensAfter: z.number(),
  /** In bits per byte, on some of that text. `untrained` is with mean rows, and `change` is paired: after less before. */
  loss: z.object({ before: estimate, untrained: estimate.nullable(), after: estimate, change: estimate }),
  /** Protected text only: the probability that the next token is a new one, as a mean over positions. */
  newTokenProbability: z.number().nullable(),
});

const measuredSchema = z.object({
  /** Whether no check of health is broken. */
  ok: z.boolean(),
  base: z.string(),
  /** New tokens, whose ids run on from `firstId`. */
  added: z.number(),
  firstId: z.number(),
  /** Of the embeddings. They grow by less than `added` where the base had some to spare. */
  rows: beforeAndAfter,
  parameters: beforeAndAfter,
  languages: z.record(z.string(), languageSchema),
  curve: curveSchema,
  /** Evenly spaced among the new tokens, each with the number of the base's that it stands for. */
  examples: z.array(z.object({ id: z.number(), text: z.string(), pieces: z.number() })),
  /** Of the new rows. Null where they were left as means. */
  training: z
    .object({
      /** Loss is in nats a token. */
      steps: z.array(z.object({ tokens: z.number(), loss: z.number() })),
      /** Held out, in bits per byte, as a mean over the new languages. The rows of the lowest are `used`. */
      losses: z.record(z.enum(STAGES), z.number()),
      used: z.enum(STAGES),
    })
    .nullable(),
  health: healthSchema.optional(),
});

export const resultSchema = measuredSchema.extend({
  formatVersion: z.literal(EXTEND_FORMAT_VERSION),
  version: z.string(),
  findings: z.array(z.string()),
  modelPath: z.string(),
  reportPath: z.string(),
  notices: z.array(z.string()),
});

export type Measured = z.infer<typeof measuredSchema>;
export type ExtendResult = z.infer<typeof resultSchema>;

export function findingsOf({ added, rows, parameters, languages, curve, training, health }: Measured): string[] {
  const inRole = (wanted: string): [string, z.infer<typeof languageSchema>][] =>
    Object.entries(languages).flatMap(([name, own]) => (own.role === wanted ? [[languageName(name), own]] : []));
  const spare = added - (rows.after - rows.before);
  const { arithmeticShare = 1 } = curve.points.find((point) => point.added === added) ?? {};
  const tokens = counted(sum(training?.steps.map((step) => step.tokens) ?? []), "token");
  const rowsAre = {
    mean: `The new rows are means of their pieces' rows${training ? ", since training did not lower the held-out loss" : ""}.`,
    calibrated: `The new rows were calibrated by their tokens' counts. Training on ${tokens} gained no more, and was dropped.`,
    trained: `The new rows alone were calibrated by their tokens' counts, and trained on ${tokens}.`,
  };
  const knee =
    added === curve.knee ? "That is the curve's knee." : `The curve's knee is at ${show(curve.knee, COUNT)}.`;
  return [
    `${counted(added, "token")} ${added === 1 ? "was" : "were"} added${spare > 0 ? `, ${show(spare, COUNT)} in spare rows` : ""}, ` +
      `for ${percent(parameters.after / parameters.before - 1)} more parameters. ${knee}`,
    ...inRole("new").map(
      ([name, own]) =>
        `Held-out ${name} takes ${percent(own.tokensAfter / own.tokensBefore)} of the tokens that it took.`,
    ),
    `Training on the same text takes ${percent(arithmeticShare)} of the base's arithmetic.` +
      (curve.isWorthwhile
        ? ""
        : " No number of tokens saves much here, so the base as it is will probably serve better."),
    `${rowsAre[training?.used ?? "mean"]} Every old token's weights keep their bytes.`,
    ...inRole("new").map(([name, { loss }]) => {
      const way = ["fell", "did not clearly move", "rose"][sideOfZero(loss.change) + 1];
      return `Loss in ${name} ${way}, from ${figure(loss.before.value)} to ${figure(loss.after.value)} bits per byte.`;
    }),
    ...inRole("protected").map(([name, { tokensBefore, tokensAfter, loss, newTokenProbability }]) => {
      const cut =
        tokensAfter === tokensBefore
          ? "as many tokens as before"
          : `${percent(1 - tokensAfter / tokensBefore)} fewer tokens`;
      return (
        `${name} takes ${cut}, and its loss moved by ${percent(loss.change.value / loss.before.value)}. ` +
        `New tokens get ${percent(newTokenProbability ?? 0)} of the probability there.`
      );
    }),
    ...(health ? [`Health: ${healthSummary(health)}`, ...healthFaults(health)] : []),
    "New tokens raise the loss in their language until the model is trained, unless the base hardly knew it. Train it " +
      "before you use it. Others found that extension buys speed, and not quality: expect shorter sequences, and no better a model.",
  ];
}

function languagesTable({ languages }: Measured): Table[] {
  const caption = "Loss is in bits per byte, on held-out text. The change is paired, with its 95% interval.";
  return tableOf({ name: "languages", title: "Before and after", caption }, Object.entries(languages), {
    Language: ([name]) => languageName(name),
    "Tokens before": ([, own]) => quantity(own.tokensBefore, COUNT),
    "Tokens after": ([, own]) => quantity(own.tokensAfter, COUNT),
    "Loss before": ([, { loss }]) => quantity(loss.before.value, DECIMAL),
    "With mean rows": ([, { loss }]) => quantity(loss.untrained?.value, DECIMAL),
    "Loss after": ([, { loss }]) => quantity(loss.after.value, DECIMAL),
    Change: ([, { loss }]) => quantity(loss.change, SIGNED),
  });
}

function curveTable({ curve, added }: Measured): Table[] {
  const caption = "Tokens of the held-out text, and the arithmetic of training on it, as percentages of the base's.";
  return tableOf({ name: "curve", title: "What new tokens save", caption, half: true }, curve.points, {
    "New tokens": (point) => quantity(point.added, COUNT),
    "Tokens (%)": ({ tokenShare }) => quantity(tokenShare, PERCENT),
    "Arithmetic (%)": ({ arithmeticShare }) => quantity(arithmeticShare, PERCENT),
    "New parameters": ({ parameters }) => quantity(parameters, COUNT),
    Note: (point) =>
      [point.added === added && "chosen", point.added === curve.knee && "knee"].filter(Boolean).join(", "),
  });
}

export function terminalContent(result: ExtendResult): Content {
  const { findings, modelPath, reportPath } = result;
  const tables = [...curveTable(result), ...languagesTable(result)];
  return [...tables, bulletList("findings", findings), `Model: ${modelPath}`, `Report: ${reportPath}`];
}

/** Without the names of the models, which may be those of private folders. */
export function cardContent({ health, ...result }: ExtendResult): Content {
  const content = [
    bulletList("findings", findingsOf(result)),
    ...languagesTable(result),
    ...(health ? healthTable(health) : []),
  ];
  return ["This is BASE with new tokens. It is a start for continued pre-training.", { title: "Measured", content }];
}

async function figuresOf({ curve, training }: Measured): Promise<Record<"curve" | "training", Figure[]>> {
  const { stepAxis, stepChart, valueAxis } = await import("../../report/charts.js");
  const shares = { Tokens: "tokenShare", "Training arithmetic": "arithmeticShare" } as const;
  const saving: Figure["chart"] = () => {
    const series = Object.entries(shares).map(([label, key], index) => ({
      style: numberedStyle(index, label),
      points: curve.points.map((point) => ({ x: point.added, y: 100 * point[key] })),
    }));
    const { plot, legend } = stepChart(series, valueAxis("Of the base’s (%)", { zero: true }));
    return {
      plot: { ...plot, x: { ...stepAxis(curve.points.map(({ added }) => added)), label: "New tokens" } },
      legend,
    };
  };
  const points = training?.steps.map(({ loss }, index) => ({ x: index + 1, y: loss })) ?? [];
  const losses: Figure["chart"] = () =>
    stepChart([{ style: { ...STYLES.cpt, label: "New rows" }, points }], valueAxis("Loss (nats a token)"));
  const [ofCurve, ofTraining] = [
    "Each new token shortens the text by less than the one before, and adds as much to the head.",
    "Each step has other text, which it is scored on before it learns from it.",
  ];
  return {
    curve: [{ kind: "figure", name: "curve", title: "Saving against new tokens", caption: ofCurve, chart: saving }],
    training:
      points.length > 1
        ? [{ kind: "figure", name: "training", title: "Training the new rows", caption: ofTraining, chart: losses }]
        : [],
  };
}

function answerOf({ ok, added, languages, curve }: Measured): string {
  const lengths = Object.entries(languages).flatMap(([name, { role, tokensBefore, tokensAfter }]) =>
    role === "new"
      ? `${languageName(name)} takes ${percent(tokensAfter / tokensBefore)} of the tokens that it took`
      : [],
  );
  const advice = curve.isWorthwhile ? "so train from this model" : "which saves too little to repay new rows";
  return `With ${counted(added, "new token")}, ${listText(lengths)}, ${ok ? advice : "but the model is broken"}.`;
}

export async function writeExtendPage(result: ExtendResult, directory: string): Promise<void> {
  const { findings, examples, health, notices, base, added, version } = result;
  const figures = await figuresOf(result);
  const about = {
    name: "tokens",
    title: "Some of the new tokens",
    caption: "The commonest come first; ␣ is a space.",
    half: true,
  };
  const tokens = tableOf(about, examples, {
    Id: ({ id }) => quantity(id, INDEX),
    Token: ({ text }) => visibleToken(text),
    "Base’s tokens": ({ pieces }) => quantity(pieces, COUNT),
  });
  const sections: Section[] = [
    { id: "summary", title: "What changed", content: [bulletList("findings", findings), ...languagesTable(result)] },
    { id: "curve", title: "How many tokens?", content: [...figures.curve, ...curveTable(result)] },
    { id: "tokens", title: "The new tokens", content: [...tokens, ...figures.training] },
    { id: "health", title: "Is it broken?", content: health ? healthTable(health) : [] },
  ];
  const facts = { Base: base, "New tokens": show(added, COUNT) };
  const masthead = { kicker: "An extended vocabulary", name: base, facts, version, notices };
  await writePage({ ...masthead, answer: answerOf(result), isAlarming: !result.ok }, sections, directory);
}
