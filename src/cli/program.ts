// Every command's arguments and examples. This imports no more than the list of commands needs: flags take a moment to
// load and the work takes a second, so each is loaded only when a command is named, or runs.
import { Command } from "commander";
import { JOB_COMMAND } from "../cluster/slurm/script.js";
import { VERSION } from "../support/files.js";

interface Declaration {
  usage: string;
  description: string;
  examples: string[];
  /** Gives the function that takes the arguments, and then the flags. */
  load(): Promise<(...given: never[]) => Promise<void>>;
}

const STUDY_EXAMPLE = "--base base --checkpoints run --parallel eng.txt gle.txt --task sib200:sib200/gle_Latn";

/** In the order of the help. */
const COMMANDS: Declaration[] = [
  {
    usage: "survey <MODEL...>",
    description: "Compare base models on your own text, before any training.",
    examples: [
      "survey HuggingFaceTB/SmolLM2-135M EleutherAI/pythia-160m --text gle=udhr:gle eng=udhr:eng",
      "survey base-a base-b --text gle=irish.txt eng=english.txt --corpus gle=corpus --parallel eng.txt gle.txt --task sib200:sib200/gle_Latn --out my-survey",
    ],
    load: async () => (await import("./commands/survey.js")).runSurvey,
  },
  {
    usage: "study [FILE]",
    description: "Every analysis of a run, and its report. FILE is YAML.",
    examples: [
      `study ${STUDY_EXAMPLE} --text eng=english.txt gle=irish.txt --out my-study`,
      "study my-study.yaml --budget 20m --variant late=ffn@20-29",
      "study my-study.yaml --executor slurm --partition gpu --gpus 1 --memory 32GB --time 4:00:00",
    ],
    load: async () => (await import("./commands/study.js")).runStudy,
  },
  {
    usage: "check [FILE]",
    description: "List a study's problems, and estimate its time and memory.",
    examples: [`check ${STUDY_EXAMPLE}`],
    load: async () => (await import("./commands/study.js")).runCheck,
  },
  {
    usage: "attribute <BASE> <MODEL>",
    description: "Show which layers, heads, neurons and tokens each language's gain or loss lies in.",
    examples: ["attribute base run/checkpoint-900 --text gle=irish.txt eng=english.txt --out map"],
    load: async () => (await import("./commands/attribute.js")).runAttribute,
  },
  {
    usage: "repair <BASE> <MODEL>",
    description: "Blend a checkpoint with its base, so as to undo the forgetting and keep the gain.",
    examples: [
      "repair base run/checkpoint-900 --keep gle=irish.txt --restore eng=english.txt --out repaired",
      "repair base run/checkpoint-900 --keep gle=irish.txt --restore eng=english.txt fra=french.txt --retain 0.9 --task sib200:sib200/gle_Latn --out repaired",
    ],
    load: async () => (await import("./commands/repair.js")).runRepair,
  },
  {
    usage: "retrieve <MODEL>",
    description: "Cross-lingual retrieval at each layer, and the hub.",
    examples: [
      "retrieve HuggingFaceTB/SmolLM2-135M --parallel udhr:eng udhr:gle",
      "retrieve run/checkpoint-900 --parallel eng.txt gle.txt --base base --take layers@15-29",
    ],
    load: async () => (await import("./commands/measures.js")).runRetrieve,
  },
  {
    usage: "drift <BASE> <MODEL>",
    description: "How far each tensor has moved from the base.",
    examples: [
      "drift base run/checkpoint-900",
      "drift base run/checkpoint-900 --only attention@interface --study my-study",
    ],
    load: async () => (await import("./commands/weights.js")).runDrift,
  },
  {
    usage: "eval <MODEL>",
    description: "Score a task as lm-evaluation-harness does, or loss on text.",
    examples: [
      "eval run/checkpoint-900 --task sib200:sib200/gle_Latn --limit 100",
      "eval run/checkpoint-900 --task translate:english.txt,irish.txt --limit 100",
      "eval run/checkpoint-900 --text gle=irish.txt eng=english.txt --base base --take all:0.3",
    ],
    load: async () => (await import("./commands/measures.js")).runEval,
  },
  {
    usage: "neurons <MODEL>",
    description: "Find language-specific FFN neurons (LAPE), or use of experts.",
    examples: ["neurons run/checkpoint-900 --text eng=english.txt gle=irish.txt"],
    load: async () => (await import("./commands/measures.js")).runNeurons,
  },
  {
    usage: "swap <BASE> <MODEL>",
    description: "Write the model with parts put back from the base, or with a chat vector added.",
    examples: [
      "swap base run/checkpoint-900 --take attention@0-14,23+embeddings --out hybrid",
      "swap base run/checkpoint-900 --take all:0.3+ffn@1-2:0.5 --out blend",
      "swap base run/checkpoint-900 --add base-instruct --out chat",
    ],
    load: async () => (await import("./commands/weights.js")).runSwap,
  },
  {
    usage: "train [FILE]",
    description:
      "Train from a base or from scratch, in full, in part or with LoRA. Run it again to resume. FILE is YAML.",
    examples: [
      "train --base base --text gle=irish.txt --steps 200 --batch 8 --window 256 --lr 1e-4 --save-every 50 --out run",
      "train my-recipe.yaml --only attention@interface --study my-study --out targeted",
    ],
    load: async () => (await import("./commands/train.js")).runTrain,
  },
  {
    usage: "experiment [FILE]",
    description: "Train a model in several ways, and compare gain against forgetting. FILE is YAML.",
    examples: [
      "experiment --recipe my-recipe.yaml --arm full=all early=attention@0-9 --rates 3e-4 1e-3 3e-3 --parallel eng.txt gle.txt --out arms",
      "experiment my-experiment.yaml --study my-study --seeds 0 1 2",
    ],
    load: async () => (await import("./commands/experiment.js")).runExperiment,
  },
  {
    usage: "compare <DIR...>",
    description: "Set studies side by side, with tests across runs.",
    examples: ["compare irish-study basque-study --out compared"],
    load: async () => (await import("./commands/results.js")).runCompare,
  },
  {
    usage: "report <DIR>",
    description: "Write a study's report, figures and tables again from its results.json.",
    examples: ["report my-study"],
    load: async () => (await import("./commands/results.js")).runReport,
  },
  {
    usage: "doctor",
    description: "What is installed, and each device's error and speed.",
    examples: ["doctor", "doctor --device cuda --precision bfloat16"],
    load: async () => (await import("./commands/doctor.js")).runDoctor,
  },
  {
    usage: "demo",
    description: "Download a small model, adapt it briefly to Catalan, study the run, and repair it.",
    examples: ["demo", "demo --offline"],
    load: async () => (await import("./commands/demo.js")).runDemo,
  },
];

/** For a command line of these `words`. Making flags from a schema takes a while, so only the commands among them get any. */
export async function programFor(words: readonly string[]): Promise<Command> {
  const program = new Command("cptscope")
    .description("See what continued pre-training did to a language model. MODEL is a folder, or a Hub name.")
    .version(VERSION)
    .exitOverride();
  for (const { usage, description, examples, load } of COMMANDS) {
    const lines = examples.map((example) => `  cptscope ${example}`);
    const command = program
      .command(usage)
      .description(description)
      .option("--json", "Print the result as one JSON value.")
      .addHelpText("after", `\nExample${lines.length > 1 ? "s" : ""}:\n${lines.join("\n")}`)
      .action(async (...given) => (await load())(...(given as never[])));
    if (words.includes(command.name())) (await import("./command-flags.js")).FLAGS[command.name()]?.(command);
  }
  program
    .command(`${JOB_COMMAND} <FOLDER> <STEP>`, { hidden: true })
    .action(async (folder: string, step: string) => (await import("./commands/study.js")).runJob(folder, step));
  return program;
}
