// What a language's attribution shows, in bits per byte and with intervals over documents.

import { z } from "zod";
import { languageName } from "../data/languages.js";
import { addsUp, RESIDUAL_LIMIT, residualOf, TOP_COUNT } from "../measure/attribution.js";
import type { AttributionRecord } from "../measure/records.js";
import type { Component } from "../model/sublayers/sublayer.js";
import {
  type Estimate,
  estimate,
  intervalOf,
  ratioInterval,
  ratioSample,
  type Sample,
  sideOfZero,
} from "../stats/intervals.js";
import { groupBy, listText, range, sum } from "../support/lists.js";
import { estimateText, figure, percent } from "./wording.js";

const component = z.enum(["embeddings", "attention", "ffn", "norms", "final-norm", "head"]);
const unit = z.object({ layer: z.int(), index: z.int(), share: z.number() });

export const languageAttribution = z.object({
  /** The loss at the two ends of the path, and the first less the second. */
  base: z.number(),
  model: z.number(),
  change: estimate,
  /** The change less the sum of the shares. */
  residual: z.number(),
  addsUp: z.boolean(),
  points: z.int(),
  documents: z.int(),
  bytes: z.int(),
  /** By Hugging Face name. */
  tensors: z.record(z.string(), z.number()),
  /** `fraction` is of the change, and null where that is within noise. */
  components: z.array(estimate.extend({ component, fraction: estimate.nullable() })),
  layers: z.array(estimate),
  /** Each layer's attention, FFN and norms. */
  sublayers: z.array(estimate.extend({ layer: z.int(), component })),
  /** A matrix counts with its bias. */
  matrices: z.array(estimate.extend({ layer: z.int(), component, matrix: z.string() })),
  /** Those that did most for the change, be it a gain or a loss. */
  top: z.object({
    heads: z.array(unit),
    neurons: z.array(unit),
    /** Only for a model that has them. */
    experts: z.array(unit).optional(),
    tokens: z.array(z.object({ token: z.string(), id: z.int(), share: z.number() })),
  }),
});

export type LanguageAttribution = z.infer<typeof languageAttribution>;

export type NamedAttribution = [language: string, attribution: LanguageAttribution];

type Tensors = AttributionRecord["tensors"];

export const COMPONENT_NAMES: Record<Component, string> = {
  embeddings: "embeddings",
  attention: "attention",
  ffn: "FFN",
  norms: "norms",
  "final-norm": "final norm",
  head: "head",
};

/** Turns a record's nats into bits per byte. */
export function scaleOf({ bytes }: AttributionRecord): number {
  return 1 / Math.LN2 / sum(bytes);
}

export function shareSample({ bytes }: AttributionRecord, tensors: Tensors): Sample {
  const bits = bytes.map((_, document) => sum(tensors.map(({ shares }) => shares[document])) / Math.LN2);
  return ratioSample(bits, bytes);
}

function changeSample({ baseNats, nats, bytes }: AttributionRecord): Sample {
  const bits = baseNats.map((before, document) => (before - nats[document]) / Math.LN2);
  return ratioSample(bits, bytes);
}

export function summarize(record: AttributionRecord): LanguageAttribution {
  const scale = scaleOf(record);
  const change = changeSample(record);
  /** Of the tensors that are alike in these keys. */
  const grouped = <Key extends keyof Tensors[number]>(tensors: Tensors, ...keys: Key[]) =>
    [...groupBy(tensors, (tensor) => String(keys.map((key) => tensor[key]))).values()].map((own) => ({
      ...(Object.fromEntries(keys.map((key) => [key, own[0][key]])) as { [Own in Key]: Tensors[number][Own] & {} }),
      ...intervalOf(shareSample(record, own)),
    }));
  const fractionOf = (wanted: Component): Estimate | null => {
    const own = record.tensors.filter((tensor) => tensor.component === wanted);
    return ratioInterval(shareSample(record, own), change);
  };
  const inLayers = record.tensors.filter(({ layer }) => layer !== null);
  const ofMatrices = inLayers.filter(({ matrix }) => matrix);
  const direction = change.value < 0 ? -1 : 1;
  const topOf = (shares: number[]): { index: number; share: number }[] =>
    range(shares.length)
      .filter((index) => direction * shares[index] > 0)
      .sort((a, b) => direction * (shares[b] - shares[a]))
      .slice(0, TOP_COUNT)
      .map((index) => ({ index, share: scale * shares[index] }));
  const topUnits = (byLayer: number[][]): LanguageAttribution["top"]["heads"] =>
    byLayer
      .flatMap((shares, layer) => topOf(shares).map((own) => ({ layer, ...own })))
      .sort((a, b) => direction * (b.share - a.share))
      .slice(0, TOP_COUNT);
  return {
    base: scale * sum(record.baseNats),
    model: scale * sum(record.nats),
    change: intervalOf(change),
    residual: scale * residualOf(record),
    addsUp: addsUp(record),
    points: record.points,
    documents: record.bytes.length,
    bytes: sum(record.bytes),
    tensors: Object.fromEntries(record.tensors.map(({ name, shares }) => [name, scale * sum(shares)])),
    components: grouped(record.tensors, "component").map((own) => ({ ...own, fraction: fractionOf(own.component) })),
    layers: grouped(inLayers, "layer").map(({ layer: _, ...interval }) => interval),
    sublayers: grouped(inLayers, "layer", "component"),
    matrices: grouped(ofMatrices, "layer", "component", "matrix"),
    top: {
      heads: topUnits(record.heads),
      neurons: topUnits(record.neurons),
      ...(record.experts && { experts: topUnits(record.experts) }),
      tokens: topOf(record.tokens).map(({ index, share }) => ({
        token: record.tokenNames[index] ?? `<row ${index}>`,
        id: index,
        share,
      })),
    },
  };
}

/** Where the language's gain or loss lies, in two or three sentences. */
export function describeAttribution(language: string, own: LanguageAttribution): string {
  const journey = `from ${figure(own.base)} to ${figure(own.model)} bits per byte`;
  const side = sideOfZero(own.change);
  if (side === 0) {
    const fall = estimateText(own.change);
    return `The loss of ${languageName(language)} went ${journey}, a fall of ${fall} that this text does not tell from noise. Its shares mostly cancel.`;
  }
  const parts = own.components
    .map(({ component: name, value }) => ({ name, fraction: value / own.change.value }))
    .filter(({ fraction }) => Math.abs(fraction) >= 0.01)
    .sort((a, b) => b.fraction - a.fraction)
    .map(({ name, fraction }) => `${COMPONENT_NAMES[name]} ${percent(fraction)}`);
  const layers = range(own.layers.length)
    .filter((layer) => side * own.layers[layer].value > 0)
    .sort((a, b) => side * (own.layers[b].value - own.layers[a].value))
    .slice(0, 3)
    .map((layer) => `${layer} (${percent(own.layers[layer].value / own.change.value)})`);
  return (
    `The loss of ${languageName(language)} ${side > 0 ? "fell" : "rose"} ${journey}. Shares of that ${side > 0 ? "gain" : "forgetting"}: ` +
    `${listText(parts)}.${layers.length > 0 ? ` The layers with most are ${listText(layers)}.` : ""}` +
    (own.addsUp ? "" : " They do not add up, so take them as rough.")
  );
}

export function residualNotice(language: string, own: LanguageAttribution, precision = "float32"): string | null {
  if (own.addsUp) return null;
  const wayOut =
    sideOfZero(own.change) === 0
      ? "The change itself is within noise, so there is little to share out."
      : own.top.experts
        ? "The loss jumps wherever a token changes experts on the way, and no share counts those jumps. Check with swaps of router and experts."
        : `Try ${precision === "float32" ? "" : "--precision float32, or "}"cptscope attribute" with --points ${2 * own.points}.`;
  return (
    `With ${own.points} ${own.points === 1 ? "point" : "points"}, the shares of ${languageName(language)} miss its change of ${figure(own.change.value)} bits per byte by ` +
    `${figure(own.residual)}, which is over ${percent(RESIDUAL_LIMIT)} of it. ${wayOut}`
  );
}
