// The page of a survey: the table, and then for each language its loss, its cost and its retrieval, model by model.

import * as Plot from "@observablehq/plot";
import { languageName } from "../../data/languages.js";
import {
  BOTTOM_AXIS,
  barChart,
  baselineMark,
  hubChart,
  pointAt,
  pointsOf,
  scatterChart,
  seriesMarks,
  VIEW_LABELS,
  valueAxis,
} from "../../report/charts.js";
import {
  COUNT,
  counted,
  DECIMAL,
  INDEX,
  languageTitle,
  PERCENT,
  quantity,
  SIGNED,
  unitFor,
} from "../../report/numbers.js";
import { writePage } from "../../report/page.js";
import {
  bulletList,
  type Chart,
  type Figure,
  paragraph,
  type SectionItem,
  type SeriesStyle,
  type Table,
  tableOf,
} from "../../report/sections.js";
import { numberedStyle, STYLES, shorten } from "../../report/styles.js";
import { entryOf, listText, range } from "../../support/lists.js";
import { kneeOf } from "../../tokenizer/extension-curve.js";
import { answerOf, extendCommands, type LanguageScores, type SurveyResult } from "./results.js";
import { footnotesOf, wholeTable } from "./table.js";

/** A model in one language. It keeps its colour throughout the page. */
type Entry = LanguageScores & { model: string; style: SeriesStyle };
type WithRetrieval = Entry & { retrieval: NonNullable<Entry["retrieval"]> };
type Pairs = NonNullable<SurveyResult["languages"][string]["parallel"]>;

const OTHER_POOLINGS = { "without-sinks": "8 3", mean: "2 2", centred: "5 3" } as const;

export function writeSurveyReport(result: SurveyResult, directory: string): Promise<string> {
  const { findings, notices, version } = result;
  const [models, languages] = [Object.keys(result.models), Object.keys(result.languages)];
  const titles = languages.map((language) => languageTitle(language, languages));
  const opening = [
    ...(findings.length > 0 ? [bulletList("findings", findings)] : []),
    ...extendCommands(result),
    wholeTable(result),
    ...footnotesOf(result).map(paragraph),
  ];
  const sections = [
    { id: "findings", title: "Findings", content: opening },
    ...titles.map((title, at) => ({
      id: `language-${at + 1}`,
      title,
      content: languageItems(result, languages[at], title),
    })),
  ];
  const name = `${counted(models.length, "base model")} in ${listText(titles)}`;
  const masthead = {
    kicker: "A survey",
    name,
    answer: answerOf(result),
    facts: { Models: listText(models) },
    version,
    notices,
  };
  return writePage(masthead, sections, directory);
}

function languageItems(result: SurveyResult, language: string, title: string): SectionItem[] {
  const entries = Object.entries(result.models).map(
    ([model, own], index): Entry => ({
      ...own[language],
      model,
      style: numberedStyle(index, shortName(model, result)),
    }),
  );
  const { lead, parallel } = result.languages[language];
  const about = {
    name: `loss-${language}`,
    title: `Loss in ${title}, against the lowest`,
    caption:
      "In bits per byte. The gap is paired by document, so it can be clear where the models’ own intervals overlap. " +
      "Its interval allows for the number of models.",
    folded: true,
  };
  const gaps = tableOf(about, lead ? entries : [], {
    Model: ({ model }) => model,
    Loss: ({ loss }) => quantity(loss, DECIMAL),
    "Above the lowest": ({ model }) => quantity(lead && entryOf(lead.over, model), SIGNED),
    "Text lost by the tokenizer (%)": ({ lostRate }) => quantity(lostRate, PERCENT),
  });
  return [
    ...lossFigures(entries, language, title),
    ...extensionFigures(entries, language, title),
    ...gaps,
    ...(parallel ? retrievalItems(entries as WithRetrieval[], parallel, language, title) : []),
  ];
}

/** Labels are cut at their ends, where paths and Hugging Face names differ. So they lose their starts, if they stay distinct. */
function shortName(model: string, { models }: SurveyResult): string {
  const tail = (name: string, parts: number): string => name.split(/[\\/]/).filter(Boolean).slice(-parts).join("/");
  const isOwn = (parts: number): boolean =>
    Object.keys(models).every((other) => other === model || tail(other, parts) !== tail(model, parts));
  const parts = [1, 2, 3].find(isOwn);
  return shorten(parts ? tail(model, parts) : model, 40);
}

function lossFigures(entries: Entry[], language: string, title: string): Figure[] {
  const left = entries.filter(({ isComparable }) => !isComparable).map(({ style }) => style.label);
  const note = left.length > 0 ? shorten(`Without ${listText(left)}: not comparable.`, 56) : undefined;
  const comparable = entries.filter(({ isComparable }) => isComparable);
  const unit = unitFor(
    "arithmetic",
    comparable.map(({ training }) => training?.flops),
  );
  const costs = comparable.flatMap(({ style, loss, training }) =>
    training ? { style, x: training.flops * unit.scale, y: loss } : [],
  );
  const tokens: Figure = {
    kind: "figure",
    name: `tokens-${language}`,
    title: `Tokens per word in ${title}`,
    caption: "Fewer tokens make training and use cheaper, and fit more text in a window.",
    chart: () =>
      barChart(
        entries.map(({ style, tokensPerWord }) => ({ ...style, y: tokensPerWord })),
        "Tokens per word",
      ),
  };
  const lossAlone = (): Chart =>
    barChart(
      comparable.map(({ style, loss }) => ({ ...style, ...pointAt(0, loss, DECIMAL) })),
      "Bits per byte",
    );
  const lossByCost = (): Chart =>
    scatterChart(costs, { x: `Arithmetic of training (${unit.name})`, y: "Bits per byte" });
  const loss: Figure = {
    kind: "figure",
    name: `loss-${language}`,
    title: costs.length > 0 ? `Loss in ${title}, against the cost of training` : `Loss in ${title}`,
    caption: `Lower is better${costs.length > 0 ? ", and further left is cheaper" : ""}. All models are scored on the same text.`,
    chart: () => ({ ...(costs.length > 0 ? lossByCost() : lossAlone()), note }),
  };
  return comparable.length > 0 ? [loss, tokens] : [tokens];
}

function extensionFigures(entries: Entry[], language: string, title: string): Figure[] {
  const curves = entries.flatMap(({ style, extension }) =>
    extension ? { style, points: extension.points.map((own) => ({ x: own.added, y: 100 * own.arithmeticShare })) } : [],
  );
  const knees = entries.flatMap(({ extension }) => (extension?.isWorthwhile ? kneeOf(extension) : []));
  const figure: Figure = {
    kind: "figure",
    name: `extension-${language}`,
    title: `What new tokens would save in ${title}`,
    caption:
      "The arithmetic of training on the same text, against each model’s own. New tokens shorten the text, but lengthen " +
      `the head.${knees.length > 0 ? " A ring marks the number that is worth adding." : ""}`,
    chart: () => ({
      plot: {
        x: { ...BOTTOM_AXIS, label: "Tokens added", nice: true, ticks: 4, inset: 10, tickFormat: COUNT.format },
        y: valueAxis("Arithmetic (%)", { zero: true }),
        marks: [
          curves.map((series) => seriesMarks(series)),
          Plot.dot(
            knees.map((own) => [own.added, 100 * own.arithmeticShare]),
            { r: 7 },
          ),
        ],
      },
      legend: curves.map(({ style }) => style),
    }),
  };
  return curves.length > 0 ? [figure] : [];
}

function retrievalItems(entries: WithRetrieval[], parallel: Pairs, language: string, title: string): SectionItem[] {
  const chance = baselineMark(100 / parallel.pairs, STYLES.chance);
  const peaks = entries.flatMap(({ retrieval: { accuracy, views } }) => [
    ...accuracy,
    ...Object.keys(OTHER_POOLINGS).flatMap((view) => entryOf(views as Record<string, number[]>, view) ?? []),
  ]);
  // One scale for all the models' own figures, so that their heights compare.
  const shared = valueAxis("Retrieval accuracy (%)", { domain: [0, 100 * Math.max(1 / parallel.pairs, ...peaks)] });
  const byDepth = entries.map(({ style, retrieval: { accuracy } }) => ({
    style,
    points: pointsOf(accuracy).map(({ x, y }) => ({ x: Number(((100 * (x + 1)) / accuracy.length).toFixed(1)), y })),
  }));
  const together: Figure = {
    kind: "figure",
    name: `retrieval-${language}`,
    title: `Retrieval in ${title}, by depth`,
    caption:
      `How often the nearest sentence in the other language is the translation (${listText(parallel.names.map(languageName))}, ` +
      `${counted(parallel.pairs, "pair")}). Shared names and numbers find some translations even in the first layer.`,
    wide: true,
    chart: () => ({
      plot: {
        x: { ...BOTTOM_AXIS, label: "Depth (% of the layers)", domain: [0, 100], inset: 6 },
        y: valueAxis("Retrieval accuracy (%)", { zero: true }),
        marks: [chance, byDepth.map((series) => seriesMarks(series))],
      },
      legend: [...byDepth.map(({ style }) => style), STYLES.chance],
    }),
  };
  const alone = entries.map(
    (entry): Figure => ({
      kind: "figure",
      name: `hub-${language}-${entry.style.label}`,
      title: `The hub of ${entry.model} in ${title}`,
      caption: entry.retrieval.hub.hubFound
        ? "The shaded layers find more translations than the others. The thin lines pool sentences in other ways."
        : `No hub found: ${entry.retrieval.hub.reason}. The thin lines pool sentences in other ways.`,
      chart: (width) => poolingsChart(entry, parallel, { y: shared, chance, width }),
    }),
  );
  const about = {
    name: `retrieval-${language}`,
    title: `Retrieval in ${title}, by layer`,
    caption: "Accuracies in percent.",
    folded: true,
  };
  const layers = range(Math.max(...entries.map(({ retrieval }) => retrieval.accuracy.length)));
  const table: Table = {
    kind: "table",
    ...about,
    columns: ["Layer", ...entries.map(({ model }) => model)],
    rows: layers.map((layer) => [
      quantity(layer, INDEX),
      ...entries.map(({ retrieval }) => quantity(retrieval.accuracy.at(layer), PERCENT)),
    ]),
  };
  return [together, ...alone, table];
}

function poolingsChart(
  { style, retrieval }: WithRetrieval,
  parallel: Pairs,
  { y, chance, width }: { y: Plot.ScaleOptions; chance: Plot.Markish; width: number },
): Chart {
  const others = (Object.keys(OTHER_POOLINGS) as (keyof typeof OTHER_POOLINGS)[]).flatMap((view) => {
    const curve = retrieval.views[view];
    const own = { label: VIEW_LABELS[view], colour: STYLES.base.colour, dashes: OTHER_POOLINGS[view] };
    return curve ? { style: own, points: pointsOf(curve) } : [];
  });
  const series = [{ style, points: pointsOf(retrieval.accuracy) }, ...others];
  const marks = [chance, series.toReversed().map((each) => seriesMarks(each))];
  const legend = [...series.map((each) => each.style), STYLES.chance];
  return hubChart({ ...retrieval, parallel, layerCount: retrieval.accuracy.length }, width, { y, marks }, legend);
}
