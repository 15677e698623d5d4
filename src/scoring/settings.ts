// What the commands that measure models are told, in the same words for all of them.

import { z } from "zod";
import { DATA_BY_NAME, locate } from "../data/sources.js";
import { HUB_MODEL } from "../huggingface/repository.js";
import { DIRECTIONS, POOLINGS, SCORES } from "../measure/sentence-vectors.js";
import { namedValues } from "../support/settings.js";
import { locateTask, TASK_FORMS } from "../tasks/task-names.js";

/** A whole number. */
export const between = (least: number, most: number): z.ZodInt => z.int().min(least).max(most);
export const name = z.string().min(1);
export const names = z.union([name.transform((one) => [one]), z.array(name).max(10_000)]);

const locateData = (source: string, from: string): Promise<string> => locate(source, from, DATA_BY_NAME);

export const folder = name.meta({ value: "DIR", locate });
export const modelSource = name.meta({ value: "MODEL", locate: (source, from) => locate(source, from, HUB_MODEL) });
export const selector = name.meta({ value: "SELECTOR" });
export const dataSources = names.meta({ value: "FILE...", locate: locateData });
export const baseAndModel = { base: name.meta({ argument: "<BASE>" }), model: name.meta({ argument: "<MODEL>" }) };
export const studyFolder = folder.optional().describe("The finished study that @hub and @interface come from.");
export const formatVersion = z.literal(1).optional().describe("The version of this file format.");
export const seed = between(0, 1_000_000).default(0);

export const taskSettings = {
  shots: z.int().min(0).optional().describe("Examples before each item. Default: the task's own number."),
  limit: z.int().min(1).optional().describe("Score a seeded sample of this many items, drawn across the file."),
  fixedShots: z.boolean().optional().describe("Give every item the same shots, which is much faster."),
  chatTemplate: z.boolean().optional().describe("Ask in the model's chat template, with each shot as a turn."),
};

export const retrievalSettings = {
  pairs: z.int().min(2).optional().describe("Use a seeded sample of this many sentence pairs."),
  score: z.enum(SCORES).default("margin").describe("How a pair of sentences is scored."),
  direction: z.enum(DIRECTIONS).default("forward").describe("forward looks up the first language's sentences."),
  pooling: z
    .enum(POOLINGS)
    .default("without-sinks")
    .describe("How a sentence's tokens become one vector. mean is the paper's rule, which attention sinks drown."),
  centred: z.boolean().default(false).describe("Subtract each language's mean vector."),
};

export const languageTexts = z
  .record(name.max(64), name)
  .meta({ ...namedValues("LANG=FILE", "gle=irish.txt", "Put its files in one folder."), locate: locateData });

export const someTexts = languageTexts.refine(
  (texts) => Object.keys(texts).length > 0,
  "give at least one language, as LANG=FILE.",
);

export const windowSettings = {
  window: z.int().min(1).optional().describe("Tokens in a window of text. Default: 2048, or the model's positions."),
  tokens: between(1, 1e8).optional().describe("Tokens of each language for the neurons. Default: 100000."),
};

export const LOSS_BYTES = 32_768;

/** A backward sweep at each of several points makes this text cost about as much as a dozen variants' loss. */
export const ATTRIBUTION_BYTES = 8192;

/** For the commands that need some text. */
export const lossBytes = between(4, 2 ** 28);

export const separateLines = z
  .boolean()
  .optional()
  .describe("Take each line or row as a document of its own. Default: short ones are joined into running text.");

export const firstTokens = z
  .boolean()
  .optional()
  .describe("With --separate-lines: whether attribution counts each line's first token. Default: it does.");

/** No part of any run's identity or recorded settings. */
export const health = z
  .boolean()
  .optional()
  .describe("Check whether training broke the model, on the base's own text. Default: on.");

export const addBos = z
  .boolean()
  .optional()
  .describe("Whether a text starts with BOS. Default: as the tokenizer does.");

const taskSource = name.meta({ locate: locateTask });
const task = z.union([
  taskSource,
  z.strictObject({ task: taskSource, name: name.optional().describe("Its name in the results."), ...taskSettings }),
]);

/** The outcomes that need no data from the user, and are measured where they are asked for. */
const CHECKS = ["copying", "examples"] as const;

/** What models are scored on, and by how much they may differ. Experiments share these keys. */
export const scoredData = {
  parallel: dataSources
    .optional()
    .describe("Parallel text: two files, one table of two columns, or udhr:eng udhr:gle."),
  tasks: z
    .array(task)
    .max(100)
    .optional()
    .meta({ flag: "--task", value: "TASK...", description: `Each is ${TASK_FORMS}.` }),
  checks: z
    .array(z.enum(CHECKS))
    .optional()
    .meta({ flag: "--check", value: "NAME...", description: `Also score these: ${CHECKS.join(", ")}.` }),
  margin: z.number().gt(0).lt(1).default(0.05).describe("The largest relative loss that counts as preserved."),
};

export const retrievalSchema = z.object(retrievalSettings);

/** What a suite reads of a command's settings. */
export type SuiteSettings = Partial<
  z.output<z.ZodObject<typeof taskSettings & typeof retrievalSettings & Omit<typeof scoredData, "margin">>> & {
    text: Record<string, string>;
    lossBytes: number;
    window: number;
    separateLines: boolean;
    seed: number;
  }
>;
