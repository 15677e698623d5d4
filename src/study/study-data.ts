// Reads the parallel text, the tasks and each language's text of a study.
import { checkCorpus, streamCorpus } from "../data/corpus.js";
import { paperInputs } from "../data/languages.js";
import { type Parallel, readParallel } from "../data/parallel.js";
import { mayShareLanguage } from "../data/same-language.js";
import { loadTask, type Task } from "../data/task.js";
import { firstDocuments, withLongOnesCut } from "../measure/documents.js";
import { type WindowsOf, windowedText } from "../measure/windows.js";
import type { Model } from "../model/model.js";
import type { Reporter } from "../support/reporter.js";
import { otherPairsText } from "./analysis/wording.js";
import type { Problems } from "./problems.js";
import { ATTRIBUTION_BYTES, type StudySettings } from "./settings.js";

/** Enough text to count tokens per word, whatever is scored. */
const SAMPLE_BYTES = 65_536;
const ENGLISH = /(^|[^a-z])(en|eng|english)([^a-z]|$)/i;

export interface Language {
  name: string;
  sample: string[];
  /** Empty where no loss is wanted. */
  lossDocuments: string[];
  attributionDocuments: string[];
  windows: WindowsOf;
}

export interface StudyData {
  parallel: Parallel;
  tasks: Task[];
  languages: Language[];
  target: Language;
  /** Whether neither side of the parallel text is in the target language. */
  pairsLackTarget: boolean;
}

export async function readStudyData(
  settings: StudySettings,
  problems: Problems,
  reporter: Reporter,
  base: Model | undefined,
): Promise<StudyData | undefined> {
  const codes = settings.languages;
  const paper = codes && (await problems.attempt(() => paperInputs(...codes)));
  const sources = settings.parallel ?? paper?.parallel;
  const { pairs: limit, seed } = settings;
  const parallel = sources && (await problems.attempt(() => readParallel(sources, { limit, seed, reporter })));
  const tasks = await loadTasks(settings.tasks ?? paper?.tasks ?? [], settings, problems, reporter);

  const languages: Language[] = [];
  const addLanguage = async (name: string, documents: () => AsyncIterable<string[]> | string[][]): Promise<void> => {
    languages.push({
      name,
      sample: await firstDocuments(documents(), SAMPLE_BYTES),
      lossDocuments: withLongOnesCut(await firstDocuments(documents(), settings.lossBytes)),
      attributionDocuments: withLongOnesCut(
        await firstDocuments(documents(), Math.min(settings.lossBytes, settings.attributionBytes ?? ATTRIBUTION_BYTES)),
      ),
      windows: windowedText(name, documents, { ...settings, base }, reporter),
    });
  };
  const texts = Object.entries(settings.text ?? paper?.text ?? {});
  for (const [name, source] of texts) {
    await problems.attempt(async () => {
      await checkCorpus(source, { reporter });
      await addLanguage(name, () => streamCorpus(source, { reporter }));
    });
  }
  if (texts.length === 0 && parallel) {
    reporter.notice("No --text was given, so neurons and loss are measured on the parallel sentences.");
    for (const [side, name] of parallel.names.entries()) await addLanguage(name, () => [parallel.sentences[side]]);
  }
  if (texts.length === 1) {
    reporter.notice("Neurons and the FFN swap are left out, since they need --text in two or more languages.");
  }

  const known = texts.length > 0 ? texts.map(([name]) => name) : (parallel?.names ?? []);
  const named = settings.target ?? (codes && known.includes(codes[1]) ? codes[1] : undefined);
  if (named !== undefined && known.length > 0 && !known.includes(named)) {
    problems.add(`--target is ${named}, but the languages are ${known.join(", ")}. Name one of them.`);
  }
  const targetName = named ?? guessTarget(known, reporter);
  const target = languages.find((language) => language.name === targetName);
  if (!parallel || !target) return undefined;
  const pairsLackTarget = await lacksLanguage(parallel, target);
  if (pairsLackTarget) reporter.notice(otherPairsText(parallel.names, target.name));
  return { parallel, tasks, languages, target, pairsLackTarget };
}

async function lacksLanguage({ names, sentences }: Parallel, { name, sample }: Language): Promise<boolean> {
  if (names.includes(name)) return false;
  return !(await mayShareLanguage(sample, sentences[0])) && !(await mayShareLanguage(sample, sentences[1]));
}

function guessTarget(names: string[], reporter: Reporter): string | undefined {
  const others = names.filter((name) => !ENGLISH.test(name));
  const guess = others.at(-1) ?? names.at(-1);
  if (others.length !== 1 && names.length > 1) {
    reporter.notice(`${guess} is taken as the new language. If it is another, pass --target.`);
  }
  return guess;
}

export async function loadTasks(
  entries: NonNullable<StudySettings["tasks"]>,
  { shots, limit, fixedShots, seed }: Pick<StudySettings, "shots" | "limit" | "fixedShots" | "seed">,
  problems: Problems,
  reporter: Reporter,
): Promise<Task[]> {
  const tasks: Task[] = [];
  for (const entry of entries) {
    const { task: spec, name, ...own } = typeof entry === "string" ? { task: entry, name: undefined } : entry;
    const task = await problems.attempt(() => loadTask(spec, { shots, limit, fixedShots, ...own, seed, reporter }));
    if (!task) continue;
    // Task names share one space with `retrieval` and `loss:LANG`.
    const wanted = (name ?? task.name).replace(/^loss:/, "loss-");
    const taken = new Set(["retrieval", "__proto__", ...tasks.map((other) => other.name)]);
    let unique = wanted;
    for (let count = 2; taken.has(unique); count++) unique = `${wanted}-${count}`;
    if (unique !== wanted) reporter.notice(`The name ${wanted} is taken, so the task ${spec} is called ${unique}.`);
    tasks.push({ ...task, name: unique });
  }
  return tasks;
}
