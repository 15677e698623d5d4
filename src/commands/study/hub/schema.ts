// Retrieval's and the hub's keys in `results.json`.

import { z } from "zod";
import type { RetrievalView } from "../../../measure/records.js";
import { storedHub } from "../../../store/stored-hub.js";

const byLayer = z.array(z.number());

const retrievalCurves = z.object({
  /** Empty without parallel text. */
  accuracy: byLayer,
  views: z.partialRecord(z.string<RetrievalView>(), byLayer),
  unstableLayers: z.array(z.number()),
});

export type RetrievalCurves = z.infer<typeof retrievalCurves>;

export const hubKeys = {
  atModel: { retrieval: retrievalCurves },
  /** Without parallel text, `hub` lists no layers at all. `hubs` is absent then, and from before sinks were left out. */
  ofTarget: storedHub.shape,
};
