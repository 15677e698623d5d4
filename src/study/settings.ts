// What a study is told: the keys of a study file, which are also the flags of `study` and `check`.
import { z } from "zod";
import { backendSettings } from "../backend/settings.js";
import { DIRECTIONS, SCORES } from "../measure/matching.js";
import { POOLINGS } from "../measure/pooling.js";
import { slurmSettings } from "./slurm/settings.js";
import { MAX_DRAWS } from "./variants.js";

const { precision, ...whereToRun } = backendSettings;

const name = z.string().min(1);
const names = z.union([name.transform((one) => [one]), z.array(name).max(10_000)]);

export const taskSettings = {
  shots: z.int().min(0).optional().describe("Examples before each item. Default: the task's own number."),
  limit: z.int().min(1).optional().describe("Score a seeded sample of this many items, drawn across the file."),
  fixedShots: z.boolean().optional().describe("Give every item the same shots, which is much faster."),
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

export const languageTexts = z.record(name.max(64), name);

export const someTexts = languageTexts.refine(
  (texts) => Object.keys(texts).length > 0,
  "give at least one language, as LANG=FILE.",
);

export const windowSettings = {
  window: z.int().min(1).optional().describe("Tokens in a window of text. Default: 2048, or the model's positions."),
  tokens: z.int().min(1).max(1e8).optional().describe("Tokens of each language for the neurons. Default: 100000."),
};

export const LOSS_BYTES = 32_768;

/** A backward sweep at each of several points makes this text cost about as much as a dozen variants' loss. */
export const ATTRIBUTION_BYTES = 8192;

/** For the commands that need some text. */
export const lossBytes = z
  .int()
  .min(4)
  .max(2 ** 28);

export const addBos = z
  .boolean()
  .optional()
  .describe("Whether a text starts with BOS. Default: as the tokenizer does.");

const task = z.union([
  name,
  z.strictObject({ task: name, name: name.optional().describe("Its name in the results."), ...taskSettings }),
]);

/** What models are scored on, and by how much they may differ. Experiments share these keys. */
export const scoredData = {
  parallel: names.describe("Parallel text: two files, one table of two columns, or udhr:eng udhr:gle."),
  tasks: z.array(task).max(100).optional().describe("sib200:DIR, belebele:FILE, irishqa:DIR, choices:FILE or YAML."),
  margin: z.number().gt(0).lt(1).default(0.05).describe("The largest relative loss that counts as preserved."),
};

/** Settings that bear on the results, and are recorded with them. */
const subject = {
  formatVersion: z.literal(1).optional().describe("The version of this file format."),
  name: name.optional().describe("The run's name in tables. Default: the name of the out folder."),
  base: name.describe("The model before continued pre-training: a folder, or a Hub name."),
  checkpoints: names.describe("Folders of checkpoints, or single models."),
  skip: z
    .array(z.union([name, z.int()]))
    .optional()
    .describe("Checkpoints to leave out, by name or step. The report lists them."),
  languages: z
    .tuple([name, name])
    .optional()
    .describe("Two FLORES codes, the new language last. Fills in parallel, tasks and text with the paper's data."),
  parallel: scoredData.parallel.optional(),
  tasks: scoredData.tasks,
  text: languageTexts.optional().describe("Held-out text by language, for neurons and loss. Default: parallel."),
  target: name.optional().describe("Which language of text is the new one. Default: the one that is not English."),
  ...taskSettings,
  ...retrievalSettings,
  ...windowSettings,
  lossBytes: z
    .int()
    .min(0)
    .max(2 ** 28)
    .default(LOSS_BYTES)
    .describe("Bytes of each language's text on which every variant's loss is measured; 0 for none."),
  attributionBytes: z
    .int()
    .min(0)
    .optional()
    .describe(
      `Of those bytes, how many the final checkpoint's change is shared out on; 0 for none. Default: ${ATTRIBUTION_BYTES}.`,
    ),
  ffnLayers: z
    .union([name, z.int().transform(String)])
    .optional()
    .describe("Layers of the FFN swap, such as 0-3,28. Default: those rich in the new language's neurons."),
  draws: z.int().min(1).max(MAX_DRAWS).default(5).describe("Draws of the random swap."),
  controls: z.enum(["basic", "full"]).default("basic").describe("full adds the controls that cost forward passes."),
  splitHalf: z
    .boolean()
    .optional()
    .describe("Choose the hub on half of the sentences and judge it on the rest. Default: on with full controls."),
  margin: scoredData.margin,
  seed: z.int().min(0).max(1_000_000).default(0).describe("Seeds the random swaps, the samples and the bootstraps."),
  addBos,
  precision,
  out: name.describe("The study's folder. Running again on the same folder computes only what is missing."),
};

/** Settings that say only where and when the work is done. */
const execution = {
  ...whereToRun,
  shard: z
    .string()
    .regex(/^\d{1,6}\/[1-9]\d{0,5}$/, "Give I/N, such as 2/8")
    .refine((shard) => Number(shard.split("/")[0]) <= Number(shard.split("/")[1]), "in I/N, I must be from 0 to N.")
    .optional()
    .describe("I/N: measure only part I of N, and write no report. Part 0 is the first step, which all parts need."),
  watch: z.boolean().optional().describe("Take in checkpoints as a training job writes them, until its last step."),
  watchInterval: z.number().positive().max(86_400).default(30).describe("Seconds between looks for new checkpoints."),
  executor: z
    .enum(["local", "slurm"])
    .optional()
    .describe("slurm submits the work as jobs, each of which asks for --threads CPUs and --memory. Default: local."),
  ...slurmSettings,
};

export const studySchema = z.strictObject({ ...subject, ...execution }).superRefine((study, context) => {
  const refuse = (message: string): void => context.addIssue({ code: "custom", message });
  if (!study.parallel && !study.languages) refuse("Give --parallel A B, or --languages with two FLORES codes.");
  if (study.watch && study.shard) refuse("--watch and --shard cannot go together. Keep one.");
  if (study.executor === "slurm") {
    for (const key of ["watch", "shard"] as const) {
      if (study[key]) refuse(`--${key} and --executor slurm cannot go together. Keep one.`);
    }
    if (study.device?.startsWith("cuda") && !study.gpus)
      refuse(`--device ${study.device} needs a GPU in each job. Add --gpus 1.`);
  } else {
    // A cluster's study file can be run here with --executor local, but never in place of a dry run.
    const keys = study.executor ? ["detach", "dryRun"] : Object.keys(slurmSettings);
    for (const [key, value] of Object.entries(study)) {
      if (value && keys.includes(key)) refuse(`"${key}" needs --executor slurm.`);
    }
  }
});

/** What a study file holds. */
export type Study = z.input<typeof studySchema>;

/** A study that has been checked, with its defaults filled in. */
export type StudySettings = z.output<typeof studySchema>;

export function recordedSettings(settings: StudySettings): Record<string, unknown> {
  return Object.fromEntries(Object.entries(settings).filter(([key, value]) => key in subject && value !== undefined));
}
