// Retrieval accuracy by layer, as the results of a study and of a survey hold it.

import { z } from "zod";
import { mean } from "../support/lists.js";
import type { Hits, RetrievalRecord, RetrievalView } from "./records.js";

const byLayer = z.array(z.number());

export const retrievalCurves = z.object({
  /** Empty without parallel text. */
  accuracy: byLayer,
  views: z.partialRecord(z.string<RetrievalView>(), byLayer),
  unstableLayers: z.array(z.number()),
});

export type RetrievalCurves = z.infer<typeof retrievalCurves>;

/** Over all sentences, whichever of them the outcomes are judged on. */
export function curvesOf(record: RetrievalRecord | undefined): RetrievalCurves {
  const { hits = [], views = {}, unstableLayers = [] } = record ?? {};
  const curveOf = (some: Hits): number[] => some.map((layer) => mean(layer));
  return {
    accuracy: curveOf(hits),
    views: Object.fromEntries(Object.entries<Hits>(views).map(([view, some]) => [view, curveOf(some)])),
    unstableLayers,
  };
}
