// Each language's use of a model's experts, and how training changed it.

import { z } from "zod";
import { languageName } from "../../../data/languages.js";
import { distanceByLayer, expertUseOf, type FiringRecord } from "../../../measure/neurons.js";
import { tensorDrift } from "../../../measure/records.js";
import { percent } from "../../../scoring/wording.js";
import { listText, mapValues, mean } from "../../../support/lists.js";
import { type Analysis, combined, measuringEach } from "../analysis.js";
import { finalOf } from "../input/open-study.js";

const byExpert = z.array(z.array(z.number()));
/** Fractions of a layer's picks, and null for a dense layer. */
const distances = z.array(z.number().nullable());

const expertResults = z.object({
  languages: z.record(
    z.string(),
    z.object({
      /** [layer][expert]: the fraction of tokens that pick it, in the base and in the final checkpoint. */
      base: byExpert,
      model: byExpert,
      /** Between those two; and between two halves of the text in the final checkpoint, if it has two windows. */
      moved: distances,
      betweenHalves: distances.nullable(),
    }),
  ),
  /** [layer][expert], at the final checkpoint. */
  drift: z.array(z.array(tensorDrift)),
});

export type ExpertResults = z.infer<typeof expertResults>;

export const expertsKeys = {
  ofStudy: {
    /** Only for a model that has them. */
    experts: expertResults.optional(),
  },
};

declare module "../records.js" {
  interface StudyRecords {
    /** By language, for a model with experts. */
    expertFiring?: Record<"base" | "model", Record<string, FiringRecord>>;
  }
}

export const expertsAnalysis: Analysis = {
  planFinal(study) {
    const { model } = finalOf(study);
    if (!model.architecture.experts) return undefined;
    const works = [study.base, model].map((own) => measuringEach(study.measurements.firing, own));
    return combined(works, ([base, model]) => ({ expertFiring: { base, model } }));
  },
  conclude({ study: { expertFiring }, checkpoint }) {
    if (!expertFiring) return {};
    const languages = mapValues(expertFiring.model, (record, language) => {
      const [base, model] = [expertUseOf(expertFiring.base[language]), expertUseOf(record)];
      const hasHalves = record.halves.every(({ tokens }) => tokens > 0);
      const betweenHalves = hasHalves ? distanceByLayer(expertUseOf(record, 0), expertUseOf(record, 1)) : null;
      return { base, model, moved: distanceByLayer(base, model), betweenHalves };
    });
    return { experts: { languages, drift: checkpoint.drift.experts ?? [] }, findings: findingsOf(languages) };
  },
  page: () => import("./section.js"),
};

function findingsOf(languages: ExpertResults["languages"]): string[] {
  const overLayers = (distances: (number | null)[]): string => percent(mean(distances.flatMap((own) => own ?? [])));
  const parts = Object.entries(languages).map(
    ([language, { moved, betweenHalves }]) =>
      `${overLayers(moved)} for ${languageName(language)}` +
      (betweenHalves ? ` (two halves of its text differ by ${overLayers(betweenHalves)})` : ""),
  );
  return [`Training moved some of each layer's picks to other experts: on average ${listText(parts)}.`];
}
