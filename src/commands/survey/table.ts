// The survey's one table, which the terminal and the page share: a column for each model, and rows in groups.

import { languageName } from "../../data/languages.js";
import { firstLayerText, placeOf } from "../../measure/hubs.js";
import {
  COUNT,
  counted,
  DECIMAL,
  languageTitle,
  PERCENT,
  quantity,
  SIGNIFICANT,
  unitFor,
  unitsOf,
} from "../../report/numbers.js";
import type { Cell, Table } from "../../report/sections.js";
import { guessingLevel } from "../../scoring/outcomes.js";
import { figure, guessingName, scoreText, unitName } from "../../scoring/wording.js";
import { listText } from "../../support/lists.js";
import { formatBytes } from "../../support/settings.js";
import { kneeOf } from "../../tokenizer/extension-curve.js";
import type { LanguageScores, ModelFacts, SurveyScores } from "./results.js";

type Rows<Subject> = Record<string, (subject: Subject) => Cell>;

const OF_MODELS: Rows<ModelFacts> = {
  Family: ({ family }) => family,
  Parameters: ({ parameters }) => quantity(parameters, COUNT),
  Layers: ({ layers }) => quantity(layers, COUNT),
  Vocabulary: ({ vocabularySize }) => quantity(vocabularySize, COUNT),
  Positions: ({ maxPositions }) => quantity(maxPositions, COUNT),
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
  "Tokens to add": ({ extension }) => (extension?.isWorthwhile === false ? "none" : quantity(extension?.knee, COUNT)),
  "Tokens left after that (%)": ({ extension }) =>
    quantity(extension?.isWorthwhile ? kneeOf(extension).tokenShare : null, PERCENT),
  "Corpus tokens": ({ training }) => quantity(training?.tokens.value, COUNT),
};

export function wholeTable({ models, facts, languages, tasks }: SurveyScores): Table {
  const names = Object.keys(models);
  const rowsOf = <Subject>(group: string, rows: Rows<Subject>, subjects: Subject[]): Cell[][] =>
    Object.entries(rows).map(([label, cellOf]) => [`${group}: ${label}`, ...subjects.map(cellOf)]);
  const costRow = (label: string, ladder: Parameters<typeof unitFor>[0], values: (number | undefined)[]): Cell[] => {
    const unit = unitFor(ladder, values);
    return [`${label} (${unit.name})`, ...values.map((value) => quantity(value, unit))];
  };
  const ofLanguages = Object.keys(languages).flatMap((language) => {
    const [title, scores] = [
      languageTitle(language, Object.keys(languages)),
      names.map((model) => models[model][language]),
    ];
    const [flops, seconds] = (["flops", "seconds"] as const).map((key) =>
      scores.map(({ training }) => training?.[key]),
    );
    return [
      ...rowsOf(title, OF_LANGUAGES, scores),
      costRow(`${title}: Arithmetic of training`, "arithmetic", flops),
      costRow(`${title}: Time to train`, "time", seconds),
    ];
  });
  const ofTasks = Object.values(tasks).map(({ outcome, scores }) => [
    `Tasks: ${outcome.label} (${unitName(outcome)})`,
    ...names.map((model) => quantity(scores[model], unitsOf(outcome).score)),
  ]);
  const sizes = names.map((model) => facts[model]);
  const memory = sizes.map(({ training }) => training.memoryBytes);
  const rows = [
    ...ofLanguages,
    ...ofTasks,
    ...rowsOf("Model", OF_MODELS, sizes),
    costRow("Model: Memory to train", "memory", memory),
  ];
  return {
    kind: "table",
    name: "survey",
    title: "The models side by side",
    caption: "Lower is better for tokens, bits and costs. Brackets hold 95% intervals.",
    columns: ["Measure", ...names],
    rows: rows.filter(([, ...cells]) => cells.some((cell) => cell !== null)),
  };
}

/** What the table's figures rest on. */
export function footnotesOf({ facts, languages, tasks, speed }: SurveyScores): string[] {
  const ofLanguages = Object.entries(languages).map(([language, { source, documents, bytes, parallel, corpus }]) => {
    const parts = [
      `loss on ${formatBytes(bytes)} of ${source}, in ${counted(documents, "document")}`,
      parallel && `retrieval on ${counted(parallel.pairs, "pair")} of ${listText(parallel.names.map(languageName))}`,
      corpus && `training on all ${formatBytes(corpus.bytes)} of ${corpus.source}`,
    ];
    return `${languageTitle(language, Object.keys(languages))}: ${parts.filter(Boolean).join("; ")}.`;
  });
  const ofTasks = Object.values(tasks).map(({ outcome }) => {
    const level = guessingLevel(outcome);
    return `${outcome.label}: ${counted(outcome.n, unitsOf(outcome).item)}${level > 0 ? `, on which ${guessingName(outcome)} scores ${scoreText(outcome, level)}` : ""}.`;
  });
  const rate = `${figure(speed.flopsPerSecond / 1e12)} TFLOP/s`;
  const pace = speed.device
    ? `Its time is a floor, at the ${rate} of a bare matrix product on this ${speed.device}; --tflops gives another speed.`
    : `Its time is at ${rate}.`;
  const training = `Training is one pass with all weights, counting only the products with them. ${pace}`;
  const hasCorpus = Object.values(languages).some(({ corpus }) => corpus);
  const windows = [...new Set(Object.values(facts).map(({ training }) => training.window))].sort((a, b) => a - b);
  const memory =
    "The memory is an estimate for the built-in trainer, with all weights in float32 and one window of " +
    `${windows.map((window) => COUNT.format(window)).join(" or ")} tokens at a time.`;
  return [...ofLanguages, ...ofTasks, ...(hasCorpus ? [training] : []), memory];
}
