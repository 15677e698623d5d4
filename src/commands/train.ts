// A training run in the terminal.

import { healthFaults, healthSummary, healthTable } from "../report/health.js";
import { COUNT, DECIMAL, INDEX, quantity, show } from "../report/numbers.js";
import { bulletList, type Columns } from "../report/sections.js";
import { terminalTable } from "../report/text.js";
import { percent } from "../scoring/wording.js";
import { formatBytes, formatDuration } from "../support/settings.js";
import { train } from "../train/train.js";
import type { Main } from "./declarations.js";
import { mainOf } from "./run.js";

export const main: Main = mainOf(train, (result) => {
  const { steps, heldOut, health, selfReplay, trainedParameters, totalParameters } = result;
  const columns: Columns<number> = {
    Step: (step) => quantity(step, INDEX),
    Loss: (step) => quantity(steps[step - 1]?.loss, DECIMAL),
  };
  if (selfReplay) columns["KL to the base"] = (step) => quantity(steps[step - 1]?.replayKl, DECIMAL);
  for (const name of Object.keys(heldOut[0]?.bitsPerByte ?? {})) {
    columns[`Held-out bits per byte (${name})`] = (step) =>
      quantity(heldOut.find((entry) => entry.step === step)?.bitsPerByte[name], DECIMAL);
  }
  const taken = steps.length - result.resumedFrom;
  return [
    ...terminalTable([0, ...result.checkpoints.map(({ step }) => step)], columns),
    `Trained ${show(trainedParameters, COUNT)} of ${show(totalParameters, COUNT)} parameters ` +
      `(${percent(trainedParameters / totalParameters)}) on ${show(result.tokens, COUNT)} tokens.`,
    ...result.text.map((own) => `  ${own.language}: ${show(own.used, COUNT)} used, ${show(own.available, COUNT)} read`),
    !!selfReplay &&
      `  and self-replay: ${show(selfReplay.tokens, COUNT)} used, ${show(selfReplay.distinctTokens, COUNT)} sampled`,
    taken > 0 && `${taken} steps took ${formatDuration(result.trainingSeconds)} and ${formatBytes(result.peakMemory)}.`,
    ...(health
      ? [...healthTable(health), `Health: ${healthSummary(health)}`, bulletList("caution", healthFaults(health))]
      : []),
    `Checkpoints: ${result.out}`,
    `Base, for a study of them: ${result.base}`,
  ];
});
