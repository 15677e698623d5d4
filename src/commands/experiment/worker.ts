// The program that worker-process.ts starts. It takes one job, and lives until its parent lets go or dies.

import { enginesFor } from "../../backend/open.js";
import type { BackendSettings } from "../../backend/settings.js";
import { InputError, messageOf } from "../../support/errors.js";
import { mean } from "../../support/lists.js";
import { recordNotices } from "../../support/reporter.js";
import { DivergenceError, train } from "../../train/train.js";
import {
  identityOf,
  NothingAtStakeError,
  openRepair,
  runRepair,
  saveRepair,
  writeRepairPage,
} from "../repair/index.js";
import { Run } from "../run.js";
import type { Ending, Jobs, WorkerMessage } from "./worker-process.js";

function send(message: WorkerMessage): void {
  // A message fails only where the parent is gone, which ends this process anyway.
  process.send?.(message, () => {});
}

function endingOf(error: unknown): Ending {
  if (error instanceof DivergenceError) return { kind: "diverged", text: error.message };
  if (error instanceof InputError) return { kind: "refused", text: error.message };
  return { kind: "crashed", text: (error instanceof Error && error.stack) || messageOf(error) };
}

let bars = 0;
const reporter = recordNotices({
  notice: (text) => send({ kind: "notice", text }),
  progress(label, total) {
    const bar = bars++;
    send({ kind: "start", bar, label, total });
    return {
      advance: (units, detail) => send({ kind: "advance", bar, units, detail }),
      finish: () => send({ kind: "finish", bar }),
    };
  },
});

/** Of all this process's threads so far. */
function processorTime(): number {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1e6;
}

/** Python and GPUs do their work where this process's clock does not see it. */
function computesHere(settings: BackendSettings): boolean {
  return (settings.device ?? "cpu") === "cpu" && enginesFor(settings).includes("onnx");
}

/** A step starts where a step or a checkpoint ends, so the first is not timed. */
async function timedTraining(recipe: Jobs["train"]["input"]): Promise<Jobs["train"]["result"]> {
  const times: number[] = [];
  let started: number | undefined;
  const restart = (): void => {
    started = processorTime();
  };
  const onStep = (): void => {
    if (started !== undefined) times.push(processorTime() - started);
    restart();
  };
  const result = await train({ ...recipe, health: false }, { reporter, onStep, onCheckpoint: restart });
  const isKnown = times.length > 0 && recipe.executor === "local" && computesHere(recipe);
  return { ...result, processorSecondsPerStep: isKnown ? mean(times) : undefined };
}

/** That there is nothing to repair is a result here: it must not end an experiment after hours of training. */
function repair({ settings, withheld }: Jobs["repair"]["input"]): Promise<Jobs["repair"]["result"]> {
  return new Run("repair", settings, reporter).measuring(async (measurer) => {
    const { backend } = measurer;
    const opened = await openRepair(settings, backend, reporter, { without: new Set(withheld) });
    const [started, processorStarted] = [performance.now(), processorTime()];
    const measured = await runRepair(opened, measurer, reporter).catch((error: unknown) => {
      if (!(error instanceof NothingAtStakeError)) throw error;
      reporter.notice(error.message);
    });
    const seconds = (performance.now() - started) / 1000;
    const processorSeconds = computesHere(settings) ? processorTime() - processorStarted : undefined;
    const done = {
      identity: (await identityOf(opened)).identity,
      seconds,
      processorSeconds,
      peakMemory: await backend.peakMemory(),
    };
    if (!measured) return { ...done, notices: reporter.notices, modelPath: null };
    const result = await saveRepair(opened, measured, reporter);
    await writeRepairPage(result, settings.out);
    const cautions = result.take === "" ? result.findings : result.harms;
    return { ...done, notices: [...result.notices, ...cautions], modelPath: result.modelPath };
  });
}

type Job = { [Kind in keyof Jobs]: { kind: Kind; input: Jobs[Kind]["input"] } }[keyof Jobs];

// Leaving through `exit` lets half-written folders be removed.
for (const event of ["disconnect", "SIGINT", "SIGTERM"]) process.on(event, () => process.exit());
process.once("message", async ({ kind, input }: Job) => {
  const work: Promise<unknown> = kind === "train" ? timedTraining(input) : repair(input);
  send(await work.then((result): Ending => ({ kind: "result", result }), endingOf));
});
