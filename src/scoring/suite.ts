// Every command asks one question: how do these models score on this data? A suite reads the data once, knows what to
// measure of a model, and gives its records.
import type { Backend } from "../backend/backend.js";
import { type Passage, type Text, textsInOrder } from "../data/corpus-sample.js";
import { languageName, likeliestLanguage, mayShareLanguage } from "../data/languages.js";
import { type Parallel, readParallel, sidesOfEach } from "../data/parallel.js";
import { checkScoringMemory, type Measurement } from "../measure/measurement.js";
import type { ByModel } from "../measure/notices.js";
import { sampleLines, scoredPassages } from "../measure/passages.js";
import type { Model, StoredModel } from "../model/model.js";
import type { Measurer, Work } from "../store/measurer.js";
import type { Problems } from "../support/errors.js";
import { dealOut } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import type { SuiteData } from "./kind.js";
import { loadTasks } from "./kinds/task.js";
import { KINDS, type OutcomeRecords, type RecordOf } from "./outcomes.js";
import type { SuiteSettings } from "./settings.js";

export const ENGLISH = /(^|[^a-z])(en|eng|english)([^a-z]|$)/i;

interface PlanOptions {
  isQuick?: boolean;
  skips?(kind: keyof OutcomeRecords, name: string): boolean;
}

export class Suite {
  /** By kind, and then by the kind's own names. */
  readonly measurements: { [Kind in keyof OutcomeRecords]: Map<string, Measurement<RecordOf<Kind>>> };

  readonly data: SuiteData;

  constructor(given: Partial<SuiteData>) {
    this.data = { settings: {}, passages: new Map(), pairs: new Map(), tasks: [], ...given };
    const byKind = KINDS.map(([key, kind]) => [key, new Map(kind.measurements(this.data))]);
    this.measurements = Object.fromEntries(byKind);
  }

  get all(): Measurement<unknown>[] {
    return KINDS.flatMap(([key]): Measurement<unknown>[] => [...this.measurements[key].values()]);
  }

  /** Tokenizes everything, which finds data that a model cannot take, and work that does not fit the memory. */
  async check(models: readonly Model[], backend: Backend, problems: Problems): Promise<void> {
    for (const measurement of this.all) {
      for (const model of models) {
        const label = `${measurement.label} of ${model.name}`;
        await problems.attempt(() => checkScoringMemory({ ...measurement, label }, model, backend));
      }
    }
  }

  /** `skips` leaves out a measurement, by its kind and name. */
  plan(model: Model, { isQuick = false, skips }: PlanOptions = {}): Work<OutcomeRecords> {
    const wanted = KINDS.flatMap(([key, kind]) => {
      const own: [string, Measurement<unknown>][] = isQuick && kind.isSlow ? [] : [...this.measurements[key]];
      return own.flatMap(([name, measurement]) => (skips?.(key, name) ? [] : { key, kind, name, measurement }));
    });
    return {
      requests: wanted.map(({ measurement }) => ({ subject: model.name, measurement, models: [model] })),
      async gather(measurer) {
        const entries = new Map(KINDS.map(([key]) => [key, new Map<string, unknown>()]));
        for (const { key, kind, name, measurement } of wanted) {
          const record = await measurer.read(measurement, model);
          entries.get(key)?.set(name, kind.packed?.(record) ?? record);
        }
        return Object.fromEntries([...entries].map(([key, own]) => [key, Object.fromEntries(own)])) as OutcomeRecords;
      },
    };
  }

  /** By model. */
  async score(models: readonly Model[], measurer: Measurer, label = "Scoring"): Promise<OutcomeRecords[]> {
    const works = models.map((model) => this.plan(model));
    const requests = works.flatMap((work) => work.requests);
    await measurer.complete(label, requests);
    const records: OutcomeRecords[] = [];
    for (const { gather } of works) records.push(await gather(measurer));
    return records;
  }
}

/** They come from the records, so a result from the store says the same. */
export function outcomeNotices(records: ByModel<OutcomeRecords>): string[] {
  return KINDS.flatMap(([key, kind]) => {
    const names = new Set(records.flatMap(([, own]) => Object.keys(own[key])));
    return [...names].flatMap((name) => {
      const having = records.filter(([, own]) => Object.hasOwn(own[key], name));
      const named: ByModel<unknown> = having.map(([model, own]) => [model, own[key][name]]);
      return kind.notices?.(name, named) ?? [];
    });
  });
}

export interface Language {
  name: string;
  text: Text;
  /** Lines, for counting tokens and for telling the language. */
  sample: string[];
  /** In the order in which they were drawn. */
  drawn: Passage[];
  /** The source language's sentences, then its own. */
  parallel?: Parallel;
  /** Whether neither side of those seems to be in this language. */
  pairsLackIt?: boolean;
}

interface SuiteOptions extends Pick<SuiteData, "base" | "views" | "allowsUnknown"> {
  /** No text that those other than `base` trained on is scored. All get the chat template of the first that has one. */
  models: readonly (Model | StoredModel)[];
  /** By language. Default: the `text` of the settings. */
  texts?(parallels: Parallel[]): [string, Text][];
  /** By language: passages that the caller has drawn itself, in place of those. */
  passages?: SuiteData["passages"];
  /** The languages that sentence pairs may go to. Default: all but English, unless that is the only one. */
  targets?(languages: string[], parallels: Parallel[]): string[];
}

interface OpenSuite {
  suite: Suite;
  languages: Language[];
  /** Sentence pairs that no language took. They are scored under the name of their second side. */
  leftOver: Parallel[];
}

/** What is wrong with the data goes to `problems`. The suite then lacks it, or is undefined if it lacks text or pairs. */
export async function openSuite(
  settings: SuiteSettings,
  { models, texts, passages, targets = allButEnglish, ...rules }: SuiteOptions,
  problems: Problems,
  reporter: Reporter,
): Promise<OpenSuite | undefined> {
  const { pairs: limit, seed, lossBytes: bytes = 0, separateLines } = settings;
  const [sides, parallels] = [sidesOfEach(settings.parallel ?? []), [] as Parallel[]];
  for (const own of sides)
    await problems.attempt(async () => parallels.push(await readParallel(own, { limit, seed, reporter })));
  const tasks = await loadTasks(settings, models, problems, reporter);

  const sources = texts?.(parallels) ?? Object.entries(settings.text ?? {});
  const checkpoints = models.flatMap((model) =>
    model !== rules.base && "checkpoint" in model ? model.checkpoint.directory : [],
  );
  const languages = [...(passages ?? [])].map(
    ([name, text]): Language => ({ name, text, sample: [...text], drawn: [] }),
  );
  for (const [name, text] of sources) {
    await problems.attempt(async () => {
      const drawn = await scoredPassages(text, { bytes, separateLines, seed, checkpoints, reporter });
      languages.push({ name, text, drawn, sample: await sampleLines(text) });
    });
  }
  const lacksPairs = parallels.length < sides.length;
  if (lacksPairs && sources.length === 0) return undefined;
  const chosen = targets([...(passages?.keys() ?? []), ...sources.map(([name]) => name)], parallels);
  if (lacksPairs || languages.length < sources.length) return undefined;
  const takers = chosen.flatMap((name) => languages.find((language) => language.name === name) ?? []);
  await dealPairs(parallels, takers);

  const leftOver = parallels.filter((own) => takers.every(({ parallel }) => parallel !== own));
  const pairs = new Map(takers.flatMap(({ name, parallel }) => (parallel ? [[name, parallel]] : [])));
  for (const parallel of leftOver) pairs.set(parallel.names[1], parallel);
  const scored = passages ?? new Map(languages.map(({ name, drawn }) => [name, textsInOrder(drawn)]));
  return { suite: new Suite({ ...rules, settings, passages: scored, pairs, tasks }), languages, leftOver };
}

function allButEnglish(languages: string[]): string[] {
  const others = languages.filter((name) => !ENGLISH.test(name));
  return others.length > 0 ? others : languages;
}

/**
 * Pairs go to the language that their second side is named for, else to the one whose text it resembles, else by their
 * place in the list. A lone set of pairs may have been given the other way round.
 */
async function dealPairs(parallels: Parallel[], languages: Language[]): Promise<void> {
  type Rule = (parallel: Parallel, language: Language) => boolean | Promise<boolean>;
  const rulesFor = (side: number): Rule[] => [
    ({ names }, { name }) => languageName(names[side]) === languageName(name),
    async ({ sentences }, { sample }) => {
      const own = await likeliestLanguage(sample);
      return own !== "und" && own === (await likeliestLanguage(sentences[side]));
    },
    ({ sentences }, { sample }) => mayShareLanguage(sample, sentences[side]),
  ];
  const rules = (parallels.length === 1 ? [1, 0] : [1]).flatMap(rulesFor);
  for (const [language, parallel] of await dealOut(parallels, languages, [...rules, () => true])) {
    language.parallel = parallel;
    language.pairsLackIt = true;
    for (const fits of [1, 0].flatMap(rulesFor)) language.pairsLackIt &&= !(await fits(parallel, language));
  }
}
