// Every command, declared once. Its arguments, flags, help and YAML keys all come from its schema. This loads none of the
// work, which takes a second.

import { z } from "zod";
import { backendSettings } from "../backend/settings.js";
import { JOB_COMMAND } from "../cluster/slurm/script.js";
import { slurmSettings } from "../cluster/slurm/settings.js";
import { readSettingsFile } from "../data/sources.js";
import type { Content } from "../report/text.js";
import {
  ATTRIBUTION_BYTES,
  addBos,
  baseAndModel,
  between,
  firstTokens,
  folder,
  health,
  LOSS_BYTES,
  languageTexts,
  lossBytes,
  modelSource,
  name,
  names,
  retrievalSettings,
  seed,
  selector,
  separateLines,
  someTexts,
  studyFolder,
  taskSettings,
  windowSettings,
} from "../scoring/settings.js";
import type { Reporter } from "../support/reporter.js";
import { namedValues } from "../support/settings.js";
import { TASK_FORMS } from "../tasks/task-names.js";
import { REPLAY_SAMPLE_TOKENS, readRecipe, recipeSchema, tokenCount } from "../train/recipe.js";
import { experimentSchema, readExperimentFile } from "./experiment/settings.js";
import { repairSchema } from "./repair/settings.js";
import { checkSchema, readStudyFile, studySchema } from "./study/input/settings.js";
import { surveySchema } from "./survey/settings.js";

export interface Command {
  name: string;
  /** Without one, the help leaves the command out. */
  description?: string;
  examples: string[];
  schema: z.ZodObject;
  /** For a command that takes a YAML file, whose keys `flags` replace. */
  readFile?(file: string, flags: object): Promise<object>;
  /** Keys by their heading in the help, ahead of `SHARED_GROUPS`. What no group has is among the main flags. */
  groups?: Record<string, string[]>;
  load(): Promise<Main>;
}

/** A command on the command line: it does the work, and says what to print. */
export type Main = (given: never, terminal: Terminal) => Promise<Output>;

export interface Terminal {
  reporter: Reporter;
  /** Prints to standard error, where it does not disturb `--json`. */
  aside(content: Content): void;
}

export interface Output {
  json: unknown;
  content(): Content | Promise<Content>;
  exitCode?: number;
}

/** The exit codes. */
export const [FAILED_CHECKS, BAD_INPUT] = [1, 2];

export const MAIN_FLAGS = "Main flags";

export const SHARED_GROUPS = {
  Tasks: [...Object.keys(taskSettings), "checks"],
  Retrieval: Object.keys(retrievalSettings),
  Text: ["lossBytes", "separateLines", "firstTokens", "addBos", ...Object.keys(windowSettings)],
  "Where it runs": Object.keys(backendSettings),
  Output: ["health"],
};

const STUDY_GROUPS = {
  [MAIN_FLAGS]: ["base", "checkpoints", "text", "parallel", "tasks", "out", "languages", "target", "budget", "device"],
  "The run": ["name", "skip", "seed", "watch", "watchInterval"],
  Swaps: ["variants", "swapsAt", "ffnLayers", "draws", "controls", "exact", "splitHalf", "margin"],
  Attribution: ["attributionBytes", "attributionPoints", "firstTokens"],
  Clusters: ["shard", "executor", ...Object.keys(slurmSettings)],
};

const STUDY_EXAMPLE = "--base base --checkpoints run --parallel eng.txt gle.txt --task sib200:sib200/gle_Latn";

const { engine, device, precision, threads } = backendSettings;
const unusedThreads = threads.describe("Every command takes this, but this one has no work to share out.");
const take = z.string().optional().meta({ value: "SELECTOR" });

/** Of a stored model, or a hybrid of it in memory. */
export const subjectSettings = {
  model: baseAndModel.model,
  base: modelSource.optional().describe("The base that --take takes from, or that of an adapter."),
  take: take.describe("A selector: these parts come from the base, in memory. ffn:0.5 goes half way."),
  study: studyFolder,
  addBos,
  ...backendSettings,
};

export const SURVEY = {
  name: "survey",
  description: "Compare base models on your own text, before any training.",
  examples: [
    "survey HuggingFaceTB/SmolLM2-135M EleutherAI/pythia-160m --text gle=udhr:gle eng=udhr:eng",
    "survey base-a base-b --text gle=irish.txt eng=english.txt --corpus gle=corpus --parallel eng.txt gle.txt --task sib200:sib200/gle_Latn --out my-survey",
  ],
  schema: surveySchema,
  load: async (): Promise<Main> => (await import("./survey/index.js")).main,
} satisfies Command;

export const EXTEND = {
  name: "extend",
  description: "Give a base model a new language's tokens, and leave English as it is cut.",
  examples: [
    "extend HuggingFaceTB/SmolLM2-135M --text zho=chinese.txt --out extended",
    "extend base --text eus=basque.txt --new-tokens 4000 --protect spa=spanish.txt --out extended",
  ],
  schema: z
    .strictObject({
      base: baseAndModel.base,
      text: someTexts.describe("A corpus of each new language, as LANG=FILE. A part of it is held out."),
      newTokens: between(1, 256_000).optional().describe("Tokens to add. Default: the knee of the curve."),
      protect: languageTexts
        .optional()
        .describe("Text that must be cut as before, as LANG=FILE. English and code are protected without it."),
      steps: between(0, 100_000)
        .default(16)
        .describe("Steps that train the new rows alone. With 0 they stay means of old rows."),
      batchBytes: between(1, 2 ** 22)
        .default(2048)
        .describe("Bytes of each new language in a step."),
      lossBytes: lossBytes.default(8192).describe("Bytes of each language's held-out text on which loss is measured."),
      separateLines,
      seed: seed.describe("Seeds the sample of the text, and the part that is held out."),
      health,
      out: folder.describe(
        "A new or empty folder, which becomes the model, with extend.json and a page. A stopped run goes on.",
      ),
      ...backendSettings,
    })
    .superRefine(({ text, protect = {}, precision }, context) => {
      const refuse = (message: string): void => context.addIssue({ code: "custom", message });
      for (const language of Object.keys(text).filter((own) => Object.hasOwn(protect, own)))
        refuse(`${language} is in both --text and --protect. Leave it in one.`);
      if (precision === "float16") refuse("Small gradients vanish in float16. Use float32 or bfloat16.");
    }),
  load: async (): Promise<Main> => (await import("./extend/index.js")).main,
} satisfies Command;

const STUDY = {
  name: "study",
  description: "Every analysis of a run, and its report. FILE is YAML.",
  examples: [
    `study ${STUDY_EXAMPLE} --text eng=english.txt gle=irish.txt --out my-study`,
    "study my-study.yaml --budget 20m --variant late=ffn@20-29",
    "study my-study.yaml --executor slurm --partition gpu --gpus 1 --memory 32GB --time 4:00:00",
  ],
  schema: studySchema,
  readFile: readStudyFile,
  groups: STUDY_GROUPS,
  load: async (): Promise<Main> => (await import("./study/terminal.js")).studyMain,
} satisfies Command;

const CHECK = {
  name: "check",
  description: "List a study's problems, and estimate its time and memory.",
  examples: [`check ${STUDY_EXAMPLE}`],
  schema: checkSchema,
  readFile: (file, flags) => readSettingsFile(checkSchema, file, flags),
  groups: STUDY_GROUPS,
  load: async (): Promise<Main> => (await import("./study/terminal.js")).checkMain,
} satisfies Command;

export const MOST_PROMPTS = 200;

export const HEALTH = {
  name: "health",
  description: "Say whether a checkpoint is broken, and why. It needs no data. MODEL may be a run's folder.",
  examples: [
    "health base run/checkpoint-900",
    "health base run --text gle=irish.txt --watch --tensorboard logs/health --out my-health",
    "health base-instruct my-chat-model --prompts prompts.txt --max forgetting=5% copying=1",
  ],
  schema: z.strictObject({
    base: baseAndModel.base,
    models: names.meta({ argument: "<MODEL...>" }),
    text: languageTexts.optional().describe("Held-out text, as LANG=FILE: adds its loss, and checks in that language."),
    chat: modelSource.optional().describe("A chat model to hold the answers against. Default: the base."),
    prompts: name
      .meta({ value: "FILE" })
      .optional()
      .describe(`Also ask a chat model these: one a line or row, and at most ${MOST_PROMPTS}.`),
    max: z
      .record(name, z.union([z.number(), name]))
      .meta({ ...namedValues("NAME=VALUE", "forgetting=5%", "Keep one.") })
      .optional()
      .describe("Also fail if the last model is worse than the base by more than this, as in forgetting=5%."),
    watch: z.boolean().optional().describe("Check each checkpoint as a training job writes it, until its last step."),
    watchInterval: z.number().positive().max(86_400).default(30).describe("Seconds between looks for new checkpoints."),
    tensorboard: folder.optional().describe("Write each check's curve there, for TensorBoard."),
    out: folder
      .optional()
      .describe("A folder for health.json, a page and summary.md. Running again on it computes only what is missing."),
    lossBytes: lossBytes.default(8192).describe("Bytes of each language's text to use."),
    separateLines,
    window: windowSettings.window,
    addBos,
    ...backendSettings,
  }),
  load: async (): Promise<Main> => (await import("./health/index.js")).main,
} satisfies Command;

export const ATTRIBUTE = {
  name: "attribute",
  description: "Show which layers, heads, neurons and tokens each language's gain or loss lies in.",
  examples: ["attribute base run/checkpoint-900 --text gle=irish.txt eng=english.txt --out map"],
  schema: z.strictObject({
    ...baseAndModel,
    text: someTexts.describe("Held-out text in each language, as LANG=FILE."),
    points: between(1, 256)
      .optional()
      .describe("Points on the path from the base to the model. Default: more, until the shares add up to within 2%."),
    lossBytes: lossBytes.default(ATTRIBUTION_BYTES).describe("Bytes of each language's text to use."),
    separateLines,
    firstTokens,
    window: windowSettings.window,
    out: folder
      .optional()
      .describe("A folder for the map, as a page. Running again on it computes only what is missing."),
    addBos,
    ...backendSettings,
  }),
  load: async (): Promise<Main> => (await import("./attribute.js")).main,
} satisfies Command;

export const REPAIR = {
  name: "repair",
  description: "Blend a checkpoint with its base, so as to undo the forgetting and keep the gain.",
  examples: [
    "repair base run/checkpoint-900 --keep gle=irish.txt --out repaired",
    "repair base run/checkpoint-900 --keep gle=irish.txt --add base-instruct --out chat",
    "repair base run/checkpoint-900 --keep gle=irish.txt --restore eng=english.txt fra=french.txt --retain 0.9 --task sib200:sib200/gle_Latn --out repaired",
  ],
  schema: repairSchema,
  load: async (): Promise<Main> => (await import("./repair/index.js")).main,
} satisfies Command;

export const RETRIEVE = {
  name: "retrieve",
  description: "Cross-lingual retrieval at each layer, and the hub.",
  examples: [
    "retrieve HuggingFaceTB/SmolLM2-135M --parallel udhr:eng udhr:gle",
    "retrieve run/checkpoint-900 --parallel eng.txt gle.txt --base base --take layers@15-29",
  ],
  schema: z.strictObject({
    parallel: z
      .array(name)
      .meta({ value: "FILE..." })
      .describe("Parallel text: two files, one table of two columns, or udhr:eng udhr:gle."),
    ...retrievalSettings,
    ...subjectSettings,
  }),
  load: async (): Promise<Main> => (await import("./retrieve.js")).main,
} satisfies Command;

export const DRIFT = {
  name: "drift",
  description: "How far each tensor has moved from the base.",
  examples: [
    "drift base run/checkpoint-900",
    "drift base run/checkpoint-900 --only attention@interface --study my-study",
  ],
  schema: z.strictObject({
    ...baseAndModel,
    only: selector.optional().describe("A selector: compare just these parts."),
    study: studyFolder,
    ...backendSettings,
  }),
  load: async (): Promise<Main> => (await import("./drift.js")).main,
} satisfies Command;

export const EVAL = {
  name: "eval",
  description: "Score a task as lm-evaluation-harness does, or loss on text.",
  examples: [
    "eval run/checkpoint-900 --task sib200:sib200/gle_Latn --limit 100",
    "eval run/checkpoint-900 --task translate:english.txt,irish.txt --limit 100",
    "eval run/checkpoint-900 --text gle=irish.txt eng=english.txt --base base --take all:0.3",
  ],
  schema: z
    .strictObject({
      task: name.meta({ value: "TASK" }).optional().describe(`One of ${TASK_FORMS}.`),
      ...taskSettings,
      text: someTexts.optional().describe("Text in each language, as LANG=FILE, for its loss in bits per byte."),
      lossBytes: lossBytes.default(LOSS_BYTES).describe("Bytes of each language's text to use."),
      separateLines,
      window: windowSettings.window,
      out: folder.optional().describe("A folder for eval.json. Running again on it computes only what is missing."),
      ...subjectSettings,
    })
    .refine(
      ({ task, text }) => task !== undefined || text !== undefined,
      "Give --task TASK, --text LANG=FILE, or both.",
    ),
  load: async (): Promise<Main> => (await import("./evaluate.js")).main,
} satisfies Command;

export const NEURONS = {
  name: "neurons",
  description: "Find language-specific FFN neurons (LAPE), or use of experts.",
  examples: ["neurons run/checkpoint-900 --text eng=english.txt gle=irish.txt"],
  schema: z.strictObject({
    text: languageTexts
      .refine(
        (texts) => Object.keys(texts).length > 1,
        "give two or more languages, as in --text eng=en.txt gle=ga.txt.",
      )
      .describe("Text in each language, as LANG=FILE."),
    ...windowSettings,
    ...subjectSettings,
  }),
  load: async (): Promise<Main> => (await import("./neurons.js")).main,
} satisfies Command;

export const SWAP = {
  name: "swap",
  description: "Write the model with parts put back from the base, or with a chat vector added.",
  examples: [
    "swap base run/checkpoint-900 --take attention@0-14,23+embeddings --out swapped",
    "swap base run/checkpoint-900 --take all:0.3+ffn@1-2:0.5 --out blend",
    "swap base run/checkpoint-900 --add base-instruct --out chat",
  ],
  schema: z
    .strictObject({
      ...baseAndModel,
      take: take.describe("A selector: these parts come from the base. ffn:0.5 goes half way."),
      add: modelSource
        .optional()
        .describe(
          "A third model, such as the base's chat model. Its change from the base is added whole; repair --add fits the sum.",
        ),
      study: studyFolder,
      out: folder.describe("A new or empty folder for the model."),
      threads: unusedThreads,
    })
    .refine(({ take, add }) => take !== undefined || add !== undefined, "Give --take SELECTOR, --add MODEL, or both."),
  load: async (): Promise<Main> => (await import("./swap.js")).main,
} satisfies Command;

const TRAIN = {
  name: "train",
  description:
    "Train from a base or from scratch, in full, in part or with LoRA. Run it again to resume. FILE is YAML.",
  examples: [
    "train --base base --text gle=irish.txt --steps 200 --batch 8 --window 256 --lr 1e-4 --save-every 50 --out run",
    "train my-recipe.yaml --only attention@interface --study my-study --out targeted",
  ],
  schema: recipeSchema,
  readFile: readRecipe,
  groups: {
    [MAIN_FLAGS]: ["base", "text", "steps", "tokens", "batch", "window", "lr", "selfReplay", "saveEvery", "out"],
    "What is trained": ["only", "study", "lora", "loraAlpha", "config", "tokenizer"],
    Text: ["mix", "phases", "replayTokens", "heldOut", "heldOutBytes", "separateLines", "seed"],
    Optimizer: ["warmup", "beta1", "beta2", "epsilon", "weightDecay", "clip"],
    "Several processes": ["executor", "processes", "microBatch", "nodes", "nodeRank", "rendezvous"],
  },
  load: async (): Promise<Main> => (await import("./train.js")).main,
} satisfies Command;

export const SAMPLE = {
  name: "sample",
  description: "Write the text of train --self-replay as JSON Lines, for another trainer.",
  examples: ["sample base --tokens 100k --out replay"],
  schema: z.strictObject({
    model: baseAndModel.model,
    tokens: tokenCount.meta({ value: "N" }).describe("Tokens to draw in all, such as 5M."),
    length: between(1, 2 ** 16)
      .default(REPLAY_SAMPLE_TOKENS)
      .describe("The most tokens in a sample."),
    out: folder.describe("A new or empty folder for samples.jsonl."),
    ...backendSettings,
  }),
  load: async (): Promise<Main> => (await import("./sample.js")).main,
} satisfies Command;

export const EXPERIMENT = {
  name: "experiment",
  description: "Train a model in several ways, and compare gain against forgetting. FILE is YAML.",
  examples: [
    "experiment --recipe my-recipe.yaml --arm full=all early=attention@0-9 --rates 3e-4 1e-3 3e-3 --parallel eng.txt gle.txt --out arms",
    "experiment my-experiment.yaml --study my-study --seeds 0 1 2",
  ],
  schema: experimentSchema,
  readFile: readExperimentFile,
  load: async (): Promise<Main> => (await import("./experiment/index.js")).main,
} satisfies Command;

const COMPARE = {
  name: "compare",
  description: "Set studies side by side, with tests across runs.",
  examples: ["compare irish-study basque-study --out compared"],
  schema: z.strictObject({
    directories: z.array(name).meta({ argument: "<DIR...>" }),
    out: folder.optional().describe("Also write a page that plots gain against forgetting."),
    threads: unusedThreads,
  }),
  load: async (): Promise<Main> => (await import("./compare/tables.js")).main,
} satisfies Command;

const REPORT = {
  name: "report",
  description: "Write a study's report, figures and tables again from its results.json.",
  examples: ["report my-study"],
  schema: z.strictObject({ directory: name.meta({ argument: "<DIR>" }), threads: unusedThreads }),
  load: async (): Promise<Main> => (await import("./study/terminal.js")).reportMain,
} satisfies Command;

export const DOCTOR = {
  name: "doctor",
  description: "What is installed, and each device's error and speed.",
  examples: ["doctor", "doctor --device cuda --precision bfloat16"],
  schema: z.strictObject({
    engine: engine.describe("Try only this engine."),
    device: device.describe("Try only this device: cpu, cuda, cuda:N, mps or webgpu."),
    precision: precision.describe("Try only this precision."),
    threads,
  }),
  load: async (): Promise<Main> => (await import("./doctor.js")).main,
} satisfies Command;

export const DEMO = {
  name: "demo",
  description: "Download a small model, adapt it briefly to Catalan, find what broke, and repair it.",
  examples: ["demo", "demo --offline"],
  schema: z.strictObject({
    out: folder.default("cptscope-demo").describe("The folder for the checkpoints and the reports."),
    offline: z.boolean().default(false).describe("Download nothing: train a tiny base model from scratch."),
    ...backendSettings,
  }),
  load: async (): Promise<Main> => (await import("./demo.js")).main,
} satisfies Command;

/** What each job of a study on Slurm runs. */
const JOB = {
  name: JOB_COMMAND,
  examples: [],
  schema: z.strictObject({ folder: name.meta({ argument: "<FOLDER>" }), step: name.meta({ argument: "<STEP>" }) }),
  load: async (): Promise<Main> => (await import("./study/terminal.js")).jobMain,
} satisfies Command;

/** In the order of the help. */
export const COMMANDS: Command[] = [
  SURVEY,
  EXTEND,
  HEALTH,
  STUDY,
  CHECK,
  ATTRIBUTE,
  REPAIR,
  RETRIEVE,
  DRIFT,
  EVAL,
  NEURONS,
  SWAP,
  TRAIN,
  SAMPLE,
  EXPERIMENT,
  COMPARE,
  REPORT,
  DOCTOR,
  DEMO,
  JOB,
];
