// Whether a model treats a sentence and its translation alike: the share that it finds, as a mean over its layers.
import { languageName } from "../../data/languages.js";
import { retrievalNotices } from "../../measure/notices.js";
import type { Hits, RetrievalRecord } from "../../measure/records.js";
import { retrievalMeasurement } from "../../measure/retrieval.js";
import { accuracySample } from "../../stats/intervals.js";
import { mean, range } from "../../support/lists.js";
import type { OutcomeKind } from "../kind.js";
import { retrievalSchema } from "../settings.js";

export const retrieval: OutcomeKind<RetrievalRecord> = {
  kinds: ["retrieval"],
  measurements: ({ pairs, settings, views, base }) =>
    [...pairs].map(([language, parallel]) => [
      language,
      retrievalMeasurement(parallel, retrievalSchema.parse(settings), views, base),
    ]),
  scorer(language, base, { targetLanguage = Object.keys(base)[0], splitHalf, part = Array.from }) {
    // Each sentence that counts was still looked up among all of them.
    const candidates = base[language].hits[0].length;
    const sentences = part(range(candidates).filter((sentence) => !splitHalf || sentence % 2 === 1));
    const meanOverLayers = (hits: Hits): number[] => {
      const totals = new Float64Array(sentences.length);
      for (const layer of hits) {
        for (let index = 0; index < totals.length; index++) totals[index] += layer[sentences[index]];
      }
      return Array.from(totals, (total) => total / hits.length);
    };
    const id = language === targetLanguage ? "retrieval" : `retrieval:${language}`;
    const isAlone = id === "retrieval" && Object.keys(base).length === 1;
    const label = isAlone ? "Retrieval" : `Retrieval (${languageName(language)})`;
    return {
      outcome: { id, kind: "retrieval", label, n: sentences.length, chance: 1 / candidates, majority: null },
      measure: ({ hits, views }) => ({
        sample: accuracySample(meanOverLayers(hits)),
        details: views.centred && { centredAccuracy: mean(meanOverLayers(views.centred)) },
      }),
    };
  },
  traits: ({ id, label }) => ({
    name: label.includes("(") ? label.replace(/^Retrieval \((.*)\)$/s, "$1 retrieval") : id,
    unit: null,
    direction: 1,
    item: "sentence",
    meanOver: "layers",
  }),
  notices: (_, records) => retrievalNotices(records),
  /** A large study holds hundreds of millions of hits, which as plain arrays would pass the limit of Node's heap. */
  packed({ hits, views, ...layers }) {
    const packed = (some: Hits): Hits => some.map((layer) => Float32Array.from(layer));
    const packedViews = Object.entries(views).map(([view, some]) => [view, packed(some)]);
    return { hits: packed(hits), views: Object.fromEntries(packedViews), ...layers };
  },
};
