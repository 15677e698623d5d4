// A study's models and data, and the measurements that all its target languages have in common.

import type { SeriesEntry } from "../../../checkpoint/series.js";
import { streamCorpus } from "../../../data/corpus.js";
import { type Text, textsInOrder } from "../../../data/corpus-sample.js";
import { languageName, paperInputs } from "../../../data/languages.js";
import type { Parallel } from "../../../data/parallel.js";
import { attributionMeasurement } from "../../../measure/attribution.js";
import { driftMeasurement } from "../../../measure/drift.js";
import type { Measurement } from "../../../measure/measurement.js";
import { type FiringRecord, firingMeasurement } from "../../../measure/neurons.js";
import { firstWithin } from "../../../measure/passages.js";
import type { AttributionRecord, DriftRecord } from "../../../measure/records.js";
import { RETRIEVAL_VIEWS } from "../../../measure/retrieval.js";
import { type WindowsOf, windowedText } from "../../../measure/windows.js";
import type { StoredModel } from "../../../model/model.js";
import type { Health } from "../../../scoring/health.js";
import type { NamedTask } from "../../../scoring/kind.js";
import { ATTRIBUTION_BYTES } from "../../../scoring/settings.js";
import { ENGLISH, type Language, openSuite, type Suite } from "../../../scoring/suite.js";
import type { Problems } from "../../../support/errors.js";
import { groupBy, listText, range } from "../../../support/lists.js";
import type { Reporter } from "../../../support/reporter.js";
import { healthMeasurement } from "../health.js";
import { type SwapSamples, swapSamples } from "../swaps/samples.js";
import { isExact, type StudySettings } from "./settings.js";

type Measurements = Suite["measurements"] & {
  drift: Measurement<DriftRecord>;
  health?: Measurement<Health>;
  /** By language. */
  attribution: Map<string, Measurement<AttributionRecord>>;
  /** By language. Empty where there are too few languages to find neurons, unless it is experts that fire. */
  firing: Map<string, Measurement<FiringRecord>>;
  /** The same, on the text where the neurons' activation is followed through training. */
  tracking: Map<string, Measurement<FiringRecord>>;
};

export type StudyCheckpoint = SeriesEntry & { model: StoredModel };

export interface StudyModels {
  base: StoredModel;
  /** In order of step; at least one. */
  checkpoints: StudyCheckpoint[];
  skipped: { name: string; reason: string }[];
}

/** With the windows in which its neurons are counted. */
export type StudyLanguage = Language & { windows: WindowsOf };

export interface OpenStudy extends StudyModels {
  settings: StudySettings;
  suite: Suite;
  samples: SwapSamples;
  tasks: readonly NamedTask[];
  languages: StudyLanguage[];
  /** The new languages: at least one. */
  targets: StudyLanguage[];
  measurements: Measurements;
}

function measurementsFor(
  settings: StudySettings,
  base: StoredModel,
  languages: StudyLanguage[],
  suite: Suite,
): Measurements {
  const compared = languages.length > 1 || base.architecture.experts ? languages : [];
  const { window, separateLines, firstTokens, attributionPoints: points } = settings;
  const attribution: Measurements["attribution"] = new Map();
  for (const { name, drawn } of languages) {
    const passages = textsInOrder(firstWithin(drawn, settings.attributionBytes ?? ATTRIBUTION_BYTES));
    const options = { points, window, separateLines, firstTokens, label: `attribution (${name})` };
    if (passages.length > 0) attribution.set(name, attributionMeasurement(base, passages, options));
  }
  const firing = new Map(compared.map(({ name, windows }) => [name, firingMeasurement(name, windows)]));
  // The routing test gives the same change, on all the text.
  const tracksAll =
    isExact(settings) || settings.controls === "full" || (settings.tokens ?? Infinity) < 2 * TRACKED_TOKENS;
  return {
    ...suite.measurements,
    drift: driftMeasurement(base),
    health: settings.health === false ? undefined : healthMeasurement(base, settings.out),
    attribution,
    firing,
    tracking: tracksAll
      ? firing
      : new Map(compared.map(({ name, windows }) => [name, firingMeasurement(name, someOf(windows))])),
  };
}

/** Finding neurons takes each one's rate, but following them only a paired mean over them all. */
const TRACKED_TOKENS = 16_384;

/** Spread evenly over the text. */
function someOf(windowsOf: WindowsOf): WindowsOf {
  return async (model) => {
    const all = await windowsOf(model);
    const count = Math.ceil(TRACKED_TOKENS / all[0].length);
    return 2 * count > all.length ? all : range(count).map((place) => all[Math.floor((place * all.length) / count)]);
  };
}

export function finalOf({ checkpoints }: StudyModels): StudyCheckpoint {
  return checkpoints[checkpoints.length - 1];
}

/** Reads the data also where the models could not be opened, so that all problems are told at once. */
export async function withData(
  models: StudyModels | undefined,
  settings: StudySettings,
  problems: Problems,
  reporter: Reporter,
): Promise<OpenStudy | undefined> {
  const [base, codes] = [models?.base, settings.languages];
  const paper = codes && (await problems.attempt(() => paperInputs(...codes)));
  const given = Object.entries(settings.text ?? paper?.text ?? {});
  const texts = (parallels: Parallel[]): [string, Text][] => {
    if (given.length === 1) {
      reporter.notice("Neurons and the FFN swap are left out, since they need --text in two or more languages.");
    }
    if (given.length > 0) return given;
    reporter.notice("No --text was given, so neurons and loss are measured on the parallel sentences.");
    const sides = parallels.flatMap(({ names, sentences }, index) =>
      (index === 0 ? [0, 1] : [1]).map((side): [string, Text] => [names[side], sentences[side]]),
    );
    for (const [name, same] of groupBy(sides, ([own]) => own)) {
      if (same.length > 1) problems.add(`Two sides of --parallel are both called ${name}. Rename one, or give --text.`);
    }
    return sides;
  };
  let names: string[] = [];
  const targetsAmong = (known: string[], parallels: Parallel[]): string[] => {
    const named = [
      ...new Set([settings.target ?? codes?.slice(1).filter((code) => known.includes(code)) ?? []].flat()),
    ];
    for (const name of named.filter((own) => !known.includes(own))) {
      problems.add(`--target is ${name}, but the languages are ${known.join(", ")}. Name one of them.`);
    }
    names = named.length > 0 ? named : guessTargets(known, parallels, reporter);
    return names;
  };
  const allViews = RETRIEVAL_VIEWS.filter((view) => view !== settings.pooling);
  const opened = await openSuite(
    { ...settings, parallel: settings.parallel ?? paper?.parallel, tasks: settings.tasks ?? paper?.tasks },
    {
      base,
      models: models ? [...models.checkpoints.map(({ model }) => model).reverse(), models.base] : [],
      texts,
      targets: targetsAmong,
      views: (model) => (model.isHybrid ? ["centred"] : allViews),
    },
    problems,
    reporter,
  );
  if (!opened) return undefined;

  const { suite, leftOver } = opened;
  const languages = opened.languages.map((language): StudyLanguage => {
    const { name, text } = language;
    const rows = (): AsyncIterable<string[]> | string[][] =>
      typeof text === "string" ? streamCorpus(text, { reporter }) : [[...text]];
    return { ...language, windows: windowedText(name, rows, { ...settings, base }, reporter) };
  });
  const targets = names.flatMap((name) => languages.find((language) => language.name === name) ?? []);
  if (targets.length < names.length) return undefined;
  if (leftOver.length > 0) {
    const found = names.length > 0 ? `the new languages are only ${listText(names)}` : "all of --text is English";
    problems.add(
      `--parallel has ${targets.length + leftOver.length} sides after the source language's, but ${found}. ` +
        "Give the source language first, and then one side for each --target.",
    );
  }
  for (const { name, parallel, pairsLackIt } of targets) {
    if (!parallel) reporter.notice(noPairsText(name));
    else if (pairsLackIt) reporter.notice(otherPairsText(parallel.names, name));
  }
  if (targets.length === 0) return undefined;
  const samples = await problems.attempt(() =>
    swapSamples(suite, languages, settings, models?.checkpoints.length ?? 0),
  );
  if (!models || !samples) return undefined;
  const measurements = measurementsFor(settings, models.base, languages, suite);
  return { ...models, settings, suite, samples, tasks: suite.data.tasks, languages, targets, measurements };
}

function noPairsText(target: string): string {
  return `Retrieval, the hub and the claims about it are left out for ${languageName(target)}, since they need --parallel text.`;
}

function otherPairsText(sides: readonly string[], target: string): string {
  return (
    `The target language is ${target}, but retrieval and the hub come from pairs of ${listText(sides)}, whose text ` +
    `seems to be in other languages. They may not hold for ${target}: give --parallel with a side in it, or another --target.`
  );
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
