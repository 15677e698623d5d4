// Plans every arm and reads all the data, so that nothing is found wrong after hours of training. Writes nothing.

import { join } from "node:path";
import type { Backend } from "../backend/backend.js";
import { withBackend } from "../backend/open.js";
import type { BackendSettings } from "../backend/settings.js";
import { findCluster } from "../cluster/torchrun/nodes.js";
import { readParallel } from "../data/parallel.js";
import { withLongOnesCut } from "../measure/documents.js";
import { checkScoringMemory } from "../measure/measurement.js";
import { retrievalMeasurement } from "../measure/retrieval.js";
import type { NamedTask } from "../measure/tasks.js";
import { loadTasks, taskMeasurement } from "../measure/tasks.js";
import type { OutcomeMeasurements } from "../store/outcomes.js";
import { everyMeasurement } from "../store/outcomes.js";
import { InputError, Problems } from "../support/errors.js";
import { freeDiskBytes } from "../support/files.js";
import { checkOutputFolder } from "../support/output-folder.js";
import type { Reporter } from "../support/reporter.js";
import { silentReporter } from "../support/reporter.js";
import { formatBytes, parseUserSettings } from "../support/settings.js";
import { backendSettingsOf, heldOutLosses, planRun, type RunPlan } from "../train/plan.js";
import { readRecipe, recipeSchema, type Settings } from "../train/recipe.js";
import { diskNeeds, listCheckpoints } from "../train/run/checkpoints.js";
import { identityOf, readRunRecord } from "../train/run/record.js";
import { settlePlan } from "../train/step/plan.js";
import { checkTrial } from "./rate-search.js";
import { type ExperimentSettings, WHOLE_MODEL } from "./settings.js";

export interface Arm {
  name: string;
  selector: string;
  /** At the recipe's own rate, which a search replaces. */
  plan: RunPlan;
}

export interface OpenExperiment {
  settings: ExperimentSettings;
  /** At least one. They differ only in their tensors and their folders. */
  arms: Arm[];
  tasks: NamedTask[];
  measurements: OutcomeMeasurements;
  /** For the scoring. */
  backendSettings: BackendSettings;
}

/** Throws one `InputError` that lists every problem. */
export async function openExperiment(settings: ExperimentSettings, reporter: Reporter): Promise<OpenExperiment> {
  const { out, pairs: limit, seed } = settings;
  const problems = new Problems("experiment");
  await problems.attempt(() => checkOutputFolder(out, "experiment"));
  const parallel = await problems.attempt(() => readParallel(settings.parallel, { limit, seed, reporter }));
  const recipe = await problems.attempt(() => readSharedRecipe(settings));

  const arms: Arm[] = [];
  for (const [name, selector] of Object.entries(settings.arms)) {
    if (!recipe) break;
    await problems.attempt(async () => {
      const only = selector === WHOLE_MODEL ? undefined : selector;
      const plan = await planRun({ ...recipe, only, out: join(out, "arms", name) }, reporter);
      // A search's rate is not known yet.
      await checkArmFolder(plan, settings.rates ? undefined : recipe.lr);
      arms.push({ name, selector, plan });
    });
  }
  const starts = arms.slice(0, 1).map(({ plan }) => plan.start);
  const tasks = await loadTasks(settings.tasks ?? [], settings, starts, problems, reporter);
  if (!recipe || !parallel || arms.length === 0) throw problems.toError();
  await problems.attempt(() => checkTrial(arms[0], settings));

  const { plan } = arms[0];
  const measurements: OutcomeMeasurements = {
    retrieval: new Map([[parallel.names[1], retrievalMeasurement(parallel, settings)]]),
    tasks: new Map(tasks.map((task) => [task.name, taskMeasurement(task)])),
    // The intervals need many documents.
    loss: heldOutLosses(plan, withLongOnesCut),
  };
  const backendSettings = backendSettingsOf(recipe);
  // Closed again at once, since each arm's own process needs the device.
  const checkOn = async (backend: Backend): Promise<void> => {
    await problems.attempt(() => checkRoom(arms, out, backend));
    for (const measurement of everyMeasurement(measurements)) {
      await problems.attempt(() => checkScoringMemory(measurement, plan.start, backend));
    }
  };
  await problems.attempt(() => withBackend(backendSettings, reporter, checkOn));
  if (problems.any) throw problems.toError();
  return { settings, arms, tasks, measurements, backendSettings };
}

async function readSharedRecipe(settings: ExperimentSettings): Promise<Settings> {
  const { recipe: file, out, study, engine, device, precision, threads, memory, deviceMemory } = settings;
  const given = await readRecipe(file, { out, study, engine, device, precision, threads, memory, deviceMemory });
  const recipe = parseUserSettings(recipeSchema, given, file);
  if (recipe.only !== undefined) {
    throw new InputError(`${file} has "only", but each arm chooses its own tensors. Move that selector to an arm.`);
  }
  if (recipe.executor === "torchrun" && (await findCluster(recipe, silentReporter)).nodes > 1) {
    throw new InputError(`An experiment runs on one machine, but ${file} would train on several. Use one node.`);
  }
  return recipe;
}

/** An arm's folder may hold only that arm. Without `lr`, any rate passes. */
export async function checkArmFolder(plan: RunPlan, lr: number | undefined): Promise<void> {
  const { out } = plan.settings;
  await checkOutputFolder(out, "train");
  if ((await stepsTaken(plan)) === 0) return;
  const { settings, content } = await identityOf(plan);
  const { lr: _planned, ...others } = settings;
  await readRunRecord(out, { settings: lr ? { ...others, lr } : others, content }).catch((error: unknown) => {
    if (!(error instanceof InputError)) throw error;
    throw new InputError(`${error.message} To train only this arm anew, rename it or remove its folder.`);
  });
}

async function stepsTaken({ settings }: RunPlan): Promise<number> {
  return (await listCheckpoints(settings.out).catch(() => [])).at(-1)?.step ?? 0;
}

/** Memory and disk, for the arms that have steps left. */
async function checkRoom(arms: Arm[], out: string, backend: Backend): Promise<void> {
  let needed = 0;
  for (const { plan } of arms) {
    const { start: model, trained, window, settings } = plan;
    const taken = await stepsTaken(plan);
    if (taken >= plan.steps) continue;
    needed += diskNeeds(plan, taken).needed;
    if (settings.executor === "local")
      settlePlan({ model, trained: new Set(trained), settings: { ...settings, window } }, backend.budget);
  }
  const free = await freeDiskBytes(out);
  if (needed <= free) return;
  throw new InputError(
    `${out} has ${formatBytes(free)} free, but the arms' checkpoints need ${formatBytes(needed)}. Free some space, or raise the recipe's saveEvery.`,
  );
}
