// What a training run is told: the keys of a recipe file, which are also the flags of `train`.

import { resolve } from "node:path";
import { z } from "zod";
import { backendSettings } from "../backend/settings.js";
import { TRAINING_DEFAULTS } from "../checkpoint/training-run.js";
import { DATA_BY_NAME, locate, readSettingsFile } from "../data/sources.js";
import {
  between,
  folder,
  formatVersion,
  health,
  modelSource,
  name,
  selector,
  separateLines,
  studyFolder,
} from "../scoring/settings.js";
import { InputError } from "../support/errors.js";
import { kindOfPath } from "../support/files.js";
import { readNamedValues } from "../support/settings.js";

const LANGUAGE_NAME = /^\p{L}[\p{L}\p{N}_-]{0,63}$/u;

const MAX_LANGUAGES = 256;
const MAX_SOURCES = 4096;
const MAX_PHASES = 256;
export const MAX_STEPS = 1_000_000;
/** The most in a sample of self-replay. Longer ones hold more keys, so fewer are written at once. */
export const REPLAY_SAMPLE_TOKENS = 256;

const COUNT_UNITS: Record<string, number> = { "": 1, k: 1e3, m: 1e6, b: 1e9, t: 1e12 };

/** A positive number, or text such as `300M` or `1.5B`. */
export const tokenCount = z.union([z.number(), z.string()]).transform((count, context): number => {
  const found = /^\s*(\d+(?:\.\d+)?(?:e[+-]?\d+)?)\s*([kmbt]?)\s*$/i.exec(String(count).replaceAll("_", ""));
  const tokens = found ? Number((Number(found[1]) * COUNT_UNITS[found[2].toLowerCase()]).toPrecision(15)) : 0;
  if (!(tokens > 0 && tokens <= 1e15)) {
    context.addIssue({ code: "custom", message: `give a count such as 50000, 300M or 1.5B, not ${count}.` });
  }
  return tokens;
});

const language = z.string().regex(LANGUAGE_NAME);
const sourceList = z.union([name, z.array(name).min(1).max(MAX_SOURCES)]);

async function locateCorpus(text: string, from: string): Promise<string> {
  const { language, source } = await splitLanguage(text, from);
  return (language ? `${language}=` : "") + (await locate(source, from, DATA_BY_NAME));
}

const texts = z
  .union([sourceList, z.record(language, sourceList)], {
    error: "Give a file, a list of FILE or LANG=FILE, or files by language, each named with letters, digits, _ and -",
  })
  .meta({ value: "[LANG=]FILE...", locate: locateCorpus });

const mix = z.record(language, tokenCount).refine((shares) => {
  const { length } = Object.keys(shares);
  return length >= 1 && length <= MAX_LANGUAGES;
}, `name from 1 to ${MAX_LANGUAGES} languages, as in { eng: 300M, gle: 1.5B }.`);

/** Reads `eng=300M,gle=1.5B`. */
function countsIn(list: string): Record<string, string> {
  return readNamedValues(list.split(","), "A mix", "LANG=N, such as eng=300M,gle=1.5B", "Give it one count.");
}

/** A recipe gives one key of each pair at most, and a flag for one replaces the file's other. */
export const ALTERNATIVES = [
  ["base", "config"],
  ["steps", "tokens"],
  ["mix", "phases"],
] as const;

const share = z.number().min(0).max(1);

export const recipeSchema = z
  .strictObject({
    formatVersion,
    base: modelSource.optional().describe("The model to continue from: a folder, or a Hugging Face name."),
    config: modelSource
      .optional()
      .meta({ value: "FILE|MODEL" })
      .describe("To train from scratch: a config.json, or a folder or Hugging Face model that has one."),
    tokenizer: modelSource
      .optional()
      .describe("From scratch: a tokenizer's folder or Hugging Face model. Default: that of config."),
    text: texts.describe("Training corpora: FILE or LANG=FILE, or files by language."),
    separateLines,
    mix: mix
      .optional()
      .meta({ value: "LANG=N...", fromWords: (words) => countsIn(words.join(",")) })
      .describe("Tokens of each language, interleaved. With steps or tokens, only the ratio counts."),
    phases: z
      .array(mix)
      .min(1)
      .max(MAX_PHASES)
      .optional()
      .meta({ value: "LANG=N,LANG=N...", fromWords: (words) => words.map(countsIn) })
      .describe("Several mixes, trained one after another."),
    selfReplay: z
      .number()
      .min(0)
      .max(0.9, "give a fraction from 0 to 0.9, such as 0.2.")
      .optional()
      .meta({ value: "SHARE" })
      .describe("Add the base's own text to each step, as this fraction of its tokens, against forgetting. Try 0.2."),
    replayTokens: tokenCount
      .optional()
      .meta({ value: "N" })
      .describe(
        "Distinct tokens to sample for self-replay. Default: all that a short run takes, and fewer in a long one.",
      ),
    heldOut: texts.optional().describe("Held-out text by language. Default: a slice kept out of the training text."),
    heldOutBytes: between(0, 2 ** 24)
      .default(16_384)
      .describe("Bytes of held-out text scored in each language at each checkpoint; 0 for none."),
    only: selector.optional().describe("A selector, such as attention@interface: train just these tensors."),
    lora: z
      .int()
      .min(1)
      .optional()
      .meta({ value: "RANK" })
      .describe("A rank: train LoRA's factors for the matrices, and save PEFT adapters."),
    loraAlpha: z
      .number()
      .positive()
      .optional()
      .describe("LoRA's update is scaled by this over the rank. Default: twice the rank."),
    study: studyFolder,
    steps: between(1, MAX_STEPS).optional().describe("Optimizer steps."),
    tokens: tokenCount.optional().meta({ value: "N" }).describe("A token budget such as 1.5B, in place of steps."),
    batch: between(1, 65_536).default(8).describe("Windows in each step, over all processes."),
    window: between(2, 2 ** 20)
      .optional()
      .describe("Tokens in a window. Default: 2048, or the model's positions if they are fewer."),
    lr: z.number().positive().default(1e-4).describe("The peak learning rate."),
    warmup: share
      .default(TRAINING_DEFAULTS.warmup)
      .describe("The fraction of the steps over which the rate rises, before its cosine decay."),
    beta1: share.lt(1).default(TRAINING_DEFAULTS.beta1).describe("AdamW's decay of the mean gradient."),
    beta2: share.lt(1).default(TRAINING_DEFAULTS.beta2).describe("AdamW's decay of the mean squared gradient."),
    epsilon: z.number().positive().default(TRAINING_DEFAULTS.epsilon).describe("AdamW's epsilon."),
    weightDecay: z
      .number()
      .min(0)
      .default(TRAINING_DEFAULTS.weightDecay)
      .describe("AdamW's weight decay. Norms and biases get none."),
    clip: z.number().positive().default(TRAINING_DEFAULTS.clip).describe("Gradients are scaled down to this norm."),
    seed: between(0, 2 ** 32 - 1)
      .default(TRAINING_DEFAULTS.seed)
      .describe("Seeds the order of the text, weights made from scratch, and LoRA's factors."),
    saveEvery: z.int().min(1).optional().describe("Steps between checkpoints. Default: a tenth of the steps."),
    health,
    out: folder.describe("The folder for checkpoint-N. The same recipe on the same folder resumes."),
    executor: z
      .enum(["local", "torchrun"])
      .default(TRAINING_DEFAULTS.executor)
      .describe("The built-in trainer, or PyTorch's FSDP."),
    processes: between(1, 1024).optional().describe("torchrun: processes on each node. Default: one per GPU."),
    microBatch: z.int().min(1).optional().describe("torchrun: windows that a process takes at once. Default: 1."),
    nodes: between(1, 4096).optional().describe("torchrun: machines. Default: those of srun, or 1."),
    nodeRank: z.int().min(0).optional().describe("torchrun: this machine's number, from 0. Default: from srun."),
    rendezvous: z
      .string()
      .regex(/^\w[\w.-]*:[1-9]\d{0,4}$/, "Give HOST:PORT")
      .meta({ value: "HOST:PORT" })
      .optional()
      .describe("torchrun: HOST:PORT of node 0. Default: from srun."),
    ...backendSettings,
  })
  .superRefine((recipe, context) => {
    const refuse = (message: string): void => context.addIssue({ code: "custom", message });
    for (const [first, second] of ALTERNATIVES) {
      if (recipe[first] && recipe[second]) refuse(`"${first}" and "${second}" are both given. Keep one.`);
    }
    if (!recipe.base && !recipe.config) refuse("Give --base MODEL, or --config FILE to train from scratch.");
    if (recipe.tokenizer && !recipe.config) refuse('"tokenizer" goes with "config". A base model brings its own.');
    if (recipe.lora && recipe.config) refuse('"lora" adapts a base model. From scratch, leave it out.');
    if (recipe.selfReplay && recipe.config) refuse('"selfReplay" samples a base model. From scratch, leave it out.');
    if (recipe.replayTokens && recipe.selfReplay === undefined) refuse('"replayTokens" needs --self-replay SHARE.');
    if (recipe.loraAlpha && !recipe.lora) refuse('"loraAlpha" needs --lora RANK.');
    if (!(recipe.steps || recipe.tokens || recipe.mix || recipe.phases)) {
      refuse("Say how long to train, with --steps N or --tokens N.");
    }
    if (recipe.precision === "float16") refuse("Small gradients vanish in float16. Train in float32 or bfloat16.");
    for (const key of ["engine", "deviceMemory"] as const) {
      if (recipe[key] !== undefined && recipe.executor === "torchrun")
        refuse(`"${key}" is for the built-in trainer. torchrun chooses its own.`);
    }
    for (const key of ["processes", "microBatch", "nodes", "nodeRank", "rendezvous"] as const) {
      if (recipe[key] !== undefined && recipe.executor !== "torchrun") refuse(`"${key}" needs --executor torchrun.`);
    }
  });

export type Recipe = z.input<typeof recipeSchema>;

/** A recipe that has been checked, with its defaults filled in. */
export type Settings = z.output<typeof recipeSchema>;

/**
 * The rate of `step`, from 1. After the warm-up it is that of transformers' cosine schedule. The warm-up runs one step
 * ahead of theirs, whose first step has a rate of zero and would leave a checkpoint equal to the base.
 */
export function learningRateAt(step: number, { steps, lr, warmup }: Record<"steps" | "lr" | "warmup", number>): number {
  // 0.07 × 100 is a little over 7 in floating point.
  const warmupSteps = Math.ceil(steps * warmup - 1e-9);
  if (step <= warmupSteps) return (lr * step) / warmupSteps;
  return (lr * (1 + Math.cos((Math.PI * (step - 1 - warmupSteps)) / (steps - warmupSteps)))) / 2;
}

/** Paths in the file are relative to it. `overrides`, such as flags, replace its keys and are taken as they are. */
export function readRecipe(file: string, overrides: Partial<Recipe> = {}): Promise<Recipe> {
  const replaced = ALTERNATIVES.filter((pair) => pair.some((key) => overrides[key] !== undefined)).flat();
  return readSettingsFile(recipeSchema, file, overrides, overrides.base ? [...replaced, "tokenizer"] : replaced);
}

type Texts = string | string[] | Record<string, string | string[]>;

/** The language of files that are given without one. */
const UNNAMED = "text";

/** Splits `LANG=FILE`, unless a file under `folder` has that very name. */
async function splitLanguage(entry: string, folder = "."): Promise<{ language?: string; source: string }> {
  const [language] = entry.split("=");
  const source = entry.slice(language.length + 1);
  const isLabelled = source !== "" && LANGUAGE_NAME.test(language);
  return isLabelled && (await kindOfPath(resolve(folder, entry))) === "missing"
    ? { language, source }
    : { source: entry };
}

/** Languages are in order of name, so that the order in which they were written does not change a run. */
export async function sourcesByLanguage(texts: Texts = []): Promise<Map<string, string[]>> {
  const entries =
    typeof texts === "string" || Array.isArray(texts)
      ? await Promise.all([texts].flat().map((entry) => splitLanguage(entry)))
      : Object.entries(texts).flatMap(([language, list]) => [list].flat().map((source) => ({ language, source })));
  const sources = new Map<string, string[]>();
  for (const { language = UNNAMED, source } of entries) {
    const earlier = sources.get(language) ?? [];
    if (earlier.includes(source))
      throw new InputError(`${source} is given twice. Give it once; "mix" sets the amounts.`);
    sources.set(language, [...earlier, source]);
  }
  return new Map([...sources].sort(([a], [b]) => (a < b ? -1 : 1)));
}
