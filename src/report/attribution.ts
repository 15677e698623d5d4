// Where each language's gain or loss lies: a section of a study, and the whole page of `attribute`.

import * as Plot from "@observablehq/plot";
import { languageName } from "../data/languages.js";
import type { Component } from "../model/sublayers/sublayer.js";
import { COMPONENT_NAMES, describeAttribution, type NamedAttribution } from "../scoring/attribution.js";
import { type Estimate, sideOfZero } from "../stats/intervals.js";
import { VERSION } from "../support/files.js";
import { sum } from "../support/lists.js";
import { componentTable, layerTables, topTable } from "./attribution-tables.js";
import { colourRamp, hubLine, hubNote, layerMap, type SplitLayers } from "./charts.js";
import { languageTitle, SIGNED, SIGNIFICANT, show, WHOLE_PERCENT } from "./numbers.js";
import { writePage } from "./page.js";
import { bulletList, type Figure, paragraph, type SectionItem, subheading } from "./sections.js";
import { labelMargin, matrixRow, shorten } from "./styles.js";

const MOST_LANGUAGES_IN_ONE_MAP = 5;

const MEANING =
  "Training moved every weight at once. A weight’s share is how much its own move lowered the loss on the way from " +
  "the base to the checkpoint, so the shares add up to the whole change. A swap asks something else: what is lost " +
  "when one part goes back and all the others stay. Shares are in bits per byte, and intervals are 95%, over documents.";

export function writeAttributionReport(
  page: { baseName: string; modelName: string; languages: NamedAttribution[]; notices: string[] },
  directory: string,
): Promise<string> {
  const { baseName, modelName: name, languages, notices } = page;
  const { maps, details } = attributionContent(languages);
  const findings = bulletList(
    "findings",
    languages.map((own) => describeAttribution(...own)),
  );
  const sections = [
    { id: "map", title: "The map", content: [{ ...overviewMap(languages), wide: true }, findings, ...maps] },
    { id: "details", title: "Details", content: details },
  ];
  const facts = { "Base model": baseName, Languages: languages.map(([own]) => languageName(own)).join(", ") };
  const answer = `In ${languages.map(largestShareText).join("; in ")}.`;
  const masthead = { kicker: "Where training changed the loss", name, answer, facts, version: VERSION, notices };
  return writePage(masthead, sections, directory);
}

function largestShareText([name, { change, components, addsUp }]: NamedAttribution): string {
  const side = sideOfZero(change);
  if (side === 0) return `${languageName(name)}, the change is too small for this sample`;
  const [{ component, value }] = components.toSorted((a, b) => side * (b.value - a.value));
  const share = `${addsUp ? "" : "roughly "}${show(value / change.value, WHOLE_PERCENT)}%`;
  return `${languageName(name)}, the largest share of the ${side > 0 ? "gain" : "forgetting"} is in the ${COMPONENT_NAMES[component]} (${share})`;
}

export function attributionContent(
  languages: NamedAttribution[],
  split?: SplitLayers,
): Record<"maps" | "details", SectionItem[]> {
  const maps = [paragraph(MEANING), ...componentTable(languages)];
  const details = languages.flatMap(([name, own]) => [
    subheading(languageName(name)),
    matrixMap([name, own], split),
    ...topTable([name, own]),
    ...layerTables([name, own]),
  ]);
  return { maps, details };
}

const colourAt = colourRamp("rdbu", [0, 1]);

function reachOf(shares: Estimate[]): number {
  return shares.reduce((most, { value }) => Math.max(most, Math.abs(value)), 0);
}

function fillOf({ value }: Estimate, reach: number): string {
  return colourAt(0.5 + (reach > 0 ? value / reach / 2 : 0));
}

/** All languages in one small map. Each has its own scale, but noise is not stretched to fill one. */
export function overviewMap(all: NamedAttribution[], split?: SplitLayers): Figure {
  const languages = all.slice(0, MOST_LANGUAGES_IN_ONE_MAP);
  const names = languages.map(([name]) => name);
  const widest = reachOf(languages.flatMap(([, own]) => own.sublayers));
  const labels = new Map<string, string>();
  const titles: { row: string; text: string; more: string }[] = [];
  const cells = languages.flatMap(([name, own]) => {
    const side = sideOfZero(own.change);
    const partOf = (...components: Component[]): string => {
      const shares = own.components.filter(({ component }) => components.includes(component));
      return side === 0 ? "" : ` ${show(sum(shares.map(({ value }) => value)) / own.change.value, WHOLE_PERCENT)}%`;
    };
    const text = `${shorten(languageName(name), 16)}: ${["forgetting", "no clear change", "gain"][side + 1]}`;
    titles.push({
      row: name,
      text,
      more: side === 0 ? "" : `,${partOf("embeddings", "final-norm", "head")} outside the layers`,
    });
    labels.set(name, "");
    return (["attention", "ffn"] as const).flatMap((component) => {
      const row = `${languageTitle(name, names)} ${COMPONENT_NAMES[component]}`;
      labels.set(row, COMPONENT_NAMES[component] + partOf(component));
      const reach = side === 0 ? widest : reachOf(own.sublayers);
      const shares = own.sublayers.filter((cell) => cell.component === component);
      return shares.map((share) => ({
        layer: share.layer,
        row,
        fill: fillOf(share, reach),
        value: show(share, SIGNED),
      }));
    });
  });
  const hub = split && hubLine(split);
  const map = {
    cells,
    rows: [...labels.keys()],
    layerCount: languages[0][1].layers.length,
    labelOf: (row: string) => labels.get(row) ?? "",
    rowHeight: Math.min(26, Math.max(15, 190 / labels.size)),
  };
  const dx = 4 - labelMargin([...labels.values()]);
  const rough = languages.filter(([, own]) => !own.addsUp && sideOfZero(own.change) !== 0);
  const others = all.length > languages.length ? " The other languages are further down." : "";
  return {
    kind: "figure",
    name: "gain-and-forgetting",
    title: "Where the gain and the forgetting lie",
    caption: `Each language has its own scale.${others}`,
    chart: (width) =>
      layerMap(map, width, {
        legend: [{ label: "Loss", from: "raised", to: "lowered", colourAt }, ...(hub?.legend ?? [])],
        note: rough.length > 0 ? "Some shares are rough: they do not add up." : split && hubNote(split),
        over: [
          hub?.over,
          Plot.text(titles, {
            y: "row",
            text: ({ text, more }) => (1.1 * labelMargin([text + more]) < width ? text + more : text),
            frameAnchor: "left",
            dx,
            dy: 2,
            fontWeight: "bold",
          }),
        ],
      }),
  };
}

function matrixMap([name, own]: NamedAttribution, split?: SplitLayers): Figure {
  const shares = own.matrices.map((cell) => ({ ...cell, row: matrixRow(cell) }));
  const reach = reachOf(shares);
  const rows = [...new Set(shares.map(({ row }) => row))].sort((a, b) => a.localeCompare(b));
  const cells = shares.map(({ layer, row, ...share }) => ({
    layer,
    row,
    fill: fillOf(share, reach),
    value: show(share, SIGNED),
  }));
  const outside = own.components
    .filter(({ component }) => !own.sublayers.some((cell) => cell.component === component))
    .map(({ component, value }) => `${COMPONENT_NAMES[component]} ${show(value, SIGNED)}`);
  const hub = split && hubLine(split);
  const ramp = {
    label: shorten(languageName(name), 16),
    from: show(-reach, SIGNIFICANT),
    to: show(reach, SIGNIFICANT),
    colourAt,
  };
  return {
    kind: "figure",
    name: `attribution-matrix-${name}`,
    title: `Shares of the change in ${languageName(name)}, by layer and matrix`,
    caption: `Blue lowered the loss, and red raised it. Outside the layers: ${outside.join(", ")}.`,
    wide: true,
    chart: (width) =>
      layerMap({ cells, rows, layerCount: own.layers.length }, width, {
        legend: [ramp, ...(hub?.legend ?? [])],
        note: own.addsUp ? split && hubNote(split) : "These shares do not add up to the change.",
        over: hub?.over,
      }),
  };
}
