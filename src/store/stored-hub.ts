// The hub in a finished study's results.json, with the doubts that must go wherever it is used.

import { join } from "node:path";
import { z } from "zod";
import { disputeText, hubsByRule } from "../measure/hubs.js";
import type { LayerRoles } from "../model/selector.js";
import { hubSplit } from "../stats/hub.js";
import { InputError } from "../support/errors.js";
import { isRecord, kindOfPath, readJsonObject } from "../support/files.js";
import type { Reporter } from "../support/reporter.js";

/** Just under the longest string that Node can hold. */
export const MAX_RESULTS_BYTES = 500 * 2 ** 20;

export const storedHub = z.object({ hub: hubSplit, hubs: hubsByRule.optional() });

const usedHub = storedHub.extend({
  hub: hubSplit.pick({ hub: true, interface: true, hubFound: true }),
  settings: z.unknown().optional(),
});

/** Null where the ways of pooling agree. */
export function poolingCaveat({ hub, hubs, settings }: z.infer<typeof usedHub>): string | null {
  if (hubs) return disputeText(hub, hubs);
  if (hub.interface.length === 0 || !isRecord(settings) || settings.pooling !== "mean") return null;
  return (
    "The hub comes from the mean over all tokens, which attention sinks drown on real models, and was not checked " +
    "against a pooling without them. Run the study again, without --pooling: it measures only what has changed."
  );
}

/** The hub and interface layers that a finished study found. */
export async function readLayerRoles(directory: string, reporter: Reporter): Promise<LayerRoles> {
  const file = join(directory, "results.json");
  const parsed = usedHub.safeParse(
    (await kindOfPath(file)) === "file" && (await readJsonObject(file, MAX_RESULTS_BYTES)),
  );
  if (!parsed.success) {
    throw new InputError(`${file} is missing or holds no hub. Give --study the --out folder of a finished study.`);
  }
  const { hubFound, ...found } = parsed.data.hub;
  if (!hubFound) {
    reporter.notice(`The study in ${directory} found no hub, so its split into @hub and @interface may be noise.`);
  }
  const caveat = poolingCaveat(parsed.data);
  if (caveat) reporter.notice(`The study in ${directory}: ${caveat}`);
  return found;
}
