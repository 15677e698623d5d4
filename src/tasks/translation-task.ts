// Translation from any parallel text, with the prompt of the harness's FLORES tasks.
import { languageName } from "../data/languages.js";
import { readParallel } from "../data/parallel.js";
import { likeliestLanguage } from "../data/same-language.js";
import { isFloresCode } from "../data/sources.js";
import type { Reporter } from "../support/reporter.js";
import { translationSides } from "./task-names.js";
import { generationExample, ownShots, type TaskSource } from "./task-source.js";

const SHOTS = 5;
/** Scripts without spaces between words, for which we have no rule that finds them. */
const UNSPACED = /[\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}\p{sc=Tibetan}]/gu;

/** By the code in the side's name if it has one, and otherwise by its text. A FLORES code without a name stands for itself. */
async function languageOf(name: string, sentences: string[]): Promise<string> {
  const code = /^([a-z]{2,3})(?:_[A-Z][a-z]{3}(?:_\w+)?|-[A-Z]{2})?$/.exec(name)?.[1];
  if (code && languageName(code) !== code) return languageName(code);
  return isFloresCode(name) ? name : languageName(await likeliestLanguage(sentences));
}

export async function readTranslation(given: string, reporter: Reporter): Promise<TaskSource> {
  const { names, sentences } = await readParallel(await translationSides(given), { reporter, keepsRepeats: true });
  const [from, to] = await Promise.all(names.map((name, side) => languageOf(name, sentences[side])));
  const items = sentences[0].map((source, index) => {
    const reference = sentences[1][index];
    return generationExample({ source, reference }, given, `${from} sentence: ${source}\n${to} sentence:`, reference);
  });
  const letters = sentences[1].slice(0, 200).join("").replace(/\P{L}/gu, "");
  const shareOf = (script: RegExp): number => (letters.match(script)?.length ?? 0) / letters.length;
  const isUnspaced = shareOf(UNSPACED) > 0.2;
  if (isUnspaced) reporter.notice(`${to} has no spaces between words, so its BLEU and chrF++ say little. Go by chrF.`);
  const wordRule = !isUnspaced && shareOf(/\p{sc=Han}/gu) > 0.5 ? "zh" : "13a";
  return {
    name: `${from} to ${to}`,
    path: given,
    items,
    targetDelimiter: " ",
    generation: { stop: ["\n"], maxTokens: 256 },
    metrics: ["chrf", "chrf++", "bleu"].map((metric) => ({ name: metric, metric, wordRule })),
    // The first pairs, so that all items share one pass over them.
    shots: { ...ownShots(items), count: SHOTS, sampler: "first_n" },
  };
}
