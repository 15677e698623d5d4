// The program that worker-process.ts starts. It takes one job, and lives until its parent lets go or dies.
import { withBackend } from "../backend/open.js";
import { identityOf, openRepair } from "../repair/open.js";
import { NothingAtStakeError, runRepair, saveRepair } from "../repair/run.js";
import { InputError, messageOf } from "../support/errors.js";
import { recordNotices } from "../support/reporter.js";
import { DivergenceError } from "../train/loop.js";
import { train } from "../train/train.js";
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

/** That there is nothing to repair is a result here: it must not end an experiment after hours of training. */
function repair({ settings, withheld }: Jobs["repair"]["input"]): Promise<Jobs["repair"]["result"]> {
  return withBackend(settings, reporter, async (backend) => {
    const opened = await openRepair(settings, backend, reporter, new Set(withheld));
    const started = performance.now();
    const findings = await runRepair(opened, backend, reporter).catch((error: unknown) => {
      if (!(error instanceof NothingAtStakeError)) throw error;
      reporter.notice(error.message);
    });
    const seconds = (performance.now() - started) / 1000;
    const done = { identity: await identityOf(opened), seconds, peakMemory: await backend.peakMemory() };
    if (!findings) return { ...done, notices: reporter.notices, modelPath: null };
    const result = await saveRepair(opened, findings, reporter);
    // The libraries that draw are loaded only now, so that they count in no run's memory.
    await (await import("../repair/page.js")).writeRepairReport(result, settings.out);
    const cautions = result.take === "" ? result.findings : result.harms;
    return { ...done, notices: [...result.notices, ...cautions], modelPath: result.modelPath };
  });
}

type Job = { [Kind in keyof Jobs]: { kind: Kind; input: Jobs[Kind]["input"] } }[keyof Jobs];

// Leaving through `exit` lets half-written folders be removed.
for (const event of ["disconnect", "SIGINT", "SIGTERM"]) process.on(event, () => process.exit());
process.once("message", async ({ kind, input }: Job) => {
  const work: Promise<unknown> = kind === "train" ? train(input, { reporter }) : repair(input);
  send(await work.then((result): Ending => ({ kind: "result", result }), endingOf));
});
