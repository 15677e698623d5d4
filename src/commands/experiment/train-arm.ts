// The runs of an arm that trains: what to check before them, and taking the steps that their folders lack.
import type { Backend } from "../../backend/backend.js";
import { InputError } from "../../support/errors.js";
import { checkOutputFolder } from "../../support/output-folder.js";
import type { Reporter } from "../../support/reporter.js";
import { diskNeeds, identityOf, readRunRecord } from "../../train/checkpoints.js";
import { type RunPlan, workloadOf } from "../../train/plan.js";
import { checkpointAt, listCheckpoints } from "../../train/run-folder.js";
import type { TrainingResult } from "../../train/train.js";
import { DivergenceError } from "../../train/train.js";
import { settlePlan } from "../../train/trainer.js";
import type { TrainedArm, TrainingRun } from "./arms.js";
import { conditionsOf, readCost, writeCost } from "./cost.js";
import type { ArmCost } from "./results.js";
import { inWorker } from "./worker-process.js";

/** A run that has ended, in its model's folder. */
export interface FinishedRun {
  directory: string;
  /** For a repair, that of the run which it repaired. */
  training: TrainingResult;
  cost: ArmCost | null;
}

/** A run's folder may hold only that run. Without `lr`, any rate passes. */
export async function checkRunFolder(plan: RunPlan, lr: number | undefined): Promise<void> {
  const { out } = plan.settings;
  try {
    await checkOutputFolder(out, "train");
    if ((await stepsTaken(plan)) === 0) return;
    const { settings, content } = await identityOf(plan);
    const { lr: _planned, ...others } = settings;
    await readRunRecord(out, { settings: lr ? { ...others, lr } : others, content });
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    throw new InputError(`${error.message} To train only this arm anew, rename it or remove its folder.`);
  }
}

export async function stepsTaken({ settings }: RunPlan): Promise<number> {
  return (await listCheckpoints(settings.out).catch(() => [])).at(-1)?.step ?? 0;
}

/** Checks memory for the runs that have steps left, and gives the bytes that they will write. */
export async function checkTrainingRoom({ runs }: TrainedArm, backend: Backend): Promise<number> {
  let needed = 0;
  for (const { plan } of runs) {
    const taken = await stepsTaken(plan);
    if (taken >= plan.steps) continue;
    needed += diskNeeds(plan, taken).needed;
    if (plan.settings.executor === "local") settlePlan(workloadOf(plan), backend.budget);
  }
  return needed;
}

/** What bears on the results goes to `caveats`. */
export async function finishTraining(
  { title, plan }: TrainingRun,
  lr: number,
  reporter: Reporter,
  caveats: Reporter,
): Promise<FinishedRun> {
  const { out } = plan.settings;
  const training = await inWorker(title, "train", { ...plan.settings, lr }, reporter).catch((error: unknown) => {
    if (!(error instanceof DivergenceError)) throw error;
    throw new InputError(`${error.message} In an experiment, remove ${out} and give lower --rates.`);
  });
  const timedSteps = plan.steps - training.resumedFrom;
  if (timedSteps > 0) {
    const cost: ArmCost = {
      seconds: (training.trainingSeconds * plan.steps) / timedSteps,
      processorSeconds: training.processorSecondsPerStep && training.processorSecondsPerStep * plan.steps,
      timedSteps,
      peakMemory: training.peakMemory,
      conditions: conditionsOf(plan.settings),
    };
    await writeCost(out, { cost, notices: training.notices.filter((notice) => !notice.startsWith("Resuming from ")) });
  }
  const { cost = null, notices = [] } = (await readCost(out)) ?? {};
  for (const notice of notices) caveats.notice(notice);
  if (!cost) caveats.notice(`The time and memory of ${title} were lost. Remove ${out} to train it again.`);
  else if (cost.timedSteps < plan.steps) {
    caveats.notice(`${title} was resumed, so its time is scaled up from its last ${cost.timedSteps} steps.`);
  }
  return { directory: checkpointAt(out, plan.steps).directory, training, cost };
}
