// Turns each arm's settings into its runs, one for each seed, and finds the text on which all are scored. Writes nothing.
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { type BackendSettings, backendSettings } from "../../backend/settings.js";
import { findCluster } from "../../cluster/torchrun.js";
import { languageName } from "../../data/languages.js";
import { ENGLISH } from "../../scoring/suite.js";
import { InputError, type Problems } from "../../support/errors.js";
import { entryOf, groupBy, listText, mapValues, withoutUndefined } from "../../support/lists.js";
import { type Reporter, silentReporter } from "../../support/reporter.js";
import { parseUserSettings } from "../../support/settings.js";
import { backendSettingsOf, planRun, type RunPlan, withLinesAsBegun } from "../../train/plan.js";
import { ALTERNATIVES, readRecipe, recipeSchema, type Settings, sourcesByLanguage } from "../../train/recipe.js";
import { checkpointAt, holdsFirstFormatArm } from "../../train/run-folder.js";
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
  return (await holdsFirstFormatArm(out)) ? withLinesAsBegun(recipe, out, reporter) : recipe;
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
      // The experiment checks every arm's health itself, and counts that in no arm's cost.
      health: false,
      seed: seed % REPAIR_SEEDS,
      out,
      ...whereOf(backendSettingsOf(recipe)),
    };
    return { seed, title, source: run, settings: parseUserSettings(repairSchema, given, "repair") };
  });
  return { kind: "repaired", name, source, runs };
}

/**
 * Every run keeps the recipe's held-out files out of all its corpora. But a language without such a file is scored on a
 * slice of its corpus, which only the runs that draw that very slice keep out.
 */
export interface CommonText {
  /** What is scored, by language. */
  passages: Map<string, string[]>;
  /** The digests of the lines that those come from. */
  withheld: Set<string>;
  /** The languages in which gain is measured. The others show forgetting. */
  targets: string[];
}

/** An arm's runs differ only in their seeds, which have no part in the held-out text. */
function planOf(arm: TrainedArm): RunPlan {
  return arm.runs[0].plan;
}

function trainsOn(arm: TrainedArm, language: string): boolean {
  return planOf(arm).languages.some(({ name }) => name === language);
}

/** Each language that any arm holds out. */
export async function commonText(
  arms: TrainedArm[],
  target: string[] | undefined,
  reporter: Reporter,
): Promise<CommonText> {
  checkLanguageNames(arms);
  const passages = new Map<string, string[]>();
  for (const owner of arms) {
    for (const [language, text] of planOf(owner).heldOut) {
      if (passages.has(language)) continue;
      passages.set(language, text);
      const other = arms.find(
        (arm) => trainsOn(arm, language) && !isDeepStrictEqual(planOf(arm).heldOut.get(language), text),
      );
      if (!other) continue;
      throw new InputError(
        `The arms ${owner.name} and ${other.name} have different corpora for "${language}", so one could train on the ` +
          `slice that the other holds out. Give the recipe a file to score on: heldOut: { ${language}: FILE }.`,
      );
    }
  }
  const targets = targetsAmong([...passages.keys()], arms, target);
  const forgotten = [...passages.keys()].filter((language) => !targets.includes(language));
  if (forgotten.length === 0) {
    reporter.notice("No forgetting is measured. Give the recipe heldOut text in a language that the base knows.");
  }
  const fromFiles = await sourcesByLanguage(arms[0].recipe.heldOut);
  for (const language of passages.keys()) {
    const favoured = arms.filter((arm) => trainsOn(arm, language)).map(({ name }) => name);
    if (fromFiles.has(language) || favoured.length === arms.length) continue;
    reporter.notice(
      `${languageName(language)} is scored on a slice of the corpus that only ${listText(favoured)} trained on, which favours ` +
        `that kind of text. For other text, give the recipe heldOut: { ${language}: FILE }.`,
    );
  }
  const corpora = arms.flatMap((arm) => planOf(arm).languages.flatMap((language) => language.corpora));
  return { passages, withheld: new Set(corpora.flatMap(({ excluded }) => [...excluded])), targets };
}

/** A slice is kept out only under its own language's name. */
function checkLanguageNames(arms: TrainedArm[]): void {
  const uses = arms.flatMap((arm) =>
    planOf(arm).languages.flatMap(({ name: language, corpora }) =>
      corpora.map((corpus) => ({ arm, language, corpus })),
    ),
  );
  const firstUses = new Map(uses.toReversed().map((use) => [use.corpus.digest, use]));
  for (const { arm, language, corpus } of uses) {
    const first = firstUses.get(corpus.digest);
    if (!first || first.language === language || trainsOn(first.arm, language)) continue;
    throw new InputError(
      `The text of ${corpus.source} is "${first.language}" in the arm ${first.arm.name}, but "${language}" in ` +
        `${arm.name}. Give it one language, as LANG=FILE.`,
    );
  }
}

function targetsAmong(languages: string[], arms: TrainedArm[], given: string[] | undefined): string[] {
  const unknown = given?.find((language) => !languages.includes(language));
  if (unknown !== undefined) {
    throw new InputError(
      `--target names "${unknown}", but there is held-out text ${languages.length > 0 ? `only for ${listText(languages)}` : "for no language"}. ` +
        `Name one that has some, or give the recipe heldOut: { ${unknown}: FILE }.`,
    );
  }
  if (given) return given;
  const ofAll = languages.filter((language) => arms.every((arm) => trainsOn(arm, language)));
  const trained =
    ofAll.length > 0 ? ofAll : languages.filter((language) => arms.some((arm) => trainsOn(arm, language)));
  const others = trained.filter((language) => !ENGLISH.test(language));
  return others.length > 0 ? others : trained;
}
