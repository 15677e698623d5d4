// The hub of a retrieval record, the hubs that other ways of pooling give, and what a reader must know about them.
// `retrieve`, a study and `@hub` in a selector all take their caveats from here.

import { z } from "zod";
import { findHub, type HubSplit, hubSplit } from "../stats/hub.js";
import { layersText, listText } from "../support/lists.js";
import type { Hits, RetrievalRecord } from "./records.js";
import type { Pooling } from "./sentence-vectors.js";

export const HUB_RULES = ["without-sinks", "mean", "centred"] as const;

export type HubRule = (typeof HUB_RULES)[number];

export const hubsByRule = z.object({
  /** The split under each rule. The other settings stay as they were given. */
  rules: z.record(z.enum(HUB_RULES), hubSplit),
  /** The rules whose hub clearly differs from the one in use. */
  disputedBy: z.array(z.enum(HUB_RULES)),
  /** Whether the hub in use comes from attention sinks: they dominate its pooling, and it moves without them. */
  isArtefact: z.boolean(),
});

export type Hubs = z.infer<typeof hubsByRule>;

/** A layer on the edge between the clusters falls on either side by luck, and is no disagreement. */
const CLEAR_FREQUENCY_GAP = 0.5;

const RULE_NAMES: Record<HubRule, string> = {
  "without-sinks": "without attention sinks",
  mean: "by the paper's mean over all tokens",
  centred: "after centring each language",
};

/** `choose` picks the sentences on which the hubs are found. The record has a view for each rule but its own. */
export function findHubs(
  record: RetrievalRecord,
  pooling: Pooling,
  { seed = 0, choose = (hits: Hits): Hits => hits } = {},
): { hub: HubSplit; hubs: Hubs } {
  const splitOf = (hits: Hits): HubSplit => findHub(choose(hits), { seed, chance: 1 / hits[0].length });
  const hub = splitOf(record.hits);
  const splits = HUB_RULES.map((rule) => [rule, rule === pooling ? hub : splitOf(record.views[rule] as Hits)]);
  const rules = Object.fromEntries(splits) as Hubs["rules"];
  const disputedBy = HUB_RULES.filter((rule) => disagree(hub, rules[rule]));
  const isArtefact = (record.sinkLayers?.length ?? 0) > 0 && disputedBy.includes("without-sinks");
  return { hub, hubs: { rules, disputedBy, isArtefact } };
}

function disagree(first: HubSplit, second: HubSplit): boolean {
  if (!first.hubFound || !second.hubFound) return first.hubFound !== second.hubFound;
  return first.frequency.some(
    (frequency, layer) =>
      first.hub.includes(layer) !== second.hub.includes(layer) &&
      Math.abs(frequency - second.frequency[layer]) >= CLEAR_FREQUENCY_GAP,
  );
}

export function placeOf({ hub, hubFound }: Pick<HubSplit, "hub" | "hubFound">): string {
  return hubFound ? layersText(hub) : "no hub";
}

/** Null where the rules agree. */
export function disputeText(
  hub: Pick<HubSplit, "hub" | "hubFound">,
  { rules, disputedBy, isArtefact }: Hubs,
): string | null {
  if (disputedBy.length === 0) return null;
  const places = listText(HUB_RULES.map((rule) => `${placeOf(rules[rule])} ${RULE_NAMES[rule]}`));
  const artefact = isArtefact ? ", which is an artefact of the sinks: leave out --pooling" : "";
  return `The ways of pooling sentences disagree on the hub. They find ${places}. These results use ${placeOf(hub)}${artefact}.`;
}

/** Null unless a hub was found and holds layer 0. */
export function firstLayerText({ hub, hubFound }: HubSplit): string | null {
  if (!hubFound || !hub.includes(0)) return null;
  return "The hub includes the first layer, so shared names and numbers may explain it as well as meaning.";
}

export const HUB_DISPUTED = "Other ways of pooling disagree on the hub.";
