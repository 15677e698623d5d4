// Plans every arm and reads all the data, so that nothing is found wrong after hours of training. Writes nothing.
import { join } from "node:path";
import { type Parallel, readParallel } from "../data/parallel.js";
import type { Task } from "../data/task.js";
import { lossMeasurement } from "../measure/loss.js";
import { requireMemory } from "../measure/measurement.js";
import { retrievalMeasurement } from "../measure/retrieval.js";
import { taskMeasurement } from "../measure/tasks.js";
import { Runtime } from "../runtime/runtime.js";
import type { OutcomeInstruments } from "../study/outcomes.js";
import { Problems } from "../study/problems.js";
import { loadTasks } from "../study/study-data.js";
import { InputError } from "../support/errors.js";
import { checkOutputFolder } from "../support/output-folder.js";
import type { Reporter } from "../support/reporter.js";
import { parseUserSettings } from "../support/settings.js";
import { planRun, type RunPlan } from "../train/plan.js";
import { recipeSchema, type Settings } from "../train/recipe.js";
import { readRecipe } from "../train/recipe-file.js";
import { listCheckpoints } from "../train/run/checkpoints.js";
import { identityOf, readRunRecord } from "../train/run/record.js";
import { findCluster } from "../train/torchrun/nodes.js";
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
  parallel: Parallel;
  tasks: Task[];
  instruments: OutcomeInstruments;
  /** For the scoring. */
  runtime: Runtime;
}

/** Throws one `InputError` that lists every problem. */
export async function openExperiment(settings: ExperimentSettings, reporter: Reporter): Promise<OpenExperiment> {
  const { out, pairs: limit, seed } = settings;
  const problems = new Problems("experiment");
  await problems.attempt(() => checkOutputFolder(out, "experiment"));
  const parallel = await problems.attempt(() => readParallel(settings.parallel, { limit, seed, reporter }));
  const tasks = await loadTasks(settings.tasks ?? [], settings, problems, reporter);
  const recipe = await problems.attempt(() => readSharedRecipe(settings));
  if (!recipe) throw problems.toError();

  const arms: Arm[] = [];
  for (const [name, selector] of Object.entries(settings.arms)) {
    await problems.attempt(async () => {
      const only = selector === WHOLE_MODEL ? undefined : selector;
      const plan = await planRun({ ...recipe, only, out: join(out, "arms", name) }, reporter);
      await checkEarlierRun(plan, settings);
      arms.push({ name, selector, plan });
    });
  }
  if (!parallel || arms.length === 0) throw problems.toError();

  const { start, heldOut } = arms[0].plan;
  const instruments: OutcomeInstruments = {
    retrieval: retrievalMeasurement(parallel, settings, () => []),
    tasks: new Map(tasks.map((task) => [task.name, taskMeasurement(task)])),
    loss: new Map([...heldOut].map(([name, text]) => [name, lossMeasurement(text, { label: `loss (${name})` })])),
  };
  // Under torchrun the device is the workers'.
  const runtime = new Runtime(recipe.executor === "torchrun" ? { ...recipe, device: "cpu" } : recipe);
  for (const measurement of [instruments.retrieval, ...instruments.tasks.values(), ...instruments.loss.values()]) {
    await problems.attempt(async () => {
      requireMemory(measurement.label, (await measurement.prepare(start)).cost([start], runtime.memory), runtime);
    });
  }
  if (problems.any) throw problems.toError();
  return { settings, arms, parallel, tasks, instruments, runtime };
}

async function readSharedRecipe(settings: ExperimentSettings): Promise<Settings> {
  const { recipe: file, out, study, device, threads, memory } = settings;
  const given = await readRecipe(file, { out, study, device, threads, memory });
  const recipe = parseUserSettings(recipeSchema, given, file);
  if (recipe.only !== undefined) {
    throw new InputError(`${file} has "only", but each arm chooses its own tensors. Move that selector to an arm.`);
  }
  if (recipe.executor === "torchrun" && (await findCluster(recipe)).nodes > 1) {
    throw new InputError(`An experiment runs on one machine, but ${file} would train on several. Use one node.`);
  }
  return recipe;
}

/** An arm's folder may hold only that arm. Its rate is not known until the search has been read. */
async function checkEarlierRun(plan: RunPlan, { rates }: ExperimentSettings): Promise<void> {
  const { out } = plan.settings;
  await checkOutputFolder(out, "train");
  if ((await listCheckpoints(out).catch(() => [])).length === 0) return;
  const identity = await identityOf(plan);
  if (rates) delete identity.settings.lr;
  await readRunRecord(out, identity);
}
