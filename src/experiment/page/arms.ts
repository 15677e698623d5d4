// What each arm trained, what that cost, and how its rate was chosen.

import { type Figure, type Section, type Table, tableOf } from "../../report/exhibits.js";
import { stepChart, valueAxis } from "../../report/marks.js";
import { COUNT, counted, DECIMAL, GIGABYTES, INDEX, MINUTES, PERCENT, quantity } from "../../report/numbers.js";
import { numberedStyle } from "../../report/palette.js";
import { formatRanges } from "../../support/lists.js";
import type { ExperimentResults } from "../results.js";

export function armsSection(results: ExperimentResults): Section {
  const content = [...armsTable(results), ...heldOutFigures(results), ...searchTable(results)];
  return { id: "arms", title: "The arms", content };
}

function armsTable({ arms, base }: ExperimentResults): Table[] {
  const about = {
    name: "arms",
    title: "What each arm trained, and its cost",
    caption:
      "All arms saw the same tokens in the same order. Time is that of the steps alone, and compares only if the " +
      "machine was otherwise idle. Memory is the most that one process held: main memory, or a GPU’s under torchrun on GPUs. " +
      "Training loss is the mean of the last quarter of the steps, in nats per token.",
  };
  return tableOf(about, arms, {
    Arm: ({ name }) => name,
    Selector: ({ selector }) => selector,
    Layers: ({ layers }) => formatRanges(layers) || null,
    Parameters: ({ trainedParameters }) => quantity(trainedParameters, COUNT),
    "Share (%)": ({ trainedParameters }) => quantity(trainedParameters / base.parameters, PERCENT),
    Rate: ({ lr }) => quantity(lr, INDEX),
    "Time (min)": ({ cost }) => quantity(cost?.seconds, MINUTES),
    "Memory (GB)": ({ cost }) => quantity(cost?.peakMemory, GIGABYTES),
    "Training loss": ({ trainingLoss }) => quantity(trainingLoss, DECIMAL),
  });
}

function heldOutFigures({ arms }: ExperimentResults): Figure[] {
  return Object.keys(arms[0].heldOut[0]?.bitsPerByte ?? {}).map((language) => ({
    kind: "figure",
    name: `held-out-${language}`,
    title: `Held-out loss by step: ${language}`,
    caption: "Lower is better. Where the lines are still parting or closing, a longer run may rank the arms otherwise.",
    chart: () =>
      stepChart(
        arms.map(({ name, heldOut }, index) => ({
          style: numberedStyle(index, name),
          points: heldOut.map(({ step, bitsPerByte }) => ({ x: step, y: bitsPerByte[language] })),
        })),
        valueAxis(`Bits per byte (${language})`),
      ),
  }));
}

function searchTable({ arms, searchSteps }: ExperimentResults): Table[] {
  if (searchSteps === null) return [];
  const about = {
    name: "rate-search",
    title: "The search for each arm’s learning rate",
    caption:
      `Each rate was tried for ${counted(searchSteps, "step")}. A figure is the mean training loss of the last quarter ` +
      "of them, in nats per token, and the lowest wins. A short trial may favour another rate than the whole run would.",
  };
  const byRate = arms[0].trials.map(({ lr }, index) => [
    `At ${lr}`,
    ({ trials }: (typeof arms)[number]) => quantity(trials[index].loss, DECIMAL) ?? "diverged",
  ]);
  return tableOf(about, arms, { Arm: ({ name }) => name, ...Object.fromEntries(byRate) });
}
