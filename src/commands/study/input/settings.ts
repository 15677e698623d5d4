// What a study is told: the keys of a study file, which are also the flags of `study` and `check`.

import { z } from "zod";
import { backendSettings } from "../../../backend/settings.js";
import { slurmSettings } from "../../../cluster/slurm/settings.js";
import { readSettingsFile } from "../../../data/sources.js";
import {
  ATTRIBUTION_BYTES,
  addBos,
  dataSources,
  firstTokens,
  folder,
  formatVersion,
  health,
  LOSS_BYTES,
  languageTexts,
  modelSource,
  name,
  names,
  retrievalSettings,
  scoredData,
  seed,
  separateLines,
  taskSettings,
  windowSettings,
} from "../../../scoring/settings.js";
import { namedValues } from "../../../support/settings.js";
import { isReservedName, MAX_DRAWS } from "../swaps/kinds.js";

const { precision, ...whereToRun } = backendSettings;

const [MOST_TARGETS, MOST_VARIANTS] = [32, 100];
const DURATION = /^(?=.)(?:(\d+(?:\.\d+)?)h\s*)?(?:(\d+(?:\.\d+)?)m(?:in)?\s*)?(?:(\d+(?:\.\d+)?)s)?$/;

export function secondsIn(duration: string): number {
  const [, hours = 0, minutes = 0, seconds = 0] = DURATION.exec(duration) ?? [];
  return 3600 * Number(hours) + 60 * Number(minutes) + Number(seconds);
}

/** Settings that bear on the results, and are recorded with them. */
const subject = {
  formatVersion,
  name: name.optional().describe("The run's name in tables. Default: the name of the out folder."),
  base: modelSource.describe("The model before continued pre-training: a folder, or a Hugging Face name."),
  checkpoints: names
    .meta({ ...modelSource.meta(), value: "DIR|MODEL..." })
    .describe("Folders of checkpoints, or single models."),
  skip: z
    .array(z.union([name, z.int()]))
    .meta({ value: "NAME..." })
    .optional()
    .describe("Checkpoints to leave out, by name or step. The report lists them."),
  languages: z
    .tuple([name, name], name)
    .meta({ value: "CODE..." })
    .optional()
    .describe(
      "FLORES codes: the source language, usually English, then each new language. Fills in parallel, tasks and text with the paper's data.",
    ),
  parallel: dataSources
    .optional()
    .describe(
      "Parallel text, for retrieval and the hub: the source language's file, then one for each new language; or a table of two columns.",
    ),
  tasks: scoredData.tasks,
  checks: scoredData.checks,
  text: languageTexts.optional().describe("Held-out text by language, for neurons and loss. Default: parallel."),
  target: z
    .union([name, z.array(name).min(1).max(MOST_TARGETS)])
    .meta({ value: "LANG...", takesNames: true, fromWords: (words) => (words.length === 1 ? words[0] : words) })
    .optional()
    .describe(
      "Which languages of text are new. Default: the one that is not English, or each one with a side in parallel.",
    ),
  variants: z
    .record(name.max(64), name)
    .refine((given) => Object.keys(given).length <= MOST_VARIANTS, `give at most ${MOST_VARIANTS}.`)
    .meta({ flag: "--variant", ...namedValues("NAME=SELECTOR", "late=ffn@20-29", "Give each its own name.") })
    .optional()
    .describe("Swaps or blends of your own to score, as selectors by name."),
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
    .describe(`Of those bytes, how many attribution reads; 0 for none. Default: ${ATTRIBUTION_BYTES}.`),
  attributionPoints: z
    .int()
    .min(1)
    .max(256)
    .optional()
    .describe("Points on the path from the base, for that. Default: more, until the shares add up to within 2%."),
  // Recorded even where it is off, since results that lack it scored lines alone.
  separateLines: separateLines.default(false),
  firstTokens,
  swapsAt: z.enum(["all", "final"]).optional().describe("The checkpoints at which swaps are run. Default: all."),
  ffnLayers: z
    .union([name, z.int().transform(String)])
    .meta({ value: "LAYERS" })
    .optional()
    .describe("Layers of the FFN swap, such as 0-3,28. Default: those rich in the new language's neurons."),
  draws: z.int().min(1).max(MAX_DRAWS).default(5).describe("Draws of the random swap."),
  controls: z.enum(["basic", "full"]).default("basic").describe("full adds the controls that cost forward passes."),
  splitHalf: z
    .boolean()
    .optional()
    .describe("Choose the hub on half of the sentences and judge it on the rest. Default: on with full controls."),
  exact: z
    .boolean()
    .optional()
    .describe("Score swaps and follow neurons on all the data, with lm-eval's shots. Default: on with full controls."),
  margin: scoredData.margin,
  seed: seed.describe("Seeds the random swaps, the samples and the bootstraps."),
  addBos,
  precision,
  out: folder.describe("The study's folder. Running again on the same folder computes only what is missing."),
};

/** Settings that say only where and when the work is done, and change no score. */
const execution = {
  health,
  ...whereToRun,
  budget: z
    .string({ error: "Give a time with its unit, such as 20m or 1h30m" })
    .regex(DURATION, "Give a time with its unit, such as 20m or 1h30m")
    .meta({ value: "TIME" })
    .optional()
    .describe("Take smaller samples, so that the study fits this time, such as 20m."),
  shard: z
    .string()
    .regex(/^\d{1,6}\/[1-9]\d{0,5}$/, "Give I/N, such as 2/8")
    .refine((shard) => Number(shard.split("/")[0]) <= Number(shard.split("/")[1]), "in I/N, I must be from 0 to N.")
    .meta({ value: "I/N" })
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

const keys = z.strictObject({ ...subject, ...execution });
export const studySchema = keys.superRefine(refuseClashes);
/** A check writes nothing, so it needs no folder. */
export const checkSchema = keys.partial({ out: true }).superRefine(refuseClashes);

function refuseClashes(study: Omit<z.output<typeof keys>, "out">, context: z.RefinementCtx): void {
  const refuse = (message: string): void => context.addIssue({ code: "custom", message });
  if (!study.parallel && !study.languages && Object.keys(study.text ?? {}).length === 0) {
    refuse("Give --text LANG=FILE for each language, --parallel A B, or --languages with FLORES codes.");
  }
  const reserved = Object.keys(study.variants ?? {}).find((own) => isReservedName(own.trim().toLowerCase()));
  if (reserved) refuse(`"${reserved}" is the name of one of the study's own models. Give that --variant another name.`);
  if (study.budget && (study.shard || study.executor === "slurm")) {
    refuse(
      "--budget times one machine, so it cannot go with --shard or Slurm. Give sizes, such as --pairs and --limit.",
    );
  }
  if (study.watch && study.shard) refuse("--watch and --shard cannot go together. Keep one.");
  if (study.executor === "slurm") {
    for (const key of ["watch", "shard"] as const) {
      if (study[key]) refuse(`--${key} and --executor slurm cannot go together. Keep one.`);
    }
    if (study.device?.startsWith("cuda") && !study.gpus)
      refuse(`--device ${study.device} needs a GPU in each job. Add --gpus 1.`);
  } else {
    // A cluster's study file can be run here with --executor local, but never in place of a dry run.
    const ofSlurm = study.executor ? ["detach", "dryRun"] : Object.keys(slurmSettings);
    for (const [key, value] of Object.entries(study)) {
      if (value && ofSlurm.includes(key)) refuse(`"${key}" needs --executor slurm.`);
    }
  }
}

/** What a study file holds. */
export type Study = z.input<typeof studySchema>;

/** A study that has been checked, with its defaults filled in. */
export type StudySettings = z.output<typeof studySchema>;

/** Paths in the file are relative to it. `overrides`, such as flags, replace its keys and are taken as they are. */
export function readStudyFile(file: string, overrides: Partial<Study> = {}): Promise<Study> {
  return readSettingsFile(studySchema, file, overrides);
}

export function splitsSentences({ splitHalf, controls }: StudySettings): boolean {
  return splitHalf ?? controls === "full";
}

export function isExact({ exact, controls }: StudySettings): boolean {
  return exact ?? controls === "full";
}

export function recordedSettings(settings: StudySettings): Record<string, unknown> {
  return Object.fromEntries(Object.entries(settings).filter(([key, value]) => key in subject && value !== undefined));
}
