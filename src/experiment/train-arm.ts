import type { Store } from "../study/store.js";
import { digestOf } from "../support/digest.js";
import type { Reporter } from "../support/reporter.js";
import { identityOf } from "../train/run/record.js";
import type { TrainingResult } from "../train/train.js";
import type { Arm } from "./check.js";
import type { ArmCost } from "./results.js";
import { trainInProcess } from "./training-process.js";

/** What a call says of its own start, which is no part of an experiment's results. */
const OF_THIS_CALL = /^Resuming from |already holds the whole run\.$/;

/**
 * Trains what the arm's folder lacks. A finished run cannot say what it cost, so that is stored. The cost is null only
 * where it was lost from the store.
 */
export async function trainArm(
  { name, plan }: Arm,
  lr: number,
  store: Store,
  reporter: Reporter,
): Promise<{ training: TrainingResult; cost: ArmCost | null; notices: string[] }> {
  const settings = { ...plan.settings, lr };
  const key = digestOf(["cost", name, await identityOf({ ...plan, settings })]);
  const training = await trainInProcess(name, settings, reporter);
  const timedSteps = plan.steps - training.resumedFrom;
  if (timedSteps > 0) {
    const cost: ArmCost = {
      seconds: (training.trainingSeconds * plan.steps) / timedSteps,
      timedSteps,
      peakMemory: training.peakMemory,
    };
    const notices = training.notices.filter((notice) => !OF_THIS_CALL.test(notice));
    await store.write(key, `${name}: time and memory`, { cost, notices });
  }
  const stored = (await store.read(key)) as { cost: ArmCost; notices: string[] } | undefined;
  return { training, cost: stored?.cost ?? null, notices: stored?.notices ?? [] };
}
