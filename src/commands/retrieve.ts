import type { z } from "zod";
import { readParallel } from "../data/parallel.js";
import { disputeText, findHubs, firstLayerText, HUB_RULES, type HubRule, type Hubs, placeOf } from "../measure/hubs.js";
import { retrievalNotices } from "../measure/notices.js";
import { retrievalMeasurement } from "../measure/retrieval.js";
import { INDEX, PERCENT, quantity } from "../report/numbers.js";
import type { Columns } from "../report/sections.js";
import { terminalTable } from "../report/text.js";
import { estimateText, percent } from "../scoring/wording.js";
import type { HubSplit } from "../stats/hub.js";
import { formatRanges, mean } from "../support/lists.js";
import { type Main, RETRIEVE } from "./declarations.js";
import { libraryFunction, mainOf } from "./run.js";
import { openSubject } from "./subject.js";

export type RetrieveSettings = z.input<typeof RETRIEVE.schema>;

export interface RetrieveResult extends HubSplit {
  layers: { layer: number; accuracy: number }[];
  /** The hub under each way of pooling, and those ways' accuracies by layer. */
  hubs: Hubs;
  curves: Record<HubRule, number[]>;
  /** The mean over layers. */
  accuracy: number;
  pairs: number;
  /** Layers where the margin's denominator was near zero or negative. */
  unstableLayers: number[];
  addsBos: boolean;
  notices: string[];
}

/** How often each layer's sentence vectors find their translation, and the split into hub and interface. */
export const retrieve = libraryFunction(RETRIEVE, async (run): Promise<RetrieveResult> => {
  const { settings, caveats: reporter } = run;
  const parallel = await readParallel(settings.parallel, { limit: settings.pairs, reporter });
  const model = await openSubject(settings, reporter);
  const measurement = retrievalMeasurement(parallel, settings, () => HUB_RULES, model.base);
  const record = await run.measuring((measurer) => measurer.get(measurement, model));
  const { hub, hubs } = findHubs(record, settings.pooling);
  for (const notice of [disputeText(hub, hubs), firstLayerText(hub), ...retrievalNotices([[model.name, record]])]) {
    if (notice) reporter.notice(notice);
  }
  const curves = HUB_RULES.map((rule) => [rule, record.views[rule]?.map((hits) => mean(hits))]);
  const layers = record.hits.map((hits, layer) => ({ layer, accuracy: mean(hits) }));
  return {
    layers,
    accuracy: mean(layers.map(({ accuracy }) => accuracy)),
    ...hub,
    hubs,
    curves: Object.fromEntries(curves),
    pairs: parallel.sentences[0].length,
    unstableLayers: record.unstableLayers,
    addsBos: (model.base ?? model).tokenizer.addsBos,
    notices: reporter.notices,
  };
});

export const main: Main = mainOf(retrieve, (result) => {
  const { layers, curves, accuracy, pairs, hub, hubFound, reason, gap, hubs } = result;
  const disputed = hubs.disputedBy.map((rule) => `${rule}: ${placeOf(hubs.rules[rule])}`);
  const columns: Columns<(typeof layers)[number]> = {
    Layer: ({ layer }) => quantity(layer, INDEX),
    Accuracy: (own) => quantity(own.accuracy, PERCENT),
    "": ({ layer }) => (hubFound && hub.includes(layer) ? "hub" : ""),
  };
  for (const rule of HUB_RULES) columns[rule] = ({ layer }) => quantity(curves[rule][layer], PERCENT);
  return [
    ...terminalTable(layers, columns, "Retrieval accuracy (%), and under each way of pooling"),
    `Mean over layers: ${percent(accuracy)} on ${pairs} pairs.`,
    hubFound
      ? `Hub: layers ${formatRanges(hub)}. It leads by ${estimateText(gap, " points")}.`
      : `No hub found: ${reason}.`,
    disputed.length > 0 && `Other ways of pooling disagree (${disputed.join("; ")}).`,
    firstLayerText(result),
  ];
});
