// Where each language's gain or loss lies: a section of a study, and the whole page of `attribute`.

import { COMPONENT_NAMES, describeAttribution, type LanguageAttribution } from "../study/attribution/summary.js";
import type { Estimate, StudyResults } from "../study/results.js";
import { range } from "../support/lists.js";
import { VERSION } from "../support/version.js";
import { type Block, type Figure, type Section, type Table, tableOf } from "./exhibits.js";
import { hubLine, layerMap, matrixRow } from "./layer-map.js";
import { shorten } from "./legend.js";
import { colourRamp, hubNote } from "./marks.js";
import { counted, INDEX, PERCENT, quantity, SIGNED, SIGNIFICANT, show } from "./numbers.js";
import { writePage } from "./page/files.js";
import { verdictList } from "./sections/findings.js";
import { bulletList, notMeasured, paragraph, subheading } from "./sections/prose.js";

type Language = [name: string, attribution: LanguageAttribution];

const MEANING =
  "Training moved every weight at once. A weight’s share is how much its own move lowered the loss on the way from " +
  "the base to the checkpoint, so the shares add up to the whole change. A swap asks something else: what is lost " +
  "when one part goes back and all the others stay. Shares are in bits per byte, and intervals are 95%, over documents.";

export function attributionSection(results: StudyResults): Section {
  const { attribution, targetLanguage, verdicts } = results;
  const about = { id: "attribution", title: "Where it was learned" };
  if (verdicts.length === 0) return { ...about, blocks: [] };
  if (!attribution) {
    return { ...about, blocks: [notMeasured("The change in loss was not shared out.", "--attribution-bytes 8192")] };
  }
  const languages = Object.entries(attribution.languages).sort(
    ([a], [b]) => Number(b === targetLanguage) - Number(a === targetLanguage),
  );
  const { overview, details } = attributionBlocks(languages, results);
  const claims = [subheading("The paper’s claims, by these shares"), verdictList(attribution.verdicts)];
  return { ...about, blocks: [...overview, ...claims, ...details] };
}

export interface AttributionPage {
  baseName: string;
  modelName: string;
  languages: Language[];
  notices: string[];
}

export function writeAttributionReport(page: AttributionPage, directory: string): Promise<string> {
  const { baseName, modelName: name, languages, notices } = page;
  const { overview, details } = attributionBlocks(languages);
  const sections = [
    {
      id: "map",
      title: "The map",
      blocks: [...overview, ...(notices.length > 0 ? [bulletList("caution", notices)] : [])],
    },
    { id: "details", title: "Details", blocks: details },
  ];
  const facts = { "Base model": baseName, Languages: languages.map(([own]) => own).join(", ") };
  return writePage({ kicker: "Where training changed the loss", name, facts, version: VERSION }, sections, directory);
}

function attributionBlocks(languages: Language[], study?: StudyResults): Record<"overview" | "details", Block[]> {
  const overview = [
    paragraph(MEANING),
    ...languages.map(([name, own]) => {
      const cells = own.sublayers.map((cell) => ({ ...cell, row: COMPONENT_NAMES[cell.component] }));
      return shareMap([name, own], "component", cells, study);
    }),
    ...componentTable(languages),
  ];
  const details = languages.flatMap(([name, own]) => {
    const cells = own.matrices.map((cell) => ({ ...cell, row: matrixRow(cell) }));
    return [
      subheading(`In detail: ${name}`),
      shareMap([name, own], "matrix", cells, study),
      ...topTable([name, own]),
      ...layerTables([name, own]),
    ];
  });
  return { overview, details };
}

function shareMap(
  [name, own]: Language,
  by: "component" | "matrix",
  shares: (Estimate & { layer: number; row: string })[],
  study?: StudyResults,
): Figure {
  const reach = shares.reduce((most, { value }) => Math.max(most, Math.abs(value)), 0);
  const colourAt = colourRamp("rdbu", [0, 1]);
  const rows = [...new Set(shares.map(({ row }) => row))].sort((a, b) => a.localeCompare(b));
  const cells = shares.map(({ layer, row, ...share }) => ({
    layer,
    row,
    fill: colourAt(0.5 + (reach > 0 ? share.value / reach / 2 : 0)),
    value: show(share, SIGNED),
  }));
  const outside = own.components
    .filter(({ component }) => !own.sublayers.some((cell) => cell.component === component))
    .map(({ component, value }) => `${COMPONENT_NAMES[component]} ${show(value, SIGNED)}`);
  const hub = study && hubLine(study, rows.length);
  const ramp = { label: shorten(name, 16), from: show(-reach, SIGNIFICANT), to: show(reach, SIGNIFICANT), colourAt };
  return {
    kind: "figure",
    name: `attribution-${by}-${name}`,
    title: `Shares of the change in ${name}, by layer and ${by}`,
    caption:
      `Blue lowered the loss, and red raised it. Outside the layers: ${outside.join(", ")}.` +
      (by === "component" ? ` ${describeAttribution(name, own)}` : ""),
    wide: true,
    chart: (width) =>
      layerMap({ cells, rows, layerCount: own.layers.length }, width, {
        legend: [ramp, ...(hub?.legend ?? [])],
        note: own.addsUp ? study && hubNote(study) : "These shares do not add up to the change.",
        over: hub?.over,
      }),
  };
}

function componentTable(languages: Language[]): Table[] {
  const sizes = languages.map(
    ([name, own]) =>
      `${name}: ${counted(own.documents, "document")}, ${counted(own.points, "point")}, and a residual of ${show(own.residual, SIGNED)}`,
  );
  const about = {
    name: "attribution-components",
    title: "Shares by component",
    caption: `A positive share lowered the loss. The residual is what the shares miss of the change. ${sizes.join("; ")}.`,
  };
  const rows = languages.flatMap(([name, own]) => own.components.map((share) => ({ name, share })));
  return tableOf(about, rows, {
    Language: ({ name }) => name,
    Component: ({ share }) => COMPONENT_NAMES[share.component],
    Share: ({ share }) => quantity(share, SIGNED),
    "Of the change (%)": ({ share }) => quantity(share.fraction, PERCENT),
  });
}

function topTable([name, { top, change }]: Language): Table[] {
  const about = {
    name: `attribution-top-${name}`,
    title: `The heads, neurons and tokens behind the change in ${name}`,
    caption: `Those that ${change.value < 0 ? "raised" : "lowered"} the loss most. A head or neuron is given as its layer and its index there. A token’s share is that of its rows in the embeddings and the head.`,
  };
  const placeOf = (unit?: { layer: number; index: number }): string | null =>
    unit ? `${unit.layer}, ${unit.index}` : null;
  return tableOf(about, range(Math.max(top.heads.length, top.neurons.length, top.tokens.length)), {
    Head: (rank) => placeOf(top.heads[rank]),
    "Head’s share": (rank) => quantity(top.heads[rank]?.share, SIGNED),
    Neuron: (rank) => placeOf(top.neurons[rank]),
    "Neuron’s share": (rank) => quantity(top.neurons[rank]?.share, SIGNED),
    Token: (rank) => top.tokens[rank]?.token ?? null,
    "Token’s share": (rank) => quantity(top.tokens[rank]?.share, SIGNED),
  });
}

function layerTables([name, { layers, sublayers, matrices }]: Language): Table[] {
  const about = (by: string): Parameters<typeof tableOf>[0] => ({
    name: `attribution-${by}-${name}`,
    title: `Shares of the change in ${name}, by ${by}`,
    caption: "A positive share lowered the loss.",
    folded: true,
  });
  const shareOf = (layer: number, component: string): Estimate | undefined =>
    sublayers.find((own) => own.layer === layer && own.component === component);
  return [
    ...tableOf(about("layer"), range(layers.length), {
      Layer: (layer) => quantity(layer, INDEX),
      Whole: (layer) => quantity(layers[layer], SIGNED),
      Attention: (layer) => quantity(shareOf(layer, "attention"), SIGNED),
      FFN: (layer) => quantity(shareOf(layer, "ffn"), SIGNED),
    }),
    ...tableOf(about("matrix"), matrices, {
      Layer: ({ layer }) => quantity(layer, INDEX),
      Matrix: matrixRow,
      Share: (own) => quantity(own, SIGNED),
    }),
  ];
}
