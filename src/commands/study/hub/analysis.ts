// Retrieval by layer, and whether it shows a semantic hub.

import { languageName } from "../../../data/languages.js";
import { firstLayerText, HUB_DISPUTED } from "../../../measure/hubs.js";
import type { RetrievalRecord } from "../../../measure/records.js";
import { curvesOf, retrievalCurves } from "../../../measure/retrieval.js";
import type { Outcome } from "../../../scoring/kind.js";
import type { OutcomeRecords } from "../../../scoring/outcomes.js";
import { estimateText } from "../../../scoring/wording.js";
import { storedHub } from "../../../store/stored-hub.js";
import { entryOf, layersText, listText } from "../../../support/lists.js";
import { type Analysis, type Evidence, inconclusive, type Judgement } from "../analysis.js";
import type { StudyRecords } from "../records.js";

export const hubKeys = {
  atModel: { retrieval: retrievalCurves },
  /** Without parallel text, `hub` lists no layers at all. `hubs` is absent then, and from before sinks were left out. */
  ofTarget: storedHub.shape,
};

/** A gap in accuracy that is surely below this rules a hub out; otherwise the sentences may just be too few. */
const NEGLIGIBLE_GAP = 0.02;
/** Near the floor or the ceiling all layers score alike, whether there is a hub or not. */
const LEAST_ROOM = 0.1;

export const hubAnalysis: Analysis = {
  atCheckpoint: ({ study, checkpoint }) => ({ retrieval: curvesOf(retrievalOf(study, checkpoint)) }),
  judges: { "hub-exists": hubExists },
  conclude({ study }) {
    const { hub, hubs } = study;
    return hubs ? { hub, hubs, findings: unstableFindings(study) } : { hub };
  },
  page: () => import("./section.js"),
};

export function retrievalOf({ targetLanguage }: StudyRecords, model: OutcomeRecords): RetrievalRecord | undefined {
  return entryOf(model.retrieval, targetLanguage);
}

/** A further target's retrieval, which says nothing about this one's hub. */
export function isOfOtherHub({ id, kind }: Outcome): boolean {
  return kind === "retrieval" && id !== "retrieval";
}

export function noHubText({ study }: Evidence): string {
  return `No hub was found: ${study.hub.reason}.`;
}

export const ARTEFACT = "The split of the layers is an artefact of attention sinks, so it says nothing about a hub.";

/** To follow any statement about the hub. */
export function hubCaveats({ study }: Evidence): string {
  const dispute = study.hubs?.disputedBy.length ? ` ${HUB_DISPUTED}` : "";
  return dispute + (study.pairsLackTarget ? ` The pairs behind the hub have no side in ${study.targetLanguage}.` : "");
}

function hubExists(evidence: Evidence): Judgement {
  const { hub: split, hubs, parallel } = evidence.study;
  const { hub, hubFound, gap } = split;
  const effect = { ...gap, label: "Retrieval accuracy: hub layers minus interface layers" };
  if (hubs?.isArtefact) return inconclusive(ARTEFACT, effect);
  const gapText = estimateText(gap, " points");
  if (hubFound) {
    const opening = `Retrieval between ${listText(parallel.names.map(languageName))} in ${layersText(hub)} stands above the other layers' by ${gapText}.`;
    const doubt = firstLayerText(split);
    const explanation = `${opening}${doubt ? ` ${doubt}` : ""}${hubCaveats(evidence)}`;
    return { verdict: doubt ? "inconclusive" : "supported", effect, explanation };
  }
  const opening = `${noHubText(evidence)}${hubCaveats(evidence)}`;
  const curve = curvesOf(retrievalOf(evidence.study, evidence.checkpoint)).accuracy;
  if (Math.max(...curve) < LEAST_ROOM) {
    return inconclusive(`${opening} The model finds too few translations for a hub to show.`, effect);
  }
  if (Math.min(...curve) > 1 - LEAST_ROOM) {
    return inconclusive(`${opening} Every layer finds nearly all translations, so a hub could not show.`, effect);
  }
  const explanation = `${opening} The best split of the layers has a gap of ${gapText}.`;
  if (gap.high < NEGLIGIBLE_GAP && parallel.pairs * NEGLIGIBLE_GAP >= 1 && hubCaveats(evidence) === "") {
    return { verdict: "contradicted", effect, explanation };
  }
  return inconclusive(`${explanation} More sentence pairs may settle it.`, effect);
}

function unstableFindings(study: StudyRecords): string[] {
  const models = [study.base, ...study.checkpoints.flatMap((checkpoint) => [checkpoint, ...checkpoint.swaps])];
  const layers = new Set(models.flatMap((model) => retrievalOf(study, model)?.unstableLayers ?? []));
  if (layers.size === 0) return [];
  return [
    `Retrieval's neighbour-corrected cosine is unreliable in ${layersText([...layers])} of at least one model, where ` +
      "its denominator nears zero. Compare plain cosine there.",
  ];
}
