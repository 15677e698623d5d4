import { percent } from "../../scoring/wording.js";
import { InputError } from "../../support/errors.js";
import { formatBytes } from "../../support/settings.js";
import { type Recipe, readRecipe } from "../../train/recipe.js";
import { type TrainingResult, train } from "../../train/train.js";
import { type Flags, printResult, reporter, table } from "../command.js";
import { formatDuration } from "../terminal.js";

type TrainFlags = Flags<Omit<Recipe, "mix" | "phases"> & { mix?: string[]; phases?: string[] }>;

export async function runTrain(file: string | undefined, { json, mix, phases, ...flags }: TrainFlags): Promise<void> {
  const given = { ...flags, mix: mix && countsIn(mix.join(",")), phases: phases?.map(countsIn) };
  const recipe = file === undefined ? given : await readRecipe(file, given);
  printResult(json, await train(recipe, { reporter }), describeTraining);
}

/** Reads `eng=300M,gle=1.5B`. */
function countsIn(list: string): Record<string, string> {
  const counts = new Map<string, string>();
  for (const entry of list.split(",")) {
    const [, language, count] = /^([^=]+)=(.+)$/.exec(entry) ?? [];
    if (!count || counts.has(language)) {
      throw new InputError(`A mix names each language once, as in eng=300M,gle=1.5B. "${list}" does not.`);
    }
    counts.set(language, count);
  }
  return Object.fromEntries(counts);
}

function describeTraining(result: TrainingResult): string {
  const { steps, heldOut, trainedParameters, totalParameters } = result;
  const counted = (count: number): string => count.toLocaleString("en");
  const languages = Object.keys(heldOut[0]?.bitsPerByte ?? {});
  const rows = [0, ...result.checkpoints.map(({ step }) => step)].map((step) => {
    const figures = heldOut.find((entry) => entry.step === step)?.bitsPerByte;
    return [step, steps[step - 1]?.loss.toFixed(3) ?? "", ...languages.map((name) => figures?.[name].toFixed(3) ?? "")];
  });
  const taken = steps.length - result.resumedFrom;
  const effort = `${taken} steps took ${formatDuration(result.trainingSeconds)} and ${formatBytes(result.peakMemory)}.`;
  return [
    table([["Step", "Loss", ...languages.map((name) => `Held-out bits per byte (${name})`)], ...rows]),
    "",
    `Trained ${counted(trainedParameters)} of ${counted(totalParameters)} parameters ` +
      `(${percent(trainedParameters / totalParameters)}) on ${counted(result.tokens)} tokens.`,
    ...result.text.map(
      ({ language, used, available }) => `  ${language}: ${counted(used)} used, ${counted(available)} read`,
    ),
    ...(taken > 0 ? [effort] : []),
    `Checkpoints: ${result.out}`,
    `Base, for a study of them: ${result.base}`,
  ].join("\n");
}
