// Attribution in a study: each language's gain or loss at the final checkpoint, and the paper's claims held against it.

import { z } from "zod";
import { languageName } from "../../data/languages.js";
import { unitsByLayer } from "../../measure/neurons.js";
import { pathNotice } from "../../measure/notices.js";
import type { AttributionRecord } from "../../measure/records.js";
import { COUNT, show } from "../../report/numbers.js";
import { notMeasured, paragraph, type SectionItem } from "../../report/sections.js";
import {
  languageAttribution,
  type NamedAttribution,
  residualNotice,
  scaleOf,
  shareSample,
  summarize,
} from "../../scoring/attribution.js";
import { languageOf } from "../../scoring/outcomes.js";
import { estimateText, percent } from "../../scoring/wording.js";
import { quantile } from "../../stats/descriptive.js";
import { combine, difference, intervalOf, ratioInterval, sideOfZero } from "../../stats/intervals.js";
import { entryOf, layersText, listText, mapValues, mean, range, sum } from "../../support/lists.js";
import { Random } from "../../support/random.js";
import {
  type Analysis,
  combined,
  inconclusive,
  type Judgement,
  measuringEach,
  verdictOfSide,
  verdictSchema,
  verdictsBy,
  whyNoNeurons,
} from "./analysis.js";
import { finalOf } from "./input/open-study.js";
import type { StudyRecords } from "./records.js";
import type { Results } from "./results.js";

const RANDOM_DRAWS = 999;

const SHARE_JUDGES = {
  "hub-learns-little": hubLearnsLittle,
  "attention-learns-more": attentionLearnsMore,
  "neurons-learn-more": neuronsLearnMore,
};

export const attributionKeys = {
  ofTarget: {
    /** Absent where it was not measured, or the final checkpoint equals the base. `verdicts` are on the target's gain. */
    attribution: z
      .object({ languages: z.record(z.string(), languageAttribution), verdicts: z.array(verdictSchema) })
      .optional(),
  },
};

declare module "./records.js" {
  interface StudyRecords {
    /** By language, at the final checkpoint. */
    attribution?: Record<string, AttributionRecord>;
  }
}

export const attributionAnalysis: Analysis = {
  planFinal(study, reporter) {
    const { model } = finalOf(study);
    return combined([measuringEach(study.measurements.attribution, model)], ([attribution]) => {
      for (const [language, record] of Object.entries(attribution)) {
        const residual = residualNotice(language, summarize(record), study.settings.precision);
        const notices = [pathNotice(study.base, model), residual && `On the text for attribution: ${residual}`];
        for (const notice of notices) if (notice) reporter.notice(notice);
      }
      return { attribution };
    });
  },
  conclude(evidence) {
    const { attribution = {}, targetLanguage } = evidence.study;
    const record = entryOf(attribution, targetLanguage);
    if (!record || !evidence.isTrained) return {};
    const languages = mapValues(attribution, summarize);
    const { change, addsUp } = languages[targetLanguage];
    const obstacle =
      sideOfZero(change) !== 1
        ? `The text for attribution shows no clear gain in ${languageName(targetLanguage)}.`
        : !addsUp && "The shares do not add up to the gain.";
    const judges = mapValues(
      SHARE_JUDGES,
      (judge) => () => (obstacle ? inconclusive(obstacle) : judge(record, evidence.study, change.value)),
    );
    return { attribution: { languages, verdicts: verdictsBy(judges, evidence) } };
  },
  async page() {
    const { attributionContent, overviewMap } = await import("../../report/attribution.js");
    return {
      overview(results) {
        if (!results.isTrained) return [];
        if (results.attribution)
          return [overviewMap(languagesOf(results), results.targets.length > 1 ? undefined : results)];
        return [notMeasured("Where the gain and the forgetting lie is not known.", "--attribution-bytes 8192")];
      },
      sections(results) {
        if (!results.attribution) return [];
        const { maps, details } = attributionContent(languagesOf(results), results);
        const content = [...smallerTextNote(results), ...maps, ...details];
        return [{ id: "attribution", title: "Where it was learned", content }];
      },
    };
  },
};

/** Attribution may read only some of the passages on which the loss is scored. Its change in loss is then another. */
function smallerTextNote(results: Results): SectionItem[] {
  const parts = languagesOf(results).flatMap(([language, { documents }]) => {
    const scored = results.outcomes.find((outcome) => languageOf(outcome) === language)?.n ?? 0;
    return documents < scored ? `${show(documents, COUNT)} of ${show(scored, COUNT)} in ${languageName(language)}` : [];
  });
  if (parts.length === 0) return [];
  return [
    paragraph(
      `Attribution reads only some of the scored passages: ${listText(parts)}. Its shares add up to the change in ` +
        "loss on those, so take their percentages from here and the losses from the overview. " +
        "--attribution-bytes sets how much it reads.",
    ),
  ];
}

function hubLearnsLittle(record: AttributionRecord, { hub, hubs, layerCount }: StudyRecords): Judgement {
  if (hub.hub.length === 0) return inconclusive("There is no hub.");
  const inLayers = record.tensors.filter(({ layer }) => layer !== null);
  const inHub = inLayers.filter(({ layer }) => hub.hub.includes(layer ?? -1));
  const [own, all] = [inHub, inLayers].map((tensors) => shareSample(record, tensors));
  const fraction = all.value > 0 ? ratioInterval(own, all) : null;
  if (!fraction) return inconclusive("The layers together have no clear share of the gain.");
  const part = hub.hub.length / layerCount;
  const effect = { ...fraction, label: "The hub's fraction of the layers' gain" };
  const explanation = `The hub (${layersText(hub.hub)}) is ${percent(part)} of the layers, and has ${estimateText(fraction, "%")} of their gain.`;
  if (!hub.hubFound || hubs?.isArtefact) return inconclusive(`${explanation} But no hub was clearly found.`, effect);
  return { verdict: verdictOfSide(sideOfZero(intervalOf(combine([part, all], [-1, own])))), effect, explanation };
}

function attentionLearnsMore(record: AttributionRecord, { parameters }: StudyRecords, gain: number): Judgement {
  const [attention, ffn] = ["attention", "ffn"].map((wanted) =>
    shareSample(
      record,
      record.tensors.filter(({ component }) => component === wanted),
    ),
  );
  if (attention.value === 0 || ffn.value === 0) return inconclusive("Training did not change both attention and FFN.");
  const lead = intervalOf(difference(attention, ffn));
  return {
    verdict: verdictOfSide(sideOfZero(lead)),
    effect: { ...lead, label: "Attention's share less the FFN's, in bits per byte" },
    explanation:
      `Attention has ${percent(attention.value / gain)} of the gain and the FFN ${percent(ffn.value / gain)}. ` +
      `Attention has ${percent(parameters.attention / parameters.layer)} of a layer's parameters.`,
  };
}

/** The interval is over draws of as many neurons from the same layers, not over documents. */
function neuronsLearnMore(record: AttributionRecord, study: StudyRecords, gain: number): Judgement {
  const neurons = entryOf(study.neurons.neurons, study.targetLanguage);
  if (!neurons) return inconclusive(whyNoNeurons(study.architecture));
  if (neurons.length === 0) return inconclusive("The language has no neurons of its own.");
  const whole = gain / scaleOf(record);
  const byLayer = [...unitsByLayer(neurons)];
  const fractionOf = (unitsOf: (layer: number, own: number[]) => number[]): number =>
    sum(byLayer.flatMap(([layer, own]) => unitsOf(layer, own).map((unit) => record.neurons[layer][unit]))) / whole;
  const random = new Random(0);
  const own = fractionOf((_, units) => units);
  const draws = range(RANDOM_DRAWS).map(() =>
    fractionOf((layer, units) => random.sample(record.neurons[layer].length, units.length)),
  );
  const lead = { value: own - mean(draws), low: own - quantile(draws, 0.975), high: own - quantile(draws, 0.025) };
  return {
    verdict: verdictOfSide(sideOfZero(lead)),
    effect: { ...lead, label: "The neurons' fraction of the gain, less that of random ones" },
    explanation:
      `The ${neurons.length} neurons of ${languageName(study.targetLanguage)} have ${percent(own)} of the gain. As many random ` +
      `neurons of the same layers have ${percent(mean(draws))}, over ${RANDOM_DRAWS} draws.`,
  };
}

/** The new languages first. */
function languagesOf(results: Results): NamedAttribution[] {
  const order = results.outcomes.map(languageOf);
  const placeOf = ([language]: NamedAttribution): number => order.indexOf(language);
  return Object.entries(results.attribution?.languages ?? {}).sort((a, b) => placeOf(a) - placeOf(b));
}
