// What each arm trained, what that cost, and how its rate was chosen.

import { stringify } from "yaml";
import { stepChart, valueAxis } from "../../../report/charts.js";
import { COUNT, DECIMAL, GIGABYTES, INDEX, MINUTES, PERCENT, quantity, unitsOf } from "../../../report/numbers.js";
import { type Figure, type Section, type Table, tableOf } from "../../../report/sections.js";
import { numberedStyle } from "../../../report/styles.js";
import { formatRanges } from "../../../support/lists.js";
import type { ArmResult, ExperimentResults } from "../results.js";

export function armsSection(results: ExperimentResults): Section {
  const content = [...armsTable(results), ...runsTable(results), ...heldOutFigures(results), ...searchTable(results)];
  return { id: "arms", title: "The arms", content };
}

function armsTable({ arms, base }: ExperimentResults): Table[] {
  const about = {
    name: "arms",
    title: "What each arm trained, and its cost",
    caption:
      "Arms with the same text, mix and seed saw the same tokens in the same order. Time is that of the steps alone, " +
      "and compares only if the machine was otherwise idle. Processor time adds up all cores, and suffers less from " +
      "other work. Memory is the most that one process held: main memory, or a GPU’s under torchrun on GPUs. " +
      "Training loss is the mean of the last quarter of the steps, in nats per token.",
  };
  return tableOf(about, arms, {
    Arm: ({ name }) => name,
    Selector: ({ selector }) => selector,
    Changes: changesText,
    Layers: ({ layers }) => formatRanges(layers) || null,
    Parameters: ({ trainedParameters }) => quantity(trainedParameters, COUNT),
    "Share (%)": ({ trainedParameters }) => quantity(trainedParameters / base.parameters, PERCENT),
    Tokens: ({ tokens }) => quantity(tokens, COUNT),
    Rate: ({ lr }) => quantity(lr, INDEX),
    "Time (min)": ({ cost }) => quantity(cost?.seconds, MINUTES),
    "Processor (min)": ({ cost }) => quantity(cost?.processorSeconds, MINUTES),
    "Memory (GB)": ({ cost }) => quantity(cost?.peakMemory, GIGABYTES),
    "Training loss": ({ trainingLoss }) => quantity(trainingLoss, DECIMAL),
  });
}

/** Corpora are only named as changed, since their paths would fill the table. */
function changesText({ repairOf, overrides }: ArmResult): string | null {
  if (repairOf) return `${repairOf}, repaired`;
  const changes = Object.entries(overrides).map(([key, value]) =>
    key === "text" ? "its own text" : `${key}: ${stringify(value, { collectionStyle: "flow", lineWidth: 0 }).trim()}`,
  );
  return changes.join("; ") || null;
}

function runsTable({ arms, outcomes }: ExperimentResults): Table[] {
  const about = {
    name: "runs",
    title: "The repeated arms, seed by seed",
    caption:
      "Two seeds give a wide interval even where they lie close together, since they say little of how far a third might fall.",
  };
  const runs = arms.flatMap(({ name, coversSeeds, runs }) =>
    coversSeeds ? runs.map((run) => ({ name, ...run })) : [],
  );
  const scores = outcomes.map((outcome) => [
    outcome.label,
    (run: (typeof runs)[number]) => quantity(run.scores[outcome.id].value, unitsOf(outcome).score),
  ]);
  return tableOf(about, runs, {
    Arm: ({ name }) => name,
    Seed: ({ seed }) => String(seed),
    ...Object.fromEntries(scores),
  });
}

function heldOutFigures({ arms }: ExperimentResults): Figure[] {
  const languagesOf = ({ heldOut }: ArmResult): string[] => Object.keys(heldOut[0]?.bitsPerByte ?? {});
  return [...new Set(arms.flatMap(languagesOf))].map((language) => ({
    kind: "figure",
    name: `held-out-${language}`,
    title: `Held-out loss by step: ${language}`,
    caption: "Lower is better. Where the lines are still parting or closing, a longer run may rank the arms otherwise.",
    chart: () =>
      stepChart(
        arms.flatMap((arm, index) => {
          if (!languagesOf(arm).includes(language)) return [];
          const points = arm.heldOut.map(({ step, bitsPerByte }) => ({ x: step, y: bitsPerByte[language] }));
          return { style: numberedStyle(index, arm.name), points };
        }),
        valueAxis(`Bits per byte (${language})`),
      ),
  }));
}

function searchTable({ arms }: ExperimentResults): Table[] {
  const searched = arms.filter(({ trials }) => trials.length > 0);
  const about = {
    name: "rate-search",
    title: "The search for each arm’s learning rate",
    caption:
      "A figure is the mean training loss of the last quarter " +
      "of a trial’s steps, in nats per token, and the lowest wins. A short trial may favour another rate than the whole run would.",
  };
  const rates = new Set(searched.flatMap(({ trials }) => trials.map(({ lr }) => lr)).sort((a, b) => a - b));
  const byRate = [...rates].map((lr) => [
    `At ${lr}`,
    ({ trials }: ArmResult) => {
      const trial = trials.find((own) => own.lr === lr);
      return trial ? (quantity(trial.loss, DECIMAL) ?? "diverged") : null;
    },
  ]);
  return tableOf(about, searched, {
    Arm: ({ name }) => name,
    Steps: ({ searchSteps }) => quantity(searchSteps, COUNT),
    ...Object.fromEntries(byRate),
  });
}
