import { lossLabel } from "../../scoring/kinds/loss.js";
import { leastBy, meanOrNull, relativeChange } from "../../stats/descriptive.js";
import { type PairedT, pairedT } from "../../stats/intervals.js";
import { groupBy, mean } from "../../support/lists.js";
import type { Reporter } from "../../support/reporter.js";
import type { Averages, RunSummary, SwapSummary, TaskChange } from "./comparison.js";
import type { RunTables } from "./read-runs.js";

/** Accuracies by task, then step. */
type Series = Map<string, Map<number, number>>;
type Pair = { step: number; first: number; second: number };

export function summariseRun(run: RunTables, reporter: Reporter): RunSummary {
  const notice = (message: string): void => reporter.notice(`${run.name}: ${message}`);
  const rows = run.swaps.flatMap(({ accuracy, ...row }) => (accuracy === null ? [] : [{ ...row, accuracy }]));
  if (rows.length < run.swaps.length)
    notice(`left out ${run.swaps.length - rows.length} of its rows, which lack an accuracy.`);
  if (run.hubFound === false) notice("its study found no hub, so its hub swap says nothing about one.");
  const byVariant = groupBy(rows, (row) => row.variant);
  const seriesOf = (variant: string): Series =>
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
    if (pairs.size > 0) swaps.set(variant, swapSummaryOf(pairs, run.guessed));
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
    hubFound: run.hubFound,
    scores: Object.fromEntries([
      ...run.losses.map(({ language, base, final }) => [
        `loss:${language}`,
        { label: lossLabel(language), base, final },
      ]),
      ...[...cpt].map(([task, steps]) => [
        task,
        { label: run.labels.get(task) ?? task, base: lastOf(seriesOf("base").get(task)), final: lastOf(steps) },
      ]),
      ...Object.entries(run.metrics),
    ]),
    gain: meanOrNull(run.losses.flatMap(({ isTarget, base, final }) => (isTarget ? base - final : []))),
    forgetting: meanOrNull(run.losses.flatMap(({ isTarget, base, final }) => (isTarget ? [] : final - base))),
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

function lastOf(byStep: Map<number, number> = new Map()): number | null {
  return leastBy([...byStep], ([step]) => -step)?.[1] ?? null;
}

/** By task: the steps that both series have, in order. A task without any is left out. */
function pairsOf(firsts: Series, seconds: Series): Map<string, Pair[]> {
  const byTask = new Map<string, Pair[]>();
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

function swapSummaryOf(pairsByTask: Map<string, Pair[]>, guessed: string[]): SwapSummary {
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

function taskChangeOf(pairs: Pair[]): TaskChange {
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
