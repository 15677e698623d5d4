// Turns each arm's settings into its runs, one for each seed. Writes nothing.

import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { type BackendSettings, backendSettings } from "../../backend/settings.js";
import { findCluster } from "../../cluster/torchrun.js";
import { InputError, type Problems } from "../../support/errors.js";
import { entryOf, groupBy, listText, mapValues, withoutUndefined } from "../../support/lists.js";
import { type Reporter, silentReporter } from "../../support/reporter.js";
import { parseUserSettings } from "../../support/settings.js";
import { sourcesByLanguage } from "../../train/languages.js";
import { backendSettingsOf, planRun, type RunPlan, withLinesAsBegun } from "../../train/plan.js";
import { ALTERNATIVES, readRecipe, recipeSchema, type Settings } from "../../train/recipe.js";
import { checkpointAt, holdsFirstFormat } from "../../train/run-folder.js";
import { type CheckedSettings, repairSchema } from "../repair/settings.js";
import { type ArmSettings, type ExperimentSettings, WHOLE_MODEL } from "./settings.js";

/** A repair takes smaller seeds than training does. */
const REPAIR_SEEDS = 1_000_000;

interface Run {
  seed: number;
  /** Names it in progress lines and notices. */
  title: string;
}

export interface TrainingRun extends Run {
  /** At the recipe's own rate, which a search replaces. */
  plan: RunPlan;
}

export interface RepairRun extends Run {
  source: TrainingRun;
  settings: CheckedSettings;
}

export interface TrainedArm {
  kind: "trained";
  name: string;
  selector: string;
  /** The keys of the recipe that it replaces, besides `only`. */
  overrides: Record<string, unknown>;
  /** With those keys. The search uses its seed, so that a change of `seeds` cannot change the rate. */
  recipe: Settings;
  rates: number[] | undefined;
  runs: TrainingRun[];
}

export interface RepairedArm {
  kind: "repaired";
  name: string;
  source: TrainedArm;
  runs: RepairRun[];
}

export type Arm = TrainedArm | RepairedArm;

export function trainedArms(arms: readonly Arm[]): TrainedArm[] {
  return arms.filter((arm) => arm.kind === "trained");
}

/** The arm itself, or the one that it repairs. */
export function trainingOf(arm: Arm): TrainedArm {
  return arm.kind === "trained" ? arm : arm.source;
}

/** Only the keys that say where the arithmetic is done. */
export function whereOf(settings: BackendSettings): BackendSettings {
  return mapValues(backendSettings, (_, key) => settings[key as keyof BackendSettings]) as BackendSettings;
}

export async function readSharedRecipe(settings: ExperimentSettings, reporter: Reporter): Promise<Settings> {
  const { recipe: file, out, study, separateLines } = settings;
  const recipe = parseUserSettings(
    recipeSchema,
    await readRecipe(file, { out, study, separateLines, ...whereOf(settings) }),
    file,
  );
  if (recipe.only !== undefined) {
    throw new InputError(`${file} has "only", but each arm chooses its own tensors. Move that selector to an arm.`);
  }
  for (const arm of await readdir(join(out, "arms")).catch(() => [])) {
    if (await holdsFirstFormat(join(out, "arms", arm))) return withLinesAsBegun(recipe, out, reporter);
  }
  return recipe;
}

interface Context {
  settings: ExperimentSettings;
  shared: Settings;
  reporter: Reporter;
}

/** In the order given. An arm with a fault is left out, and so is one that repairs it. */
export async function planArms(context: Context, problems: Problems): Promise<Arm[]> {
  const given = mapValues(context.settings.arms, (arm): ArmSettings => (typeof arm === "string" ? { only: arm } : arm));
  const planned = new Map<string, Arm>();
  const faults: { name: string; message: string }[] = [];
  const entries = Object.entries(given);
  for (const [name, arm] of entries.toSorted(([, a], [, b]) => Number(!!a.repair) - Number(!!b.repair))) {
    try {
      if (!arm.repair) planned.set(name, await planTraining(name, arm, context));
      else {
        checkSource(arm.repair.arm, given);
        const source = planned.get(arm.repair.arm);
        if (source) planned.set(name, planRepair(name, arm, trainingOf(source), context));
      }
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      faults.push({ name, message: error.message });
    }
  }
  // A fault of the recipe is that of every arm, and is said once.
  for (const [message, same] of groupBy(faults, (fault) => fault.message)) {
    problems.add(`In the arm${same.length > 1 ? "s" : ""} ${listText(same.map(({ name }) => name))}: ${message}`);
  }
  return entries.flatMap(([name]) => planned.get(name) ?? []);
}

/** The recipe's own seed keeps the arm's name, so that an arm can be repeated later without training it again. */
function placeOf(name: string, seed: number, { settings, shared }: Context): Run & { out: string } {
  const title = seed === shared.seed ? name : `${name}.seed-${seed}`;
  return { seed, title, out: join(settings.out, "arms", title) };
}

async function planTraining(name: string, arm: ArmSettings, context: Context): Promise<TrainedArm> {
  const { settings, shared, reporter } = context;
  const { rates, seeds, only, ...keys } = arm;
  const [selector, overrides] = [only ?? WHOLE_MODEL, withoutUndefined(keys)];
  const recipe = await recipeWith(shared, { ...overrides, only: selector === WHOLE_MODEL ? null : selector });
  if (recipe.executor === "torchrun" && (await findCluster(recipe, silentReporter)).nodes > 1) {
    throw new InputError(
      `An experiment runs on one machine, but ${settings.recipe} would train on several. Use one node.`,
    );
  }
  const runs: TrainingRun[] = [];
  for (const seed of seeds ?? ("seed" in overrides ? undefined : settings.seeds) ?? [recipe.seed]) {
    const { out, title } = placeOf(name, seed, context);
    runs.push({ seed, title, plan: await planRun({ ...recipe, seed, out }, reporter) });
  }
  const searched = rates ?? ("lr" in overrides ? undefined : settings.rates);
  return { kind: "trained", name, selector, overrides, recipe, rates: searched, runs };
}

/** As with the flags of `train`, a key also replaces its alternative. */
async function recipeWith(shared: Settings, overrides: Record<string, unknown>): Promise<Settings> {
  const values: Record<string, unknown> = { ...shared };
  for (const [first, second] of ALTERNATIVES) {
    if (overrides[first]) delete values[second];
    if (overrides[second]) delete values[first];
  }
  if (overrides.base) delete values.tokenizer;
  const merged = withoutUndefined(mapValues({ ...values, ...overrides }, (value) => value ?? undefined));
  const recipe = parseUserSettings(recipeSchema, merged, "With its keys in the recipe");
  const mixed = (recipe.phases ?? [recipe.mix ?? {}]).flatMap((phase) => Object.keys(phase));
  if (overrides.text || !(overrides.mix || overrides.phases)) return recipe;
  // One recipe can then list the corpora of all arms. A mix with a language that has none is left for the plan to refuse.
  const used = [...(await sourcesByLanguage(recipe.text))].filter(([language]) => mixed.includes(language));
  return used.length === new Set(mixed).size ? { ...recipe, text: Object.fromEntries(used) } : recipe;
}

function checkSource(name: string, given: Record<string, ArmSettings>): void {
  const source = entryOf(given, name);
  if (source && !source.repair) return;
  const trained = Object.keys(given).filter((own) => !given[own].repair);
  throw new InputError(
    `"${name}" is ${source ? "itself a repair" : "no arm of this experiment"}, so it cannot be repaired. ` +
      (trained.length > 0 ? `Name one of ${trained.join(", ")}.` : "Add an arm that trains."),
  );
}

function planRepair(name: string, { repair, seeds }: ArmSettings, source: TrainedArm, context: Context): RepairedArm {
  const { base } = source.recipe;
  if (!base) throw new InputError(`${source.name} trains from scratch, so it forgets nothing. Remove this arm.`);
  const { arm: _source, ...options } = { ...repair };
  const runs = (seeds ?? source.runs.map(({ seed }) => seed)).map((seed): RepairRun => {
    const run = source.runs.find((own) => own.seed === seed);
    if (!run) throw new InputError(`${source.name} has no run with the seed ${seed}. Add that to its "seeds".`);
    const { settings: recipe, steps } = run.plan;
    const { out, title } = placeOf(name, seed, context);
    const pair = { base, model: checkpointAt(recipe.out, steps).directory };
    // The repair's own draws follow the seed too, so that repeats cover them.
    const given = {
      ...options,
      ...pair,
      separateLines: recipe.separateLines,
      seed: seed % REPAIR_SEEDS,
      out,
      ...whereOf(backendSettingsOf(recipe)),
    };
    return { seed, title, source: run, settings: parseUserSettings(repairSchema, given, "repair") };
  });
  return { kind: "repaired", name, source, runs };
}
