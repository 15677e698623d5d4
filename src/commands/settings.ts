// What the commands without a folder of their own are told. Their help is made from these, without loading their work.

import { z } from "zod";
import { backendSettings } from "../backend/settings.js";
import {
  ATTRIBUTION_BYTES,
  addBos,
  firstTokens,
  LOSS_BYTES,
  languageTexts,
  lossBytes,
  retrievalSettings,
  separateLines,
  someTexts,
  taskSettings,
  windowSettings,
} from "../scoring/settings.js";
import { TASK_FORMS } from "../tasks/task-names.js";

const source = z.string().min(1);
const studyFolder = source.optional().describe("The finished study that @hub and @interface come from.");

export const subjectSettings = {
  model: source,
  base: source.optional().describe("The base of a hybrid, or of an adapter."),
  take: z.string().optional().describe("A selector: these parts come from the base, in memory. ffn:0.5 goes half way."),
  study: studyFolder,
  addBos,
  ...backendSettings,
};

export const attributeSchema = z.strictObject({
  base: source,
  model: source,
  text: someTexts.describe("Held-out text in each language, as LANG=FILE."),
  points: z
    .int()
    .min(1)
    .max(256)
    .optional()
    .describe("Points on the path from the base to the model. Default: more, until the shares add up to within 2%."),
  lossBytes: lossBytes.default(ATTRIBUTION_BYTES).describe("Bytes of each language's text to use."),
  separateLines,
  firstTokens,
  window: windowSettings.window,
  out: source
    .optional()
    .describe("A folder for the map, as a page. Running again on it computes only what is missing."),
  addBos,
  ...backendSettings,
});

export const retrieveSchema = z.strictObject({
  parallel: z.array(source).describe("Parallel text: two files, one table of two columns, or udhr:eng udhr:gle."),
  ...retrievalSettings,
  ...subjectSettings,
});

export const driftSchema = z.strictObject({
  base: source,
  model: source,
  only: source.optional().describe("A selector: compare just these parts."),
  study: studyFolder,
  ...backendSettings,
});

export const evaluateSchema = z
  .strictObject({
    task: source.optional().describe(`One of ${TASK_FORMS}.`),
    ...taskSettings,
    text: someTexts.optional().describe("Text in each language, as LANG=FILE, for its loss in bits per byte."),
    lossBytes: lossBytes.default(LOSS_BYTES).describe("Bytes of each language's text to use."),
    separateLines,
    window: windowSettings.window,
    out: source.optional().describe("A folder for eval.json. Running again on it computes only what is missing."),
    ...subjectSettings,
  })
  .refine(({ task, text }) => task !== undefined || text !== undefined, "Give --task TASK, --text LANG=FILE, or both.");

export const neuronsSchema = z.strictObject({
  text: languageTexts
    .refine((texts) => Object.keys(texts).length > 1, "give two or more languages, as in --text eng=en.txt gle=ga.txt.")
    .describe("Text in each language, as LANG=FILE."),
  ...windowSettings,
  ...subjectSettings,
});

export const swapSchema = z
  .strictObject({
    base: source,
    model: source,
    take: z.string().optional().describe("A selector: these parts come from the base. ffn:0.5 goes half way."),
    add: source.optional().describe("A third model, such as the base's chat model. Its change from the base is added."),
    study: studyFolder,
    out: source.describe("A new or empty folder for the hybrid."),
  })
  .refine(({ take, add }) => take !== undefined || add !== undefined, "Give --take SELECTOR, --add MODEL, or both.");

const { engine, device, precision, threads } = backendSettings;

export const doctorSchema = z.strictObject({
  engine: engine.describe("Try only this engine."),
  device: device.describe("Try only this device: cpu, cuda, cuda:N, mps, webgpu, coreml or dml."),
  precision: precision.describe("Try only this precision."),
  threads,
});

export const demoSchema = z.strictObject({
  out: z.string().min(1).default("cptscope-demo").describe("The folder for the checkpoints, the study and the repair."),
  offline: z.boolean().default(false).describe("Download nothing: train a tiny base model from scratch."),
  ...backendSettings,
});
