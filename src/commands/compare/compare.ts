import { languageName } from "../../data/languages.js";
import { BCA_RESAMPLES, bcaInterval, pairedT } from "../../stats/intervals.js";
import { groupBy, mean } from "../../support/lists.js";
import { type Reporter, recordNotices } from "../../support/reporter.js";
import { COMPARISON_FORMAT_VERSION, type Comparison, type CorrelationTable } from "./comparison.js";
import { type RunTables, readRuns } from "./read-runs.js";
import { summariseRun } from "./run-summary.js";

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

/** Sets studies side by side, from `swaps.csv`, `drift.csv`, `layers.csv` and `correlations.csv` in each folder. */
export async function compareStudies(
  directories: string[],
  options: { reporter?: Reporter } = {},
): Promise<Comparison> {
  const reporter = recordNotices(options.reporter);
  const runs = await readRuns(directories, reporter);
  const hasPassages = runs.some(({ losses }) => losses.some(({ ofLines }) => !ofLines));
  for (const run of runs.filter(({ losses }) => hasPassages && losses.some(({ ofLines }) => ofLines))) {
    run.losses = [];
    reporter.notice(
      `${run.name}: its losses are of separate lines and the others' of passages, so they are left out. Run that study again.`,
    );
  }
  for (const [language, same] of groupBy(
    runs.flatMap(({ losses }) => losses),
    (loss) => loss.language,
  )) {
    if (new Set(same.map(({ text }) => text)).size === 1) continue;
    reporter.notice(
      `The runs' ${languageName(language)} losses come from different text or tokenizers, so they may not compare.`,
    );
  }
  return {
    formatVersion: COMPARISON_FORMAT_VERSION,
    runs: Object.fromEntries(runs.map((run) => [run.name, summariseRun(run, reporter)])),
    correlations: CONTRASTS.flatMap((contrast) => correlationTables(runs, contrast, reporter)),
    methods: { ...METHODS },
    notices: reporter.notices,
  };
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
