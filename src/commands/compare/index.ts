// Finished studies side by side. Changes are fractions, negative for a drop; what cannot be computed is null.

import { languageName } from "../../data/languages.js";
import { beatsGuessing, directionOf, isAccuracy, languageOf, roleOf } from "../../scoring/outcomes.js";
import { unitName } from "../../scoring/wording.js";
import { leastBy, meanOrNull, relativeChange } from "../../stats/descriptive.js";
import { BCA_RESAMPLES, bcaInterval, type Estimate, type PairedT, pairedT } from "../../stats/intervals.js";
import { groupBy, mean } from "../../support/lists.js";
import { claimOutputFolder } from "../../support/output-folder.js";
import { type Reporter, recordNotices } from "../../support/reporter.js";
import type { CallOptions } from "../run.js";
import type { Results } from "../study/index.js";
import { type RunTables, readRuns, tidied } from "./read-runs.js";

const COMPARISON_FORMAT_VERSION = 1;

/** Three ways to average a swap's accuracy against the checkpoint's, as `Comparison.methods` defines them. */
interface Averages {
  final: number | null;
  meanOfRatios: number | null;
  ratioOfMeans: number | null;
}

interface TaskChange extends Averages {
  /** The last step with both accuracies, and how many steps have both. */
  step: number;
  checkpoints: number;
  cpt: number;
  accuracy: number;
  /** 100 × (accuracy - cpt) */
  points: number;
}

/** The averages are means over the tasks. */
interface SwapSummary extends Averages {
  tasks: Record<string, TaskChange>;
  /** The one with the lowest `final`. */
  worstTask: string | null;
}

export interface RunSummary {
  folder: string;
  hub: number[];
  interface: number[];
  hubFound: boolean | null;
  /** By outcome. Losses, in bits per byte, come from `results.json`; accuracies from `swaps.csv`. */
  scores: Record<string, { label: string; base: number | null; final: number; metric?: string }>;
  /** In bits per byte: the mean fall of the new languages' losses, and the mean rise of the others'. */
  gain: number | null;
  forgetting: number | null;
  finalChange: { hub: number | null; random: number | null };
  /** By variant. */
  swaps: Record<string, SwapSummary>;
  /** Over tasks, on the final accuracies. */
  tests: Record<"cptAgainstRandom" | "hubAgainstRandom" | "cptAgainstHub", PairedT | null>;
  drift: {
    step: number;
    attention: number;
    ffn: number;
    /** attention / ffn - 1 */
    attentionOverFfn: number | null;
    /** At how many of the checkpoints attention had drifted more. */
    attentionLeads: number;
    checkpoints: number;
  } | null;
}

/** The paper's Table 3 or 5: in each run, how two kinds of drift correlate with `y`. */
export interface CorrelationTable {
  table: 3 | 5;
  x: [string, string];
  y: string;
  /** Only the runs that have both. */
  runs: Record<string, [number, number]>;
  averages: [number, number];
  /** In how many runs the first is higher. */
  firstLeads: number;
  /** Both on the first minus the second. */
  pairedT: PairedT | null;
  bca: Estimate | null;
}

export interface Comparison {
  formatVersion: typeof COMPARISON_FORMAT_VERSION;
  runs: Record<string, RunSummary>;
  correlations: CorrelationTable[];
  methods: Record<keyof Averages | "tests" | "pairedT" | "bca", string>;
  notices: string[];
}

const METHODS: Comparison["methods"] = {
  final: "swap / cpt - 1 at the last checkpoint, then the mean over tasks",
  meanOfRatios: "the mean over checkpoints of swap / cpt - 1, then the mean over tasks",
  ratioOfMeans: "mean swap / mean cpt - 1 over checkpoints, then the mean over tasks",
  tests: "paired t test over tasks, on the final accuracies",
  pairedT: "paired t test over runs, on the differences of r; one-sided means the first is higher",
  bca: `two-sided 95% BCa bootstrap interval of the mean difference, from ${BCA_RESAMPLES} resamples of the runs`,
};

const CONTRASTS: Pick<CorrelationTable, "table" | "x">[] = [
  { table: 3, x: ["interface_drift", "hub_drift"] },
  { table: 5, x: ["attention_drift", "lsn_drift"] },
];

/** Sets finished studies side by side. With `out`, also writes a page there that plots gain against forgetting. */
export async function compare(
  directories: string[],
  { out, ...options }: CallOptions & { out?: string } = {},
): Promise<Comparison & { reportPath?: string }> {
  const reporter = recordNotices(options.reporter);
  const runs = await readRuns(directories, reporter);
  keepComparableLosses(runs, reporter);
  const comparison: Comparison = {
    formatVersion: COMPARISON_FORMAT_VERSION,
    runs: Object.fromEntries(runs.map((run) => [run.name, summariseRun(run, reporter)])),
    correlations: CONTRASTS.flatMap((contrast) => correlationTables(runs, contrast, reporter)),
    methods: { ...METHODS },
    notices: reporter.notices,
  };
  if (out === undefined) return comparison;
  await claimOutputFolder(out, "comparison");
  const { writeComparisonReport } = await import("./page.js");
  return { ...comparison, reportPath: await writeComparisonReport(comparison, out) };
}

function keepComparableLosses(runs: RunTables[], reporter: Reporter): void {
  const studies = runs.flatMap(({ name, results }) => (results?.outcomes.some(languageOf) ? { name, results } : []));
  const hasPassages = studies.some(({ results }) => !results.separateLines);
  for (const { name, results } of studies.filter((own) => hasPassages && own.results.separateLines)) {
    results.outcomes = results.outcomes.filter((outcome) => !languageOf(outcome));
    reporter.notice(
      `${name}: its losses are of separate lines and the others' of passages, so they are left out. Run that study again.`,
    );
  }
  const texts = studies.flatMap(({ results: { outcomes, languages } }) =>
    outcomes.flatMap((outcome) => languages.filter(({ name }) => name === languageOf(outcome))),
  );
  for (const [language, same] of groupBy(texts, ({ name }) => name)) {
    if (same.every(({ digest }) => digest === same[0].digest)) continue;
    reporter.notice(
      `The runs' ${languageName(language)} losses come from different text or tokenizers, so they may not compare.`,
    );
  }
}

function correlationTables(
  runs: RunTables[],
  { table, x }: (typeof CONTRASTS)[number],
  reporter: Reporter,
): CorrelationTable[] {
  const pairs = runs.flatMap(({ name, correlations }) => {
    const own = correlations.filter((row) => row.table === table);
    return [...groupBy(own, (row) => row.y)].flatMap(([y, rows]) => {
      const [first, second] = x.map((series) => rows.find((row) => row.x === series)?.r ?? null);
      if (first !== null && second !== null) return [{ name, y, first, second }];
      if (rows.some((row) => row.r !== null)) {
        reporter.notice(`${name}: left out of Table ${table} for ${y}, which needs both ${x.join(" and ")}.`);
      }
      return [];
    });
  });
  return [...groupBy(pairs, (pair) => pair.y)].map(([y, rows]) => {
    const differences = rows.map(({ first, second }) => first - second);
    return {
      table,
      x: [...x],
      y,
      runs: Object.fromEntries(rows.map(({ name, first, second }) => [name, [first, second]])),
      averages: [mean(rows.map(({ first }) => first)), mean(rows.map(({ second }) => second))],
      firstLeads: differences.filter((difference) => difference > 0).length,
      pairedT: pairedT(differences),
      bca: bcaInterval(differences),
    };
  });
}

/** By task, then step. */
type Accuracies = Map<string, Map<number, number>>;
type AtStep = { step: number; first: number; second: number };

function summariseRun(run: RunTables, reporter: Reporter): RunSummary {
  const { hub, outcomes = [], final } = run.results ?? {};
  const guessed = outcomes
    .filter((own) => final && !beatsGuessing(final.scores[own.id], own))
    .map(({ id }) => tidied(id));
  const labels = new Map(outcomes.map(({ id, label }) => [tidied(id), label]));
  const { languages = [], others = [], gain = null, forgetting = null } = run.results ? beyondTables(run.results) : {};
  const notice = (message: string): void => reporter.notice(`${run.name}: ${message}`);
  const rows = run.swaps.flatMap(({ accuracy, ...row }) => (accuracy === null ? [] : [{ ...row, accuracy }]));
  if (rows.length < run.swaps.length)
    notice(`left out ${run.swaps.length - rows.length} of its rows, which lack an accuracy.`);
  if (hub?.hubFound === false) notice("its study found no hub, so its hub swap says nothing about one.");
  const byVariant = groupBy(rows, (row) => row.variant);
  const seriesOf = (variant: string): Accuracies =>
    new Map(
      [...groupBy(byVariant.get(variant) ?? [], (row) => row.task)].map(([task, own]) => [
        task,
        new Map(own.map(({ step, accuracy }) => [step, accuracy])),
      ]),
    );
  const cpt = seriesOf("cpt");
  const lastStep = rows.reduce((last, row) => Math.max(last, row.step), 0);
  const swaps = new Map<string, SwapSummary>();
  for (const variant of byVariant.keys()) {
    if (variant === "cpt" || variant === "base") continue;
    const series = seriesOf(variant);
    const pairs = pairsOf(series, cpt);
    for (const [task, steps] of series) {
      const own = pairs.get(task) ?? [];
      const step = own.at(-1)?.step ?? lastStep;
      const label = `${variant} on ${task}`;
      if (own.length < steps.size)
        notice(`left out ${steps.size - own.length} of the steps of ${label}, which lack a cpt row.`);
      if (step !== lastStep) notice(`the final figure for ${label} is from step ${step}, not ${lastStep}.`);
      if (own.some(({ second }) => second === 0)) notice(`ratios on ${task} leave out the steps where cpt scores 0.`);
    }
    if (pairs.size > 0) swaps.set(variant, swapSummaryOf(pairs, guessed));
  }
  const test = (first: string, second: string): PairedT | null =>
    pairedT(
      [...pairsOf(seriesOf(first), seriesOf(second)).values()]
        .flatMap((pairs) => pairs.slice(-1))
        .map((pair) => pair.first - pair.second),
    );
  const layersOf = (role: string): number[] =>
    run.layers.flatMap((row) => (row.role === role ? [row.layer] : [])).sort((a, b) => a - b);
  return {
    folder: run.folder,
    hub: layersOf("hub"),
    interface: layersOf("interface"),
    hubFound: hub?.hubFound ?? null,
    scores: Object.fromEntries([
      ...languages,
      ...[...cpt].map(([task, steps]) => [
        task,
        { label: labels.get(task) ?? task, base: lastOf(seriesOf("base").get(task)), final: lastOf(steps) },
      ]),
      ...others,
    ]),
    gain,
    forgetting,
    finalChange: { hub: swaps.get("hub")?.final ?? null, random: swaps.get("random")?.final ?? null },
    swaps: Object.fromEntries(swaps),
    tests: {
      cptAgainstRandom: test("cpt", "random"),
      hubAgainstRandom: test("hub", "random"),
      cptAgainstHub: test("cpt", "hub"),
    },
    drift: driftOf(run, notice),
  };
}

type NamedScores = [id: string, score: RunSummary["scores"][string]][];

/** The tables hold only accuracies. */
function beyondTables({
  outcomes,
  base,
  final,
  targets,
}: Results): Record<"languages" | "others", NamedScores> & Pick<RunSummary, "gain" | "forgetting"> {
  const [languages, others]: NamedScores[] = [[], []];
  const changes: Record<ReturnType<typeof roleOf>, number[]> = { kept: [], restored: [], guard: [] };
  const names = targets.map(({ targetLanguage }) => targetLanguage);
  for (const outcome of outcomes.filter((own) => !isAccuracy(own))) {
    const { id, label, metric } = outcome;
    const [role, unit] = [roleOf(outcome, names), unitName(outcome)];
    const score = { base: base.scores[id].value, final: final.scores[id].value };
    changes[role].push(
      directionOf(outcome) > 0 === (role === "kept") ? score.final - score.base : score.base - score.final,
    );
    if (role === "guard") others.push([id, { label: `${label}, ${unit}`, ...score, metric: metric?.name ?? unit }]);
    else languages.push([id, { label, ...score }]);
  }
  return { languages, others, gain: meanOrNull(changes.kept), forgetting: meanOrNull(changes.restored) };
}

function lastOf(byStep: Map<number, number> = new Map()): number | null {
  return leastBy([...byStep], ([step]) => -step)?.[1] ?? null;
}

/** By task: the steps that both series have, in order. A task without any is left out. */
function pairsOf(firsts: Accuracies, seconds: Accuracies): Map<string, AtStep[]> {
  const byTask = new Map<string, AtStep[]>();
  for (const [task, steps] of firsts) {
    const pairs = [...steps].flatMap(([step, first]) => {
      const second = seconds.get(task)?.get(step);
      return second === undefined ? [] : [{ step, first, second }];
    });
    if (pairs.length > 0)
      byTask.set(
        task,
        pairs.sort((a, b) => a.step - b.step),
      );
  }
  return byTask;
}

function swapSummaryOf(pairsByTask: Map<string, AtStep[]>, guessed: string[]): SwapSummary {
  const tasks = [...pairsByTask].map(([task, pairs]): [string, TaskChange] => [task, taskChangeOf(pairs)]);
  const overTasks = (average: keyof Averages): number | null =>
    meanOrNull(tasks.flatMap(([, change]) => change[average] ?? []));
  const defined = tasks.filter(([task, { final }]) => final !== null && !guessed.includes(task));
  return {
    final: overTasks("final"),
    meanOfRatios: overTasks("meanOfRatios"),
    ratioOfMeans: overTasks("ratioOfMeans"),
    tasks: Object.fromEntries(tasks),
    worstTask: leastBy(defined, ([, { final }]) => final ?? 0)?.[0] ?? null,
  };
}

function taskChangeOf(pairs: AtStep[]): TaskChange {
  const { step, first: accuracy, second: cpt } = pairs[pairs.length - 1];
  return {
    step,
    checkpoints: pairs.length,
    cpt,
    accuracy,
    points: 100 * (accuracy - cpt),
    final: relativeChange(accuracy, cpt),
    meanOfRatios: meanOrNull(pairs.flatMap(({ first, second }) => relativeChange(first, second) ?? [])),
    ratioOfMeans: relativeChange(mean(pairs.map(({ first }) => first)), mean(pairs.map(({ second }) => second))),
  };
}

function driftOf(run: RunTables, notice: (message: string) => void): RunSummary["drift"] {
  const rows = run.drift.flatMap(({ step, attention, ffn }) =>
    attention === null || ffn === null ? [] : [{ step, attention, ffn }],
  );
  if (rows.length < run.drift.length)
    notice(`left out ${run.drift.length - rows.length} of its steps, which lack drift.`);
  const last = leastBy(rows, ({ step }) => -step);
  if (!last) return null;
  return {
    ...last,
    attentionOverFfn: relativeChange(last.attention, last.ffn),
    attentionLeads: rows.filter(({ attention, ffn }) => attention > ffn).length,
    checkpoints: rows.length,
  };
}
