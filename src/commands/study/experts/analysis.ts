// Each language's use of a model's experts, and how training changed it.

import { languageName } from "../../../data/languages.js";
import type { FiringRecord } from "../../../measure/neurons.js";
import { distanceByLayer, expertUseOf } from "../../../measure/neurons.js";
import { percent } from "../../../scoring/wording.js";
import { listText, mapValues, mean } from "../../../support/lists.js";
import type { Analysis } from "../analysis.js";
import { finalOf } from "../input/open-study.js";
import type { ExpertResults } from "./schema.js";

declare module "../records.js" {
  interface StudyRecords {
    /** By language, for a model with experts. */
    expertFiring?: Record<"base" | "model", Record<string, FiringRecord>>;
  }
}

export const expertsAnalysis: Analysis = {
  planFinal(study) {
    const { base, measurements } = study;
    const { model } = finalOf(study);
    if (!model.architecture.experts) return { requests: [], gather: async () => ({}) };
    return {
      requests: [base, model].flatMap((own) =>
        [...measurements.firing.values()].map((measurement) => ({ subject: own.name, measurement, models: [own] })),
      ),
      gather: async (measurer) => ({
        expertFiring: {
          base: await measurer.readEach(measurements.firing, base),
          model: await measurer.readEach(measurements.firing, model),
        },
      }),
    };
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
  return [`Training moved a share of each layer's picks to other experts: on average ${listText(parts)}.`];
}
