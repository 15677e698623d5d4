// The four tables of a study's folder, split into runs: one for each model in each folder.

import { realpath } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { shown } from "../../data/columns.js";
import { readTable } from "../../data/table.js";
import { outcomeSchema } from "../../scoring/kind.js";
import { beatsGuessing, languageOf } from "../../scoring/outcomes.js";
import { unitName } from "../../scoring/wording.js";
import { MAX_RESULTS_BYTES, poolingCaveat, storedHub } from "../../store/stored-hub.js";
import { InputError } from "../../support/errors.js";
import { isRecord, kindOfPath, readJsonObject } from "../../support/files.js";
import { entryOf, groupBy } from "../../support/lists.js";
import type { Reporter } from "../../support/reporter.js";
import { outcomesInOrder, targetsOf } from "../study/gains.js";
import { PAPER_COLUMNS, type PaperTableName } from "../study/page/csv-tables.js";
import type { StudyResults } from "../study/results.js";
import { finalCheckpoint, resultsSchema } from "../study/results.js";
import { Cells, tidied } from "./cells.js";
import type { Comparison } from "./comparison.js";

const MAX_ROWS = 100_000;
const MAX_DRIFT = 999;

export interface RunTables {
  name: string;
  folder: string;
  /** From `results.json`; null where the folder has none. */
  hubFound: boolean | null;
  /** The tasks on which the final checkpoint does not beat guessing, as far as `results.json` says. */
  guessed: string[];
  /** From `results.json`. `text` is the same in two runs that scored the same text. */
  losses: { language: string; isTarget: boolean; base: number; final: number; text?: string; ofLines: boolean }[];
  labels: Map<string, string>;
  /** From `results.json`: the tasks that are scored by no accuracy. */
  metrics: Comparison["runs"][string]["scores"];
  swaps: { task: string; step: number; variant: string; accuracy: number | null }[];
  drift: { step: number; attention: number | null; ffn: number | null }[];
  layers: { layer: number; role: string }[];
  correlations: { table: number; x: string; y: string; r: number | null }[];
}

export async function readRuns(folders: string[], reporter: Reporter): Promise<RunTables[]> {
  if (folders.length === 0) throw new InputError("There is nothing to compare. Give at least one study's folder.");
  const seen = new Map<string, string>();
  const runs: RunTables[] = [];
  for (const folder of folders) {
    if ((await kindOfPath(folder)) !== "folder") {
      throw new InputError(`${folder} is not a folder. Give the --out folder of a finished study.`);
    }
    const real = await realpath(folder);
    if (seen.has(real)) throw new InputError(`${seen.get(real)} and ${folder} are the same folder. Give it once.`);
    seen.set(real, folder);
    runs.push(...(await readFolder(folder, reporter)));
  }
  const namesakes = groupBy(runs, (run) => run.name);
  const taken = new Set(namesakes.keys());
  return runs.map((run) => {
    if (namesakes.get(run.name)?.length === 1) return run;
    let name = `${run.name} (${run.folder})`;
    while (taken.has(name)) name += "*";
    taken.add(name);
    return { ...run, name };
  });
}

async function readFolder(folder: string, reporter: Reporter): Promise<RunTables[]> {
  const read = rowReader(folder, reporter);
  const swaps = await read("swaps", (cells) => [
    { task: cells.name("task"), step: cells.whole("step"), variant: cells.word("variant") },
    { accuracy: cells.figure("accuracy", 0, 1) },
  ]);
  const drift = await read("drift", (cells) => [
    { step: cells.whole("step") },
    { attention: cells.figure("attention", 0, MAX_DRIFT), ffn: cells.figure("ffn", 0, MAX_DRIFT) },
  ]);
  const layers = await read("layers", (cells) => [
    { layer: cells.whole("layer") },
    { role: cells.word("role", ["interface", "hub"]) },
  ]);
  const correlations = await read("correlations", (cells) => [
    { table: cells.whole("table"), x: cells.word("x"), y: cells.name("y") },
    { r: cells.figure("r", -1, 1) },
  ]);
  const swapsPath = join(folder, "swaps.csv");
  const extras = await readExtras(folder, reporter);
  // A study may have measured no accuracy.
  for (const [name, { losses, metrics }] of extras)
    if (swaps.size === 0 && losses.length + Object.keys(metrics).length > 0) swaps.set(name, []);
  if (swaps.size === 0) throw new InputError(`${swapsPath} has no rows. Give the folder of a finished study.`);
  const models = [...new Set([swaps, drift, layers, correlations].flatMap((table) => [...table.keys()]))];
  refuseLookalikes(folder, "models", models);
  return models.map((name) => {
    const own = swaps.get(name) ?? [];
    if (!swaps.has(name)) reporter.notice(`${swapsPath} has no rows for ${shown(name)}, which other tables list.`);
    refuseLookalikes(swapsPath, "tasks", [...new Set(own.map((row) => row.task))]);
    return {
      name,
      folder,
      ...(extras.get(name) ?? { hubFound: null, guessed: [], losses: [], labels: new Map(), metrics: {} }),
      swaps: own,
      drift: drift.get(name) ?? [],
      layers: layers.get(name) ?? [],
      correlations: correlations.get(name) ?? [],
    };
  });
}

/** `parse` gives what identifies a row within its model, and the rest. Rows come back by model. */
type RowReader = <Key, Value>(
  table: PaperTableName,
  parse: (cells: Cells) => [Key, Value],
) => Promise<Map<string, (Key & Value)[]>>;

function rowReader(folder: string, reporter: Reporter): RowReader {
  return async (table, parse) => {
    const path = join(folder, `${table}.csv`);
    if ((await kindOfPath(path)) !== "file") {
      throw new InputError(`${path} is missing. Give the folder of a finished study, or run "cptscope report" on it.`);
    }
    const { rows } = await readTable(path, { columns: PAPER_COLUMNS[table], reporter });
    if (rows.length > MAX_ROWS) throw new InputError(`${path} has ${rows.length} rows; the limit is ${MAX_ROWS}.`);
    const parsed = rows.map((row, index) => {
      const cells = new Cells(row, `${path}, row ${index + 1} below the header`);
      const [key, value] = parse(cells);
      return { model: cells.name("model"), key, value, place: cells.place };
    });
    const distinct = [...groupBy(parsed, ({ model, key }) => JSON.stringify([model, key])).values()].map((same) => {
      const other = same.find(({ value }) => JSON.stringify(value) !== JSON.stringify(same[0].value));
      if (!other) return same[0];
      throw new InputError(
        `${other.place}, gives ${shown(other.value)} for ${shown(other.model)} at ${shown(other.key)}, ` +
          `but an earlier row gives ${shown(same[0].value)}. Remove one, or give the two runs different names.`,
      );
    });
    const byModel = [...groupBy(distinct, ({ model }) => model)];
    return new Map(byModel.map(([model, own]) => [model, own.map(({ key, value }) => ({ ...key, ...value }))]));
  };
}

/** A slip in typing would otherwise split one series in two. */
function refuseLookalikes(place: string, what: string, names: string[]): void {
  for (const same of groupBy(names, (name) => name.normalize("NFKC").toLowerCase().replace(/\.$/, "")).values()) {
    if (same.length === 1) continue;
    throw new InputError(
      `${place} has ${what} named ${same.map(shown).join(" and ")}. Spell them alike, or give them clearly different names.`,
    );
  }
}

const scoresSchema = z.object({
  outcomes: z.array(outcomeSchema.pick({ id: true, chance: true, majority: true, metric: true })),
  checkpoints: z.array(z.object({ scores: z.record(z.string(), z.object({ low: z.number() })) })),
});

/** The tables have no losses, and cannot say that a hub is in doubt or that a task is only guessed. `results.json` can. */
async function readExtras(
  folder: string,
  reporter: Reporter,
): Promise<Map<string, Pick<RunTables, "hubFound" | "guessed" | "losses" | "labels" | "metrics">>> {
  const path = join(folder, "results.json");
  if ((await kindOfPath(path)) !== "file") return new Map();
  try {
    const results = await readJsonObject(path, MAX_RESULTS_BYTES);
    const stored = storedHub.safeParse(results).data;
    const caveat = stored && poolingCaveat({ ...stored, settings: results.settings });
    if (caveat) reporter.notice(`${folder}: ${caveat}`);
    const { outcomes = [], checkpoints = [] } = scoresSchema.safeParse(results).data ?? {};
    const guessed = outcomes.filter((outcome) => {
      const score = entryOf(checkpoints.at(-1)?.scores ?? {}, outcome.id);
      return score && !beatsGuessing(score, { kind: "choice", label: "", n: 0, ...outcome });
    });
    const { name, hub } = results;
    const hubFound = isRecord(hub) && typeof hub.hubFound === "boolean" ? hub.hubFound : null;
    const whole = resultsSchema.safeParse(results).data;
    const labels = new Map(whole?.outcomes.map(({ id, label }) => [tidied(id), label]));
    return new Map([
      [
        tidied(String(name)),
        {
          hubFound,
          guessed: guessed.map(({ id }) => tidied(id)),
          losses: whole ? lossesOf(whole) : [],
          labels,
          metrics: whole ? metricsIn(whole) : {},
        },
      ],
    ]);
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    reporter.notice(`Cannot tell whether this study found a hub: ${error.message}`);
    return new Map();
  }
}

function lossesOf(results: StudyResults): RunTables["losses"] {
  return outcomesInOrder(results)
    .filter(languageOf)
    .map((outcome) => {
      const language = languageOf(outcome) as string;
      const [base, final] = [results.base, finalCheckpoint(results)].map(({ scores }) => scores[outcome.id].value);
      const text = results.languages.find(({ name }) => name === language)?.digest;
      return {
        language,
        isTarget: targetsOf(results).includes(language),
        base,
        final,
        text,
        ofLines: results.settings.separateLines !== false,
      };
    });
}

function metricsIn(results: StudyResults): RunTables["metrics"] {
  const entries = results.outcomes
    .filter(({ metric }) => metric?.isAccuracy === false)
    .map((outcome) => {
      const [base, final] = [results.base, finalCheckpoint(results)].map(({ scores }) => scores[outcome.id].value);
      return [
        outcome.id,
        { label: `${outcome.label}, ${unitName(outcome)}`, base, final, metric: outcome.metric?.name },
      ];
    });
  return Object.fromEntries(entries);
}
