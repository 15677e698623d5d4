// An experiment's page: which way to train, every arm's gain against its forgetting, each outcome against the arms'
// cost, and what each trained.

import { stringify } from "yaml";
import { outcomeAxisLabel, scatterChart, stepChart, tradeOffChart, valueAxis } from "../../report/charts.js";
import { healthFaults, healthTable } from "../../report/health.js";
import {
  COUNT,
  counted,
  DECIMAL,
  INDEX,
  PERCENT,
  quantity,
  show,
  type Unit,
  unitFor,
  unitsOf,
  WHOLE_PERCENT,
} from "../../report/numbers.js";
import { writePage } from "../../report/page.js";
import {
  bulletList,
  type Columns,
  type Figure,
  listing,
  paragraph,
  type Section,
  subheading,
  type Table,
  tableOf,
} from "../../report/sections.js";
import { numberedStyle, STYLES } from "../../report/styles.js";
import type { Content } from "../../report/text.js";
import type { Outcome } from "../../scoring/kind.js";
import { inReadingOrder, languageOf } from "../../scoring/outcomes.js";
import { benefitOf, guessingLevels, guessingName, nameOf, statusText, unitName } from "../../scoring/wording.js";
import { formatRanges } from "../../support/lists.js";
import { checksWith, isGuessed, titleOf } from "./findings.js";
import type { ArmPair, ArmResult, ExperimentResults } from "./results.js";

/** An arm, or the base. */
type Row = Pick<ArmResult, "name" | "scores"> & Partial<ArmResult>;

/** Writes the page, its figures and its tables. Returns the path of the page. */
export function writeExperimentReport(results: ExperimentResults, directory: string): Promise<string> {
  const { name, version, base, arms, tokens, steps, verdict: answer, choice, notices } = results;
  const facts = {
    "Base model": base.name,
    Size: counted(base.parameters, "parameter"),
    Arms: String(arms.length),
    [arms.every((arm) => arm.tokens === tokens && arm.steps === steps) ? "Each arm" : "The first arm"]:
      `${COUNT.format(tokens)} tokens in ${counted(steps, "step")}`,
  };
  const sections = [tradeOffSection, healthSection, qualitySection, armsSection, runSection].map((own) => own(results));
  const masthead = { kicker: "An experiment in ways to train", name, facts, version, notices };
  return writePage({ ...masthead, answer, isAlarming: choice === null }, sections, directory);
}

export function summarise(results: ExperimentResults): Content {
  return [...summaryTable(results), ...armsTable(results), results.verdict, bulletList("findings", results.findings)];
}

function outcomesOf({ outcomes, arms }: ExperimentResults): Outcome[] {
  return inReadingOrder(outcomes, Object.keys(arms[0].gain));
}

function rowsOf({ base, arms }: ExperimentResults): Row[] {
  return [{ name: STYLES.base.label, scores: base.scores }, ...arms];
}

function healthSection({ health }: ExperimentResults): Section {
  const broken = health?.models.filter(({ ok }) => !ok) ?? [];
  const faults = health ? broken.map((model) => `${model.name}: ${healthFaults(health, model)[0]}`) : [];
  const content = [
    ...(health ? healthTable(health) : []),
    ...(faults.length > 0 ? [bulletList("caution", faults)] : []),
  ];
  return { id: "health", title: "Health", content };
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

function tradeOffSection(results: ExperimentResults): Section {
  const { arms, findings } = results;
  const [targets, others] = [Object.keys(arms[0].gain), Object.keys(arms[0].forgetting)];
  // Every language is drawn, but not against every other.
  const figures = targets.flatMap((target, index) =>
    others.slice(0, index === 0 ? undefined : 1).map((other) => tradeOffFigure(arms, target, other)),
  );
  const content = [...summaryTable(results), bulletList("findings", findings), ...figures, ...pairsTable(results)];
  return { id: "trade-off", title: "Gain against forgetting", content };
}

function tradeOffFigure(arms: ArmResult[], target: string, other: string): Figure {
  const [gained, forgotten] = [target, other].map((language) => titleOf(language, arms[0]));
  const spots = arms.map(({ name, gain, forgetting }, index) => ({
    style: numberedStyle(index, name),
    x: forgetting[other],
    y: gain[target],
  }));
  return {
    kind: "figure",
    name: `gain-${target}-by-forgetting-${other}`,
    title: `Gain in ${gained} against forgetting of ${forgotten}`,
    caption: "Up and to the left is better. Bars may overlap where arms do differ: the paired differences decide.",
    wide: true,
    chart: () => tradeOffChart(spots, { gained, forgotten }),
  };
}

function summaryTable(results: ExperimentResults): Table[] {
  const { arms } = results;
  const columns: Columns<Row> = { Arm: ({ name }) => name };
  if (arms.some(({ coversSeeds }) => coversSeeds)) columns.Seeds = ({ runs }) => quantity(runs?.length, COUNT);
  for (const outcome of outcomesOf(results)) {
    const [language, { score }] = [languageOf(outcome), unitsOf(outcome)];
    if (language === undefined) {
      columns[`${outcome.label} (${unitName(outcome)})`] = ({ scores }) => quantity(scores[outcome.id], score);
      continue;
    }
    const [title, side] = [
      titleOf(language, arms[0]),
      Object.hasOwn(arms[0].gain, language) ? "gain" : "forgetting",
    ] as const;
    columns[`${title} loss`] = ({ scores }) => quantity(scores[outcome.id].value, score);
    columns[`${title} ${side}`] = (row) => quantity(row[side]?.[language], score);
  }
  columns.Health = ({ name }) => {
    const [broken, worse] = (["broken", "worse"] as const).map((status) => checksWith(status, name, results));
    if (!broken || !worse) return null;
    return broken.length > 0
      ? `broken: ${broken.join(", ")}`
      : worse.length > 0
        ? `worse: ${worse.join(", ")}`
        : "fine";
  };
  const caption = [
    "Gain is the fall in a new language’s loss from the base model’s, and forgetting the rise in an old one’s.",
    "All three are in bits per byte of held-out text, and intervals are 95%.",
    ...results.outcomes.flatMap((own) =>
      isGuessed(own, results) ? `No model clearly beats ${guessingName(own)} on ${nameOf(own)}.` : [],
    ),
  ].join(" ");
  return tableOf({ name: "summary", title: "Every arm", caption }, rowsOf(results), columns);
}

function pairsTable(results: ExperimentResults): Table[] {
  const columns: Columns<ArmPair> = { Arm: ({ arm }) => arm, Against: ({ against }) => against };
  for (const outcome of outcomesOf(results)) {
    columns[outcome.label] = ({ changes }) => quantity(changes[outcome.id], unitsOf(outcome).change);
  }
  const about = {
    name: "pairs",
    title: "Each arm against each other",
    caption: "The arm’s score minus the other’s, paired by item. A negative change of loss favours the arm.",
    folded: true,
  };
  return tableOf(about, results.armPairs, {
    ...columns,
    "Intervals cover": ({ coversSeeds }) => (coversSeeds ? "items and seeds" : "items"),
  });
}

interface Cost {
  name: string;
  label: string;
  unit: Unit;
  of(arm: ArmResult): number | undefined;
}

function costsOf(arms: ArmResult[]): Record<"parameters" | "time" | "processor" | "memory", Cost> {
  const measured = (name: string, ladder: "time" | "memory", of: Cost["of"]): Cost => {
    const unit = unitFor(ladder, arms.map(of));
    return { name: name.toLowerCase(), label: `${name} (${unit.name})`, unit, of };
  };
  const millions = { ...DECIMAL, scale: 1e-6 };
  return {
    parameters: {
      name: "parameters",
      label: "Trained parameters (millions)",
      unit: millions,
      of: (arm) => arm.trainedParameters,
    },
    time: measured("Time", "time", ({ cost }) => cost?.seconds),
    processor: measured("Processor", "time", ({ cost }) => cost?.processorSeconds),
    memory: measured("Memory", "memory", ({ cost }) => cost?.peakMemory),
  };
}

function qualitySection(results: ExperimentResults): Section {
  const { arms, margin } = results;
  const { parameters, time, memory } = costsOf(arms);
  const content = [
    paragraph(
      `Each arm is held against the base model and against “${arms[0].name}”, item by item. Against that arm it counts as preserved only ` +
        `when its interval rules out a loss of more than ${show(margin, PERCENT)}% of that arm’s score, which says little unless the base model counts as harmed.`,
    ),
    ...outcomesOf(results).flatMap((outcome) => [
      subheading(outcome.label),
      ...scoreTable(results, outcome),
      ...[parameters, time, memory].flatMap((cost) => costFigure(results, outcome, cost)),
    ]),
  ];
  return { id: "quality", title: "Quality against cost", content };
}

function scoreTable(results: ExperimentResults, outcome: Outcome): Table[] {
  const { id, n } = outcome;
  const units = unitsOf(outcome);
  const first = `“${results.arms[0].name}”`;
  const guessed = isGuessed(outcome, results);
  const judged = (words: string | null | undefined): string | null =>
    words && guessed ? "not judged" : (words ?? null);
  const caption = [
    `On ${counted(n, units.item)}; ${units.harm}.`,
    `Gain kept is 100% at the score of ${first} and 0% at the base model’s, and is withheld where ${first} did not clearly gain.`,
    ...guessingLevels(outcome),
    guessed && `No model clearly beats ${guessingName(outcome)}, so these scores do not rank the arms.`,
  ];
  const about = { name: `scores-${id}`, title: `Scores: ${outcome.label}`, caption: caption.filter(Boolean).join(" ") };
  return tableOf(about, rowsOf(results), {
    Model: ({ name }) => name,
    [units.scoreLabel]: ({ scores }) => quantity(scores[id], units.score),
    "Change from the base": ({ gains }) => quantity(gains?.[id], units.change),
    "Against the base": ({ gains }) =>
      judged(gains && ["worse", "unclear", "better"][benefitOf(outcome, gains[id]) + 1]),
    [`Change from ${first}`]: ({ scores }) => quantity(scores[id].change, units.change),
    [`Against ${first}`]: ({ scores }) => judged(statusText(outcome, scores[id])?.replace("improved", "better")),
    "Gain kept (%)": ({ scores, gains }) => quantity(gains && scores[id].gainRetained, WHOLE_PERCENT),
    "Top choice (%)": ({ scores }) => quantity(scores[id].mostPredictedShare, PERCENT),
  });
}

function costFigure({ base, arms }: ExperimentResults, outcome: Outcome, cost: Cost): Figure[] {
  const { score, scoreLabel, harm } = unitsOf(outcome);
  const spots = arms.flatMap((arm, index) => {
    const [x, { value, interval }] = [quantity(cost.of(arm), cost.unit), quantity(arm.scores[outcome.id], score)];
    return x && interval ? { style: numberedStyle(index, arm.name), x: x.value, y: { ...interval, value } } : [];
  });
  const axes = { x: cost.label, y: outcomeAxisLabel(outcome, scoreLabel) };
  const figure: Figure = {
    kind: "figure",
    name: `${outcome.id}-by-${cost.name}`,
    title: `${outcome.label} against ${cost.name}`,
    caption: `Left is cheaper; ${harm}.`,
    chart: () => scatterChart(spots, axes, { style: STYLES.base, y: base.scores[outcome.id].value * score.scale }),
  };
  return spots.length > 0 ? [figure] : [];
}

function armsSection(results: ExperimentResults): Section {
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
      "A repaired arm’s costs include the training that it repairs. Training loss is the mean of the last quarter of the steps, in nats per token.",
  };
  const { time, processor, memory } = costsOf(arms);
  const costs = [time, processor, memory].map(({ label, unit, of }) => [
    label,
    (arm: ArmResult) => quantity(of(arm), unit),
  ]);
  return tableOf<ArmResult>(about, arms, {
    Arm: ({ name }) => name,
    Selector: ({ selector }) => selector,
    Changes: changesText,
    Layers: ({ layers }) => formatRanges(layers) || null,
    Parameters: ({ trainedParameters }) => quantity(trainedParameters, COUNT),
    "Of all (%)": ({ trainedParameters }) => quantity(trainedParameters / base.parameters, PERCENT),
    Tokens: ({ tokens }) => quantity(tokens, COUNT),
    Rate: ({ lr }) => quantity(lr, INDEX),
    ...Object.fromEntries(costs),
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
    title: `Held-out loss by step: ${titleOf(language, arms[0])}`,
    caption: "Lower is better. Where the lines are still parting or closing, a longer run may rank the arms otherwise.",
    chart: () =>
      stepChart(
        arms.flatMap((arm, index) => {
          if (!languagesOf(arm).includes(language)) return [];
          const points = arm.heldOut.map(({ step, bitsPerByte }) => ({ x: step, y: bitsPerByte[language] }));
          return { style: numberedStyle(index, arm.name), points };
        }),
        valueAxis(`Bits per byte (${titleOf(language, arms[0])})`),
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
