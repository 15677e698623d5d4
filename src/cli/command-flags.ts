// Every command's flags. This imports settings, and none of the work.
import type { Command } from "commander";
import { experimentSchema, WHOLE_MODEL } from "../commands/experiment/settings.js";
import { repairSchema } from "../commands/repair/settings.js";
import {
  attributeSchema,
  demoSchema,
  doctorSchema,
  driftSchema,
  evaluateSchema,
  neuronsSchema,
  retrieveSchema,
  swapSchema,
} from "../commands/settings.js";
import { studySchema } from "../commands/study/input/settings.js";
import { surveySchema } from "../commands/survey/settings.js";
import { recipeSchema } from "../train/recipe.js";
import { addFlags, addTaskFlag, type FlagOptions, parseNumber } from "./flags.js";

const OF_ONE_MODEL: FlagOptions = {
  omit: ["model"],
  values: { take: "SELECTOR", parallel: "FILE...", task: "TASK", text: "LANG=FILE..." },
};
const OF_TWO_MODELS: FlagOptions = {
  omit: ["base", "model"],
  values: { take: "SELECTOR", only: "SELECTOR", add: "MODEL", text: "LANG=FILE..." },
};

/** By the name of the command. */
export const FLAGS: Partial<Record<string, (command: Command) => void>> = {
  survey(command) {
    addFlags(command, surveySchema, {
      omit: ["models", "tasks"],
      values: { text: "LANG=FILE...", corpus: "LANG=FILE...", parallel: "FILE..." },
    });
    addTaskFlag(command);
  },
  study: addStudyFlags,
  check: addStudyFlags,
  attribute: (command) => addFlags(command, attributeSchema, OF_TWO_MODELS),
  repair(command) {
    addFlags(command, repairSchema, {
      omit: ["base", "model", "tasks"],
      values: { keep: "LANG=FILE...", restore: "LANG=FILE...", parallel: "FILE..." },
    });
    addTaskFlag(command);
  },
  retrieve: (command) => addFlags(command, retrieveSchema, OF_ONE_MODEL),
  drift: (command) => addFlags(command, driftSchema, OF_TWO_MODELS),
  eval: (command) => addFlags(command, evaluateSchema, OF_ONE_MODEL),
  neurons: (command) => addFlags(command, neuronsSchema, OF_ONE_MODEL),
  swap: (command) => addFlags(command, swapSchema, OF_TWO_MODELS),
  train(command) {
    addFlags(command, recipeSchema, {
      values: {
        config: "FILE|MODEL",
        tokenizer: "MODEL",
        text: "[LANG=]FILE...",
        heldOut: "[LANG=]FILE...",
        mix: "LANG=N...",
        phases: "LANG=N,LANG=N...",
        only: "SELECTOR",
        lora: "RANK",
        tokens: "N",
        rendezvous: "HOST:PORT",
      },
    });
  },
  experiment(command) {
    const addNumber = (text: string, earlier: number[] = []): number[] => [...earlier, parseNumber(text)];
    command
      .option(
        "--arm <NAME=SELECTOR...>",
        `What an arm trains, or ${WHOLE_MODEL}. The others are held against the first.`,
      )
      .option("--rates <X...>", experimentSchema.shape.rates.description ?? "", addNumber)
      .option("--seeds <N...>", experimentSchema.shape.seeds.description ?? "", addNumber);
    addFlags(command, experimentSchema, {
      omit: ["arms", "rates", "seeds", "tasks"],
      values: { recipe: "FILE", parallel: "FILE...", target: "LANG..." },
    });
    addTaskFlag(command);
  },
  compare: (command) => command.option("--out <DIR>", "Also write a page that plots gain against forgetting."),
  doctor: (command) => addFlags(command, doctorSchema),
  demo: (command) => addFlags(command, demoSchema),
};

function addStudyFlags(command: Command): void {
  addFlags(command, studySchema, {
    omit: ["tasks", "variants"],
    values: {
      checkpoints: "DIR|MODEL...",
      skip: "NAME...",
      languages: "CODE...",
      parallel: "FILE...",
      text: "LANG=FILE...",
      target: "LANG...",
      budget: "TIME",
      ffnLayers: "LAYERS",
      shard: "I/N",
      time: "TIME",
      gpus: "[TYPE:]N",
    },
  });
  addTaskFlag(command).option("--variant <NAME=SELECTOR...>", "Swaps or blends of your own to score.");
}
