// What a survey is told: the flags of `survey`. Those that a study has too mean the same there.

import { z } from "zod";
import { backendSettings } from "../../backend/settings.js";
import {
  addBos,
  dataSources,
  folder,
  LOSS_BYTES,
  lossBytes,
  name,
  retrievalSettings,
  scoredData,
  seed,
  separateLines,
  someTexts,
  taskSettings,
  windowSettings,
} from "../../scoring/settings.js";

const MOST_MODELS = 32;

export const surveySchema = z
  .strictObject({
    models: z.array(name).min(1).max(MOST_MODELS).meta({ argument: "<MODEL...>" }),
    text: someTexts.describe("Text in each language, as LANG=FILE. Every model is scored on the same part of it."),
    corpus: someTexts
      .optional()
      .describe("The training corpora, as LANG=FILE, for the cost of training. Default: the files of --text."),
    parallel: dataSources
      .optional()
      .describe("Parallel text, for retrieval and the hub: the source language's file, then one for each other."),
    tasks: scoredData.tasks,
    checks: scoredData.checks,
    ...taskSettings,
    ...retrievalSettings,
    lossBytes: lossBytes.default(LOSS_BYTES).describe("Bytes of each language's text on which loss is measured."),
    separateLines,
    window: windowSettings.window,
    tflops: z
      .number()
      .min(1e-6)
      .max(1e9)
      .optional()
      .describe("The TFLOP/s that your training will sustain, for its time. Default: this device's on a bare product."),
    seed: seed.describe("Seeds the samples and the bootstraps."),
    addBos,
    out: folder.optional().describe("A folder for the page. Running again on it computes only what is missing."),
    ...backendSettings,
  })
  .superRefine(({ models, text, corpus = {} }, context) => {
    const refuse = (message: string): void => context.addIssue({ code: "custom", message });
    const repeated = models.find((model, index) => models.indexOf(model) < index);
    if (repeated) refuse(`${repeated} is given twice. Name each model once.`);
    for (const language of Object.keys(corpus).filter((own) => !Object.hasOwn(text, own))) {
      refuse(`--corpus names ${language}, but --text has ${Object.keys(text).join(", ")}. Use the same names in both.`);
    }
  });

export type SurveySettings = z.input<typeof surveySchema>;
export type CheckedSettings = z.output<typeof surveySchema>;
