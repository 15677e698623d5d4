// The runs of an arm that repairs another. They never see the documents on which the experiment scores.

import { join } from "node:path";
import type { Backend } from "../../backend/backend.js";
import { InputError } from "../../support/errors.js";
import { kindOfPath } from "../../support/files.js";
import type { Reporter } from "../../support/reporter.js";
import { textRecordOf } from "../../train/checkpoints.js";
import { bytesOfBlend, openRepair } from "../repair/open.js";
import { lockRepair } from "../repair/run.js";
import type { RepairedArm, RepairRun } from "./arms.js";
import { conditionsOf, readCost, totalCost, writeCost } from "./cost.js";
import { type FinishedRun, stepsTaken } from "./train-arm.js";
import { inWorker } from "./worker-process.js";

/** Gives the bytes that the repairs will write. */
export async function checkRepair(
  { name, source, runs }: RepairedArm,
  withheld: ReadonlySet<string>,
  backend: Backend,
  reporter: Reporter,
): Promise<number> {
  const planned = new Map([[source.name, await textRecordOf(source.runs[0].plan)]]);
  let needed = 0;
  for (const { title, settings, source: run } of runs) {
    // Until there is a checkpoint, the base stands in for it: the two have one shape and one tokenizer.
    const model = (await stepsTaken(run.plan)) < run.plan.steps ? settings.base : settings.model;
    const own = { ...reporter, notice: (text: string): void => reporter.notice(`${title}: ${text}`) };
    const opened = await openRepair({ ...settings, model }, backend, own, { without: withheld, planned }).catch(
      (error: unknown) => {
        if (!(error instanceof InputError)) throw error;
        throw new InputError(`In the arm ${name}: ${error.message}`);
      },
    );
    if (!opened.hasModel) needed += bytesOfBlend(opened);
  }
  return needed;
}

/** Its cost includes that of `source`. What bears on the results goes to `caveats`. */
export async function finishRepair(
  { title, settings, source: run }: RepairRun,
  source: FinishedRun,
  withheld: ReadonlySet<string>,
  reporter: Reporter,
  caveats: Reporter,
): Promise<FinishedRun> {
  const { out } = settings;
  // A repair that finds some of its work in the store is quicker than it would be.
  const isWhole = (await kindOfPath(join(out, "store"))) === "missing";
  const job = { settings, withheld: [...withheld] };
  const lock = await lockRepair(out, reporter);
  const done = await inWorker(title, "repair", job, { ...reporter, notice: () => {} }).finally(lock.release);
  const { identity, seconds, processorSeconds, peakMemory, notices, modelPath } = done;
  for (const notice of notices) caveats.notice(`${title}: ${notice}`);
  if (!modelPath) caveats.notice(`${title} is therefore ${run.title} as it was trained.`);

  const timed = { seconds, processorSeconds, timedSteps: 0, peakMemory, conditions: conditionsOf(run.plan.settings) };
  if (isWhole) await writeCost(out, { cost: timed, notices, identity });
  const record = await readCost(out);
  const own = record?.identity === identity ? record.cost : null;
  if (!own) {
    caveats.notice(`${title} was not repaired in one go, so its cost is not known. Remove ${out} to measure it.`);
  }
  const cost = own && source.cost && totalCost([source.cost, own]);
  return { directory: modelPath ?? source.directory, training: source.training, cost };
}
