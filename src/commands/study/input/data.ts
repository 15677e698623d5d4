// Reads the parallel text, the tasks and each language's text of a study.

import { streamCorpus } from "../../../data/corpus.js";
import { type Text, textsInOrder } from "../../../data/corpus-sample.js";
import { languageName, paperInputs } from "../../../data/languages.js";
import { type Parallel, readParallel, sidesOfEach } from "../../../data/parallel.js";
import { mayShareLanguage } from "../../../data/same-language.js";
import { firstWithin, sampleLines, scoredPassages } from "../../../measure/passages.js";
import { type WindowsOf, windowedText } from "../../../measure/windows.js";
import { ATTRIBUTION_BYTES } from "../../../scoring/settings.js";
import type { NamedTask } from "../../../scoring/tasks.js";
import { loadTasks } from "../../../scoring/tasks.js";
import type { Problems } from "../../../support/errors.js";
import { dealOut, groupBy, listText } from "../../../support/lists.js";
import type { Reporter } from "../../../support/reporter.js";
import type { StudyModels } from "./models.js";
import type { StudySettings } from "./settings.js";

export const ENGLISH = /(^|[^a-z])(en|eng|english)([^a-z]|$)/i;

export interface Language {
  name: string;
  sample: string[];
  /** Empty where no loss is wanted. */
  lossDocuments: string[];
  attributionDocuments: string[];
  windows: WindowsOf;
}

/** A new language. */
export interface Target extends Language {
  /** The pivot's sentences, then its own. */
  parallel: Parallel | undefined;
  /** Whether neither side of those is in this language. */
  pairsLackTarget: boolean;
}

export interface StudyData {
  tasks: NamedTask[];
  languages: Language[];
  /** At least one. */
  targets: Target[];
}

export async function readStudyData(
  settings: StudySettings,
  problems: Problems,
  reporter: Reporter,
  models: StudyModels | undefined,
): Promise<StudyData | undefined> {
  const base = models?.base;
  const codes = settings.languages;
  const paper = codes && (await problems.attempt(() => paperInputs(...codes)));
  const sources = settings.parallel ?? paper?.parallel ?? [];
  const { pairs: limit, seed } = settings;
  const parallels: Parallel[] = [];
  for (const sides of sidesOfEach(sources)) {
    await problems.attempt(async () => parallels.push(await readParallel(sides, { limit, seed, reporter })));
  }
  const tasks = await loadTasks(
    settings.tasks ?? paper?.tasks ?? [],
    settings,
    models ? [models.checkpoints[models.checkpoints.length - 1].model, models.base] : [],
    problems,
    reporter,
  );

  const languages: Language[] = [];
  const checkpoints = models?.checkpoints.map(({ model }) => model.checkpoint.directory) ?? [];
  const addLanguage = async (name: string, text: Text): Promise<void> => {
    const { lossBytes: bytes, separateLines } = settings;
    const passages = await scoredPassages(text, { bytes, separateLines, seed, checkpoints, reporter });
    const rows = (): AsyncIterable<string[]> | string[][] =>
      typeof text === "string" ? streamCorpus(text, { reporter }) : [[...text]];
    languages.push({
      name,
      sample: await sampleLines(text),
      lossDocuments: textsInOrder(passages),
      attributionDocuments: textsInOrder(firstWithin(passages, settings.attributionBytes ?? ATTRIBUTION_BYTES)),
      windows: windowedText(name, rows, { ...settings, base }, reporter),
    });
  };
  const texts = Object.entries(settings.text ?? paper?.text ?? {});
  for (const [name, source] of texts) await problems.attempt(() => addLanguage(name, source));
  const lacksPairs = parallels.length < sidesOfEach(sources).length;
  if (texts.length === 0) {
    if (lacksPairs) return undefined;
    reporter.notice("No --text was given, so neurons and loss are measured on the parallel sentences.");
    for (const [index, { names, sentences }] of parallels.entries()) {
      for (const side of index === 0 ? [0, 1] : [1])
        await problems.attempt(() => addLanguage(names[side], sentences[side]));
    }
    for (const [name, same] of groupBy(languages, (language) => language.name)) {
      if (same.length > 1) problems.add(`Two sides of --parallel are both called ${name}. Rename one, or give --text.`);
    }
  }
  if (texts.length === 1) {
    reporter.notice("Neurons and the FFN swap are left out, since they need --text in two or more languages.");
  }

  const known = texts.length > 0 ? texts.map(([name]) => name) : languages.map(({ name }) => name);
  const given = settings.target ?? codes?.slice(1).filter((code) => known.includes(code)) ?? [];
  const named = [...new Set([given].flat())];
  for (const name of named.filter((own) => !known.includes(own))) {
    problems.add(`--target is ${name}, but the languages are ${known.join(", ")}. Name one of them.`);
  }
  if (lacksPairs) return undefined;
  const names = named.length > 0 ? named : guessTargets(known, parallels, reporter);
  const chosen = names.flatMap((name) => languages.find((language) => language.name === name) ?? []);
  if (chosen.length < names.length) return undefined;
  if (parallels.length > chosen.length) {
    const found = names.length > 0 ? `the new languages are only ${listText(names)}` : "all of --text is English";
    problems.add(
      `--parallel has ${parallels.length} sides after its pivot, but ${found}. ` +
        "Give the pivot first and then one side for each --target.",
    );
  }
  if (chosen.length === 0) return undefined;
  return { tasks, languages, targets: await withPairs(chosen, parallels, reporter) };
}

/** A side goes to the target of its name, else to the one whose text it resembles, else by its place in the list. */
async function withPairs(languages: Language[], parallels: Parallel[], reporter: Reporter): Promise<Target[]> {
  const dealt = await dealOut(parallels, languages, [
    ({ names }, { name }) => names.map(languageName).includes(languageName(name)),
    async (parallel, language) => !(await lacksLanguage(parallel, language)),
    () => true,
  ]);
  const targets: Target[] = [];
  for (const language of languages) {
    const parallel = dealt.get(language);
    const pairsLackTarget = !!parallel && (await lacksLanguage(parallel, language));
    if (!parallel) reporter.notice(noPairsText(language.name));
    else if (pairsLackTarget) reporter.notice(otherPairsText(parallel.names, language.name));
    targets.push({ ...language, parallel, pairsLackTarget });
  }
  return targets;
}

function noPairsText(target: string): string {
  return `Retrieval, the hub and the claims about it are left out for ${languageName(target)}, since they need --parallel text.`;
}

export function otherPairsText(sides: readonly string[], target: string): string {
  return (
    `The target language is ${target}, but retrieval and the hub come from pairs of ${listText(sides)}, whose text ` +
    `seems to be in other languages. They may not hold for ${target}: give --parallel with a side in it, or another --target.`
  );
}

async function lacksLanguage({ names, sentences }: Parallel, { name, sample }: Language): Promise<boolean> {
  if (names.includes(name)) return false;
  return !(await mayShareLanguage(sample, sentences[0])) && !(await mayShareLanguage(sample, sentences[1]));
}

function guessTargets(names: string[], parallels: Parallel[], reporter: Reporter): string[] {
  const others = names.filter((name) => !ENGLISH.test(name));
  if (parallels.length > 1) {
    const sides = parallels.map((parallel) => languageName(parallel.names[1]));
    const withSide = sides.flatMap((side) => names.find((name) => languageName(name) === side) ?? []);
    return withSide.length === sides.length ? withSide : others;
  }
  const guess = others.at(-1) ?? names[names.length - 1];
  if (others.length !== 1 && names.length > 1) {
    reporter.notice(`${guess} is taken as the new language. If it is another, or several are, pass --target.`);
  }
  return [guess];
}
