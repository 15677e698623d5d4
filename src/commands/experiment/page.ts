// An experiment's page: every arm's gain against its forgetting, each outcome against the arms' cost, and what each trained.

import * as Plot from "@observablehq/plot";
import { stringify } from "yaml";
import {
  BOTTOM_AXIS,
  baselineMark,
  outcomeAxisLabel,
  pointAt,
  seriesMarks,
  stepChart,
  valueAxis,
} from "../../report/charts.js";
import { healthFaults, healthTable } from "../../report/health.js";
import {
  COUNT,
  counted,
  DECIMAL,
  GIGABYTES,
  INDEX,
  MINUTES,
  PERCENT,
  quantity,
  show,
  unitsOf,
  WHOLE_PERCENT,
} from "../../report/numbers.js";
import { writePage } from "../../report/page.js";
import type { Section, SectionItem } from "../../report/sections.js";
import {
  bulletList,
  type Columns,
  caution,
  type Figure,
  listing,
  paragraph,
  subheading,
  type Table,
  tableOf,
} from "../../report/sections.js";
import { numberedStyle, STYLES } from "../../report/styles.js";
import { type Content, tablesIn } from "../../report/text.js";
import type { Outcome } from "../../scoring/kind.js";
import { isAccuracy, languageOf } from "../../scoring/outcomes.js";
import { statusText } from "../../scoring/wording.js";
import { formatRanges, listText } from "../../support/lists.js";
import type { ArmPair, ArmResult, ExperimentResults } from "./results.js";
import { isGuessed, seedsText } from "./results.js";

/** Writes the page, its figures and its tables. Returns the path of the page. */
export function writeExperimentReport(results: ExperimentResults, directory: string): Promise<string> {
  const { name, version, base, arms, tokens, steps } = results;
  const facts = {
    "Base model": base.name,
    Size: counted(base.parameters, "parameter"),
    Arms: String(arms.length),
    [arms.every((arm) => arm.tokens === tokens && arm.steps === steps) ? "Each arm" : "The first arm"]:
      `${COUNT.format(tokens)} tokens in ${counted(steps, "step")}`,
  };
  const sections = [tradeOffSection, findingsSection, qualitySection, armsSection, runSection].map((section) =>
    section(results),
  );
  if (results.health) sections.unshift({ id: "health", title: "Health", content: healthContent(results) });
  return writePage({ kicker: "An experiment in ways to train", name, facts, version }, sections, directory);
}

/** For the terminal, which has no figure of each loss, and so takes its table too. */
export function summarise(results: ExperimentResults): Content {
  const losses = results.outcomes.filter(languageOf).map(({ id }) => `scores-${id}`);
  const sections = [tradeOffSection, qualitySection, armsSection].map((section) => section(results));
  const tables = tablesIn(sections, "summary", ...losses, "arms");
  return [...healthContent(results), ...tables, bulletList("findings", results.findings)];
}

function healthContent({ health }: ExperimentResults): SectionItem[] {
  if (!health) return [];
  const broken = health.models.filter(({ ok }) => !ok);
  if (broken.length === 0)
    return [paragraph("Health: no arm that starts from the base is broken."), ...healthTable(health)];
  const faults = broken.map((model) => `${model.name}: ${healthFaults(health, model)[0]}`);
  const summary = `Health: training broke ${listText(broken.map(({ name }) => name))}.`;
  return [caution(summary), bulletList("caution", faults), ...healthTable(health)];
}

function findingsSection({ findings, notices }: ExperimentResults): Section {
  const cautions = notices.length > 0 ? [subheading("Notices"), bulletList("caution", notices)] : [];
  return { id: "findings", title: "Findings", content: [bulletList("findings", findings), ...cautions] };
}

function runSection({ version, settings, recipe, base, arms }: ExperimentResults): Section {
  const digests = [
    `${base.weightsDigest}  ${base.name}`,
    ...arms.flatMap(({ name, runs }) =>
      runs.map(({ seed, weightsDigest }) => `${weightsDigest}  ${name}, seed ${seed}`),
    ),
  ];
  const content = [
    paragraph(`To repeat this run, give these settings and this recipe to “cptscope experiment”, version ${version}.`),
    listing("Settings", stringify(settings, { lineWidth: 0 })),
    listing("Recipe", stringify(recipe, { lineWidth: 0 })),
    listing("Content hashes of the weights", digests.join("\n")),
  ];
  return { id: "run", title: "The run", content };
}

export function tradeOffSection(results: ExperimentResults): Section {
  const { arms } = results;
  const [targets, others] = [Object.keys(arms[0].gain), Object.keys(arms[0].forgetting)];
  // Every language is drawn, but not against every other.
  const figures = targets.flatMap((target, index) =>
    others.slice(0, index === 0 ? undefined : 1).map((other) => tradeOffFigure(arms, target, other)),
  );
  const content = [
    paragraph(
      "Gain is how far an arm lowered the base model’s loss in a new language, and forgetting how far it raised the " +
        `loss in another. Both are in bits per byte of held-out text, with 95% intervals. ${seedsText(arms)}`,
    ),
    ...figures,
    ...summaryTable(results),
    ...pairsTable(results),
  ];
  return { id: "trade-off", title: "Gain against forgetting", content };
}

function tradeOffFigure(arms: ArmResult[], target: string, other: string): Figure {
  const series = arms.map(({ name, gain, forgetting }, index) => ({
    style: { ...numberedStyle(index, name), markOnly: true },
    points: [pointAt(forgetting[other].value, gain[target], DECIMAL)],
    across: { ...forgetting[other], y: gain[target].value },
  }));
  return {
    kind: "figure",
    name: `gain-${target}-by-forgetting-${other}`,
    title: `Gain in ${target} against forgetting of ${other}`,
    caption: "Up and to the left is better. Bars may overlap where arms do differ: the paired differences decide.",
    wide: true,
    chart: () => ({
      plot: {
        x: { ...valueAxis(`Forgetting of ${other} (bits per byte)`), ...BOTTOM_AXIS, inset: 8 },
        y: valueAxis(`Gain in ${target} (bits per byte)`),
        marks: [
          Plot.ruleX([0], { stroke: STYLES.base.colour, strokeDasharray: STYLES.base.dashes }),
          series.map(({ style, points, across }) => [
            Plot.ruleY([across], { y: "y", x1: "low", x2: "high", stroke: style.colour, strokeOpacity: 0.6 }),
            seriesMarks({ style, points }),
          ]),
        ],
      },
      legend: [...series.map(({ style }) => style), { ...STYLES.base, label: "Nothing forgotten" }],
    }),
  };
}

function headingOf(outcome: Outcome): string {
  return `${outcome.label} (${isAccuracy(outcome) ? "%" : unitsOf(outcome).scoreLabel})`;
}

function summaryTable({ base, arms, outcomes }: ExperimentResults): Table[] {
  type Row = Pick<ArmResult, "name" | "scores"> & Partial<ArmResult>;
  const columns: Columns<Row> = { Arm: ({ name }) => name };
  if (arms.some(({ coversSeeds }) => coversSeeds)) columns.Seeds = ({ runs }) => quantity(runs?.length, COUNT);
  for (const language of Object.keys(arms[0].gain)) {
    columns[`Gain (${language})`] = ({ gain }) => quantity(gain?.[language], DECIMAL);
  }
  for (const language of Object.keys(arms[0].forgetting)) {
    columns[`Forgetting (${language})`] = ({ forgetting }) => quantity(forgetting?.[language], DECIMAL);
  }
  const scored = outcomes.filter((outcome) => !languageOf(outcome));
  for (const outcome of scored) {
    columns[headingOf(outcome)] = ({ scores }) => quantity(scores[outcome.id], unitsOf(outcome).score);
  }
  const guessed = scored.filter((outcome) => isGuessed(outcome, { base, arms }));
  const caption = [
    "Time and memory are those of one run. A repaired arm’s include the training that it repairs.",
    ...guessed.map(({ label }) => `No model clearly beats guessing on ${label}.`),
  ].join(" ");
  return tableOf<Row>(
    { name: "summary", title: "Every arm", caption },
    [{ ...base, name: STYLES.base.label }, ...arms],
    {
      ...columns,
      "Time (min)": ({ cost }) => quantity(cost?.seconds, MINUTES),
      "Processor (min)": ({ cost }) => quantity(cost?.processorSeconds, MINUTES),
      "Memory (GB)": ({ cost }) => quantity(cost?.peakMemory, GIGABYTES),
    },
  );
}

function pairsTable({ armPairs, outcomes }: ExperimentResults): Table[] {
  const columns: Columns<ArmPair> = { Arm: ({ arm }) => arm, Against: ({ against }) => against };
  for (const outcome of lossesFirst(outcomes)) {
    columns[outcome.label] = ({ changes }) => quantity(changes[outcome.id], unitsOf(outcome).change);
  }
  const about = {
    name: "pairs",
    title: "Each arm against each other",
    caption: "The arm’s score minus the other’s, paired by item. A negative change of loss favours the arm.",
    folded: true,
  };
  return tableOf(about, armPairs, {
    ...columns,
    "Intervals cover": ({ coversSeeds }) => (coversSeeds ? "items and seeds" : "items"),
  });
}

interface Cost {
  name: string;
  label: string;
  of(arm: ArmResult): number | null;
}

const COSTS: Cost[] = [
  { name: "parameters", label: "Trained parameters (millions)", of: (arm) => arm.trainedParameters / 1e6 },
  { name: "time", label: "Training time (min)", of: ({ cost }) => cost && cost.seconds * MINUTES.scale },
  { name: "memory", label: "Peak memory (GB)", of: ({ cost }) => cost && cost.peakMemory * GIGABYTES.scale },
];

/** They are what a short run moves. */
export function lossesFirst(outcomes: Outcome[]): Outcome[] {
  return outcomes.toSorted((a, b) => Number(!languageOf(a)) - Number(!languageOf(b)));
}

export function qualitySection(results: ExperimentResults): Section {
  const { outcomes, arms, margin } = results;
  const content = [
    paragraph(
      `Each arm is held against ${arms[0].name}, item by item. It counts as preserved only when its interval rules out ` +
        `a loss of more than ${show(margin, PERCENT)}% of that arm’s score, which says little unless the base model counts as harmed. All intervals are 95%.`,
    ),
    ...lossesFirst(outcomes).flatMap((outcome) => [
      subheading(outcome.label),
      ...scoreTable(results, outcome),
      ...COSTS.flatMap((cost) => costFigure(results, outcome, cost)),
    ]),
  ];
  return { id: "quality", title: "Quality against cost", content };
}

function scoreTable({ base, arms }: ExperimentResults, outcome: Outcome): Table[] {
  const { id, n, chance, majority } = outcome;
  const units = unitsOf(outcome);
  const first = arms[0].name;
  const guessed = isGuessed(outcome, { base, arms });
  const caption = [
    `On ${counted(n, units.item)}; ${units.harm}.`,
    `Gain retained is 100% at the score of ${first} and 0% at the base model’s, and is withheld where ${first} did not clearly gain.`,
    chance !== null && `Chance is ${show(chance, PERCENT)}%.`,
    majority !== null && `The majority class scores ${show(majority, PERCENT)}%.`,
    guessed && "No model clearly beats guessing, so these scores do not rank the arms.",
  ];
  const about = { name: `scores-${id}`, title: `Scores: ${outcome.label}`, caption: caption.filter(Boolean).join(" ") };
  const rows: Pick<ArmResult, "name" | "scores" | "gains">[] = [
    { name: STYLES.base.label, scores: base.scores, gains: {} },
    ...arms,
  ];
  return tableOf(about, rows, {
    Model: ({ name }) => name,
    [units.scoreLabel]: ({ scores }) => quantity(scores[id], units.score),
    "Change from the base": ({ gains }) => quantity(Object.hasOwn(gains, id) ? gains[id] : null, units.change),
    [`Change from ${first}`]: ({ scores }) => quantity(scores[id].change, units.change),
    Status: ({ scores }) => (guessed && scores[id].status ? "not judged" : statusText(outcome, scores[id])),
    "Gain retained (%)": ({ scores }) =>
      quantity(scores === base.scores ? null : scores[id].gainRetained, WHOLE_PERCENT),
    "Top choice (%)": ({ scores }) => quantity(scores[id].mostPredictedShare, PERCENT),
  });
}

function costFigure({ base, arms }: ExperimentResults, outcome: Outcome, cost: Cost): Figure[] {
  const { score: unit, scoreLabel, harm } = unitsOf(outcome);
  const series = arms.flatMap((arm, index) => {
    const x = cost.of(arm);
    const style = { ...numberedStyle(index, arm.name), markOnly: true };
    return x === null ? [] : [{ style, points: [pointAt(x, arm.scores[outcome.id], unit)] }];
  });
  if (series.length === 0) return [];
  return [
    {
      kind: "figure",
      name: `${outcome.id}-by-${cost.name}`,
      title: `${outcome.label} against ${cost.name}`,
      caption: `Left is cheaper; ${harm}. Bars may overlap where arms do differ: the table’s paired changes decide.`,
      chart: () => ({
        plot: {
          x: { ...BOTTOM_AXIS, label: cost.label, zero: true, nice: true, ticks: 5, insetRight: 8 },
          y: valueAxis(outcomeAxisLabel(outcome, scoreLabel)),
          marks: [
            baselineMark(base.scores[outcome.id].value * unit.scale, STYLES.base),
            series.map((each) => seriesMarks(each)),
          ],
        },
        legend: [...series.map(({ style }) => style), STYLES.base],
      }),
    },
  ];
}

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
