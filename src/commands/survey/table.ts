// The survey's one table, which the terminal and the page share: a column for each model, and rows in groups.

import { languageName } from "../../data/languages.js";
import { firstLayerText, placeOf } from "../../measure/hubs.js";
import { COUNT, counted, DECIMAL, GIGABYTES, PERCENT, quantity, SIGNIFICANT, unitsOf } from "../../report/numbers.js";
import type { Cell, Table } from "../../report/sections.js";
import { guessingLevel, isAccuracy } from "../../scoring/outcomes.js";
import { figure, percent } from "../../scoring/wording.js";
import { listText } from "../../support/lists.js";
import { formatBytes } from "../../support/settings.js";
import { kneeOf } from "../../tokenizer/extension-curve.js";
import type { LanguageScores, ModelFacts, SurveyScores } from "./results.js";

interface Group {
  title: string;
  /** `cells` are in the order of the models. */
  rows: { label: string; cells: Cell[] }[];
}

type Rows<Subject> = Record<string, (subject: Subject) => Cell>;

const OF_MODELS: Rows<ModelFacts> = {
  Family: ({ family }) => family,
  Parameters: ({ parameters }) => quantity(parameters, COUNT),
  Layers: ({ layers }) => quantity(layers, COUNT),
  Vocabulary: ({ vocabularySize }) => quantity(vocabularySize, COUNT),
  Positions: ({ maxPositions }) => quantity(maxPositions, COUNT),
  "Memory to train (GB)": ({ training }) => quantity(training.memoryBytes, GIGABYTES),
};

const OF_LANGUAGES: Rows<LanguageScores> = {
  "Tokens per word": ({ tokensPerWord }) => quantity(tokensPerWord, SIGNIFICANT),
  "Byte tokens (%)": ({ byteRate }) => quantity(byteRate, PERCENT),
  "Unknown tokens (%)": ({ unknownRate }) => quantity(unknownRate, PERCENT),
  // Shown as text, so that nobody ranks it with the others in a spreadsheet either.
  "Bits per byte": ({ loss, isComparable }) =>
    isComparable ? quantity(loss, DECIMAL) : `${DECIMAL.format(loss.value)}, not comparable`,
  "Retrieval, mean (%)": ({ retrieval }) => quantity(retrieval?.score, PERCENT),
  "Retrieval, mean when centred (%)": ({ retrieval }) => quantity(retrieval?.score.centredAccuracy, PERCENT),
  "Retrieval, first layer (%)": ({ retrieval }) => quantity(retrieval?.accuracy[0], PERCENT),
  "Retrieval, best layer (%)": ({ retrieval }) => quantity(retrieval && Math.max(...retrieval.accuracy), PERCENT),
  Hub: ({ retrieval }) => {
    if (!retrieval) return null;
    const isDoubtful = retrieval.hubs.disputedBy.length > 0 || firstLayerText(retrieval.hub) !== null;
    return `${placeOf(retrieval.hub)}${isDoubtful ? " (doubtful)" : ""}`;
  },
  "Corpus tokens": ({ training }) => quantity(training?.tokens.value, COUNT),
  "Training (FLOP)": ({ training }) => quantity(training?.flops, SIGNIFICANT),
  "Training (hours)": ({ training }) => quantity(training && training.seconds / 3600, SIGNIFICANT),
  "Tokens to add": ({ extension }) => (extension?.isWorthwhile === false ? "none" : quantity(extension?.knee, COUNT)),
  "Tokens left after that (%)": ({ extension }) =>
    quantity(extension?.isWorthwhile ? kneeOf(extension).tokenShare : null, PERCENT),
};

export function wholeTable(result: SurveyScores): Table {
  return {
    kind: "table",
    name: "survey",
    title: "The models side by side",
    caption: "Lower is better for tokens, bits and costs. Brackets hold 95% intervals.",
    columns: ["Measure", ...Object.keys(result.models)],
    rows: groupsOf(result).flatMap(({ title, rows }) =>
      rows.map(({ label, cells }) => [`${title}: ${label}`, ...cells]),
    ),
  };
}

/** Rows and groups with nothing in them are left out. */
function groupsOf({ models, facts, languages, tasks }: SurveyScores): Group[] {
  const names = Object.keys(models);
  const rowsOf = <Subject>(rows: Rows<Subject>, subjectOf: (model: string) => Subject): Group["rows"] =>
    Object.entries(rows)
      .map(([label, cellOf]) => ({ label, cells: names.map((model) => cellOf(subjectOf(model))) }))
      .filter(({ cells }) => cells.some((cell) => cell !== null));
  const ofTasks = Object.values(tasks).map(({ outcome, scores }) => {
    const { score, scoreLabel } = unitsOf(outcome);
    const label = isAccuracy(outcome) ? `${outcome.label} (%)` : `${outcome.label}, ${scoreLabel}`;
    return { label, cells: names.map((model) => quantity(scores[model], score)) };
  });
  const groups = [
    ...Object.keys(languages).map((language) => ({
      title: titleOf(language, Object.keys(languages)),
      rows: rowsOf(OF_LANGUAGES, (model) => models[model][language]),
    })),
    { title: "Tasks", rows: ofTasks },
    { title: "Model", rows: rowsOf(OF_MODELS, (model) => facts[model]) },
  ];
  return groups.filter(({ rows }) => rows.length > 0);
}

/** Its name in English, unless another of `all` has that too. */
export function titleOf(language: string, all: string[]): string {
  const name = languageName(language);
  return all.filter((own) => languageName(own) === name).length > 1 ? language : name;
}

/** What the table's figures rest on. */
export function footnotesOf({ facts, languages, tasks, speed }: SurveyScores): string[] {
  const ofLanguages = Object.entries(languages).map(([language, { source, documents, bytes, parallel, corpus }]) => {
    const parts = [
      `loss on ${counted(bytes, "byte")} of ${source}, in ${counted(documents, "document")}`,
      parallel && `retrieval on ${counted(parallel.pairs, "pair")} of ${listText(parallel.names)}`,
      corpus && `training on all ${formatBytes(corpus.bytes)} of ${corpus.source}`,
    ];
    return `${titleOf(language, Object.keys(languages))}: ${parts.filter(Boolean).join("; ")}.`;
  });
  const ofTasks = Object.values(tasks).map(({ outcome }) => {
    const level = guessingLevel(outcome);
    return `${outcome.label}: ${counted(outcome.n, unitsOf(outcome).item)}${level > 0 ? `, on which guessing scores ${percent(level)}` : ""}.`;
  });
  const rate = `${figure(speed.flopsPerSecond / 1e12)} TFLOP/s`;
  const pace = speed.device
    ? `Its hours are a floor, at the ${rate} of a bare matrix product on this ${speed.device}; --tflops gives another speed.`
    : `Its hours are at ${rate}.`;
  const training = `Training is one pass with all weights, counting only the products with them. ${pace}`;
  const hasCorpus = Object.values(languages).some(({ corpus }) => corpus);
  const windows = [...new Set(Object.values(facts).map(({ training }) => training.window))].sort((a, b) => a - b);
  const memory =
    "The memory is an estimate for the built-in trainer, with all weights in float32 and one window of " +
    `${windows.map((window) => COUNT.format(window)).join(" or ")} tokens at a time.`;
  return [...ofLanguages, ...ofTasks, ...(hasCorpus ? [training] : []), memory];
}
