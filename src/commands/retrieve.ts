import type { z } from "zod";
import { readParallel } from "../data/parallel.js";
import { disputeText, findHubs, firstLayerText, HUB_RULES, type HubRule, type Hubs } from "../measure/hubs.js";
import { retrievalNotices } from "../measure/notices.js";
import { retrievalMeasurement } from "../measure/retrieval.js";
import type { HubSplit } from "../stats/hub.js";
import { mean } from "../support/lists.js";
import { libraryFunction } from "./run.js";
import { retrieveSchema } from "./settings.js";
import { openSubject } from "./subject.js";

export type RetrieveSettings = z.input<typeof retrieveSchema>;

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
export const retrieve = libraryFunction(
  { name: "retrieve", schema: retrieveSchema },
  async (run): Promise<RetrieveResult> => {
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
  },
);
