import { stringify } from "yaml";
import { languageName } from "../../../data/languages.js";
import { COUNT, DECIMAL, INDEX, PERCENT, quantity } from "../../../report/numbers.js";
import { listing, paragraph, type Section, type Table, tableOf } from "../../../report/sections.js";
import type { StudyResults } from "../results.js";
import { byTarget } from "../results.js";

export function runSection(results: StudyResults): Section {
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

function tokenizerTable({ languages }: StudyResults): Table[] {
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

function modelTable({ base, checkpoints }: StudyResults): Table[] {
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

function dataTable(results: StudyResults): Table[] {
  const { languages, tasks } = results;
  const rows: { use: string; name: string; digest: string; size?: number; shots?: number }[] = [
    ...byTarget(results).flatMap(({ parallel: { names, digest, pairs } }) =>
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
