// Retrieval's and the hub's keys in `results.json`.

import { retrievalCurves } from "../../../measure/retrieval-curves.js";
import { storedHub } from "../../../store/stored-hub.js";

export const hubKeys = {
  atModel: { retrieval: retrievalCurves },
  /** Without parallel text, `hub` lists no layers at all. `hubs` is absent then, and from before sinks were left out. */
  ofTarget: storedHub.shape,
};
