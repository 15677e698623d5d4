// The shape of `survey.json`, and what it says in words. Keys may be added; none may be removed or change meaning
// within a format version.

import { basename } from "node:path";
import type { Hubs } from "../../measure/hubs.js";
import type { RetrievalCurves } from "../../measure/retrieval.js";
import { COUNT, languageTitle } from "../../report/numbers.js";
import { listing, type Markup } from "../../report/sections.js";
import type { Outcome, Score } from "../../scoring/kind.js";
import { beatsGuessing } from "../../scoring/outcomes.js";
import { ENGLISH } from "../../scoring/suite.js";
import { changeText, estimateText, figure, guessingName, percent, scoreText } from "../../scoring/wording.js";
import { leastBy } from "../../stats/descriptive.js";
import type { HubSplit } from "../../stats/hub.js";
import { type Estimate, sideOfZero } from "../../stats/intervals.js";
import { listText } from "../../support/lists.js";
import { formatBytes } from "../../support/settings.js";
import { commandOf } from "../../support/shell.js";
import { type Curve, kneeOf } from "../../tokenizer/extension-curve.js";
import type { TokenStatistics } from "../../tokenizer/fertility.js";
import type { TrainingCost } from "./training-cost.js";

export const SURVEY_FORMAT_VERSION = 1;

/** One model in one language. */
export interface LanguageScores extends TokenStatistics {
  bitsPerByte: number;
  /** The same, with its 95% interval over documents. */
  loss: Estimate;
  /** The share of the scored bytes that the tokenizer does not give back. Where it is too high, the loss is not comparable. */
  lostRate: number;
  isComparable: boolean;
  /**
   * `score` is the mean over layers. `overFirstLayer` is the best layer's lead over layer 0, which shows what names and
   * numbers alone can find. Null without sentence pairs.
   */
  retrieval: (RetrievalCurves & { score: Score; overFirstLayer: Estimate; hub: HubSplit; hubs: Hubs }) | null;
  /** One pass of the whole model over the corpus. Null without one. */
  training: { tokens: Estimate; flops: number; seconds: number } | null;
  /** What new tokens would save, from a sample of the corpus. Absent without one, or where the tokenizer takes none. */
  extension?: Curve & { splitsAtMarks: boolean };
}

export interface ModelFacts {
  /** The folder or Hugging Face name, as it was given. */
  source: string;
  family: string;
  layers: number;
  parameters: number;
  vocabularySize: number;
  maxPositions: number;
  training: TrainingCost;
}

/** The model that scored best, and by how much it beat each of the others, paired by item. */
export interface Lead {
  model: string;
  over: Record<string, Estimate>;
}

interface TextSize {
  source: string;
  documents: number;
  bytes: number;
}

export interface SurveyScores {
  /** By model, then by language. */
  models: Record<string, Record<string, LanguageScores>>;
  /** By model. */
  facts: Record<string, ModelFacts>;
  /** The text that was scored. `lead` is in loss, and null unless two models are comparable. */
  languages: Record<
    string,
    TextSize & {
      parallel: { names: [string, string]; pairs: number } | null;
      corpus: TextSize | null;
      lead: Lead | null;
    }
  >;
  /** `scores` go by model. */
  tasks: Record<string, { outcome: Outcome; scores: Record<string, Score>; lead: Lead | null }>;
  /** Behind the times of training. `device` is the one that was timed, and null where the user gave the speed. */
  speed: { flopsPerSecond: number; device: string | null };
}

export interface SurveyResult extends SurveyScores {
  formatVersion: typeof SURVEY_FORMAT_VERSION;
  version: string;
  findings: string[];
  /** The page, where `out` was given. */
  reportPath: string | null;
  notices: string[];
}

/** Goes by the loss in the languages other than English, if there are any. */
export function answerOf({ models, languages }: SurveyScores): string {
  const [all, names] = [Object.keys(languages), Object.keys(models)];
  const others = all.filter((language) => !ENGLISH.test(language));
  const answers = (others.length > 0 ? others : all).map((language) => {
    const [{ lead }, title] = [languages[language], languageTitle(language, all)];
    const model = lead?.model ?? names.find((own) => models[own][language].isComparable);
    if (model === undefined) return `${title}, no model can be chosen, since every tokenizer loses some of the text`;
    const loss = `${figure(models[model][language].bitsPerByte)} bits per byte`;
    if (!lead) return `${title}, ${model} has a loss of ${loss}, and no other model's can be held against it`;
    const level =
      levelWith(lead).length > 0 ? `, though its lead over ${listText(levelWith(lead))} is within noise` : "";
    return `${title}, start from ${model}, which has the lowest loss (${loss})${level}`;
  });
  return `For ${answers.join("; for ")}.`;
}

function levelWith({ over }: Lead): string[] {
  return Object.keys(over).filter((model) => sideOfZero(over[model]) <= 0);
}

/** For each model and language that new tokens would pay for. `extend` finds their number again, on more of the corpus. */
export function extendCommands({ models, facts, languages }: SurveyScores): Markup[] {
  return Object.entries(languages).flatMap(([language, { corpus }]) =>
    Object.keys(models).flatMap((model) => {
      if (!corpus || !models[model][language].extension?.isWorthwhile) return [];
      const words = [
        facts[model].source,
        "--text",
        `${language}=${corpus.source}`,
        "--out",
        `${basename(model)}-${language}`,
      ];
      const title = `To extend ${model} for ${languageTitle(language, Object.keys(languages))}`;
      return listing(title, commandOf(["cptscope", "extend", ...words]));
    }),
  );
}

export function findingsOf(scores: SurveyScores): string[] {
  const ofLanguages = Object.entries(scores.languages).flatMap(([language, { lead }]) => {
    const opening = `In ${languageTitle(language, Object.keys(scores.languages))},`;
    const loss = lead && figure(scores.models[lead.model][language].bitsPerByte);
    const gapText = (gap: Estimate): string => estimateText(gap, " bits per byte");
    return [
      ...(lead
        ? [`${opening} ${lead.model} has the lowest loss, ${loss} bits per byte. ${leadText(lead, gapText)}`]
        : []),
      ...[...costText(scores, language), ...retrievalText(scores, language), ...extensionText(scores, language)].map(
        (text) => `${opening} ${text}`,
      ),
    ];
  });
  const ofTasks = Object.values(scores.tasks).flatMap(({ outcome, scores: byModel, lead }) => {
    if (!Object.values(byModel).some((score) => beatsGuessing(score, outcome))) {
      return `On ${outcome.label}, no model clearly beats ${guessingName(outcome)}, so it tells none from another.`;
    }
    if (!lead) return [];
    const best = `${lead.model} does best, with ${scoreText(outcome, byModel[lead.model].value)}`;
    return `On ${outcome.label}, ${best}. ${leadText(lead, (gap) => changeText(outcome, gap))}`;
  });
  const caveat = "These scores are from before training, which can change their order: try a short run on the closest.";
  return [...ofLanguages, ...ofTasks, ...(Object.keys(scores.models).length > 1 ? [caveat] : [])];
}

function leadText(lead: Lead, gapText: (gap: Estimate) => string): string {
  const close = levelWith(lead);
  if (close.length > 0) return `Its lead over ${listText(close)} is within noise.`;
  const [next, gap] = leastBy(Object.entries(lead.over), ([, { value }]) => value) as [string, Estimate];
  return `It leads the next, ${next}, by ${gapText(gap)}.`;
}

/** Without this, a model that only spaces its vectors more widely would seem to know the language better. */
function retrievalText({ models }: SurveyScores, language: string): string[] {
  const shallow = Object.keys(models).filter((model) => {
    const { retrieval } = models[model][language];
    return retrieval && sideOfZero(retrieval.overFirstLayer) <= 0;
  });
  if (shallow.length === 0) return [];
  return [
    `no later layer clearly finds more translations than the first does in ${listText(shallow)}. ` +
      "That retrieval may rest on shared names and numbers alone, so do not choose by it.",
  ];
}

/** A smaller corpus shows too few of a language's words for "don't bother" to hold for a larger one. */
const TELLING_BYTES = 2 ** 19;

function extensionText({ models, languages }: SurveyScores, language: string): string[] {
  const { corpus } = languages[language];
  if (!corpus) return [];
  const [worthwhile, others]: string[][] = [[], []];
  for (const [model, own] of Object.entries(models)) {
    const { extension } = own[language];
    if (!extension) continue;
    const { tokenShare, arithmeticShare } = kneeOf(extension);
    const limit = extension.splitsAtMarks ? ", and its splits at combining marks cap the saving" : "";
    if (!extension.isWorthwhile) {
      others.push(`${model} (${percent(1 - arithmeticShare)}${limit})`);
      continue;
    }
    worthwhile.push(
      `extend ${model} by about ${COUNT.format(extension.knee)} tokens. The text then takes ${percent(tokenShare)} of ` +
        `its tokens and ${percent(arithmeticShare)} of the arithmetic${limit}.`,
    );
  }
  if (others.length === 0) return worthwhile;
  const small =
    corpus.bytes < TELLING_BYTES
      ? ` That is for only ${formatBytes(corpus.bytes)} of text: a larger --corpus may save more.`
      : "";
  return [
    ...worthwhile,
    `don't bother to extend the vocabulary, which saves little of the arithmetic, for ${listText(others)}.${small}`,
  ];
}

function costText({ models }: SurveyScores, language: string): string[] {
  const costs = Object.entries(models).flatMap(([model, own]) => {
    const { training } = own[language];
    return training ? { model, flops: training.flops } : [];
  });
  const [least, most] = [1, -1].map((sign) => leastBy(costs, ({ flops }) => sign * flops));
  const ratio = least && most && figure(most.flops / least.flops);
  if (!ratio || ratio === "1") return [];
  return [`training takes the fewest operations with ${least.model}, and ${ratio} times as many with ${most.model}.`];
}
