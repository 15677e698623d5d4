// Each language of a survey: the text that all models are scored on, and the sentence pairs that belong to it.
import { resolve } from "node:path";
import { textsInOrder } from "../../data/corpus-sample.js";
import { languageName } from "../../data/languages.js";
import { type Parallel, readParallel, sidesOfEach } from "../../data/parallel.js";
import { likeliestLanguage, mayShareLanguage } from "../../data/same-language.js";
import { sampleLines, scoredPassages } from "../../measure/passages.js";
import type { Problems } from "../../support/errors.js";
import { dealOut, listText } from "../../support/lists.js";
import type { Reporter } from "../../support/reporter.js";
import { ENGLISH } from "../study/input/data.js";
import type { CheckedSettings } from "./settings.js";

export interface Language {
  name: string;
  source: string;
  /** For counting tokens per word. */
  sample: string[];
  /** For the loss. They are cut by bytes and characters, so no tokenizer has a say in them. */
  documents: string[];
  parallel?: Parallel;
}

export async function readLanguages(
  { text, parallel: sources = [], lossBytes: bytes, separateLines, models, pairs: limit, seed }: CheckedSettings,
  problems: Problems,
  reporter: Reporter,
): Promise<Language[]> {
  const languages: Language[] = [];
  for (const [name, source] of Object.entries(text)) {
    await problems.attempt(async () => {
      const checkpoints = models.map((model) => resolve(model));
      const documents = textsInOrder(
        await scoredPassages(source, { bytes, separateLines, seed, checkpoints, reporter }),
      );
      const sample = await sampleLines(source);
      languages.push({ name, source, sample, documents });
    });
  }
  const parallels: Parallel[] = [];
  for (const sides of sidesOfEach(sources)) {
    await problems.attempt(async () => parallels.push(await readParallel(sides, { limit, seed, reporter })));
  }
  if (languages.length === Object.keys(text).length) await dealPairs(languages, parallels, problems);
  return languages;
}

/** Surest first. `side` is 0 for the pivot. */
function rulesFor(side: number): ((parallel: Parallel, language: Language) => boolean | Promise<boolean>)[] {
  return [
    ({ names }, { name }) => languageName(names[side]) === languageName(name),
    async ({ sentences }, { sample }) => {
      const own = await likeliestLanguage(sample);
      return own !== "und" && own === (await likeliestLanguage(sentences[side]));
    },
    ({ sentences }, { sample }) => mayShareLanguage(sample, sentences[side]),
  ];
}

/** Pairs go to the language of their second side. Where that is English, they were given the other way round. */
async function dealPairs(languages: Language[], parallels: Parallel[], problems: Problems): Promise<void> {
  const others = languages.filter(({ name }) => !ENGLISH.test(name));
  const sides = parallels.length === 1 ? [1, 0] : [1];
  const dealt = await dealOut(parallels, others.length > 0 ? others : languages, sides.flatMap(rulesFor));
  for (const [language, parallel] of dealt) language.parallel = parallel;
  for (const { names } of parallels.filter((own) => languages.every(({ parallel }) => parallel !== own))) {
    problems.add(
      `--parallel pairs ${listText(names)}, but no --text is left that seems to be in the language of ${names[1]}. ` +
        `Add --text ${names[1]}=FILE, or leave that side out.`,
    );
  }
}
