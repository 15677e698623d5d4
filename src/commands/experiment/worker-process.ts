// Each run has a process of its own, so that its peak memory is its own and is given back before the next.
import { fork } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { InputError } from "../../support/errors.js";
import type { Progress, Reporter } from "../../support/reporter.js";
import type { Settings } from "../../train/recipe.js";
import { DivergenceError, type TrainingResult } from "../../train/train.js";
import type { CheckedSettings } from "../repair/settings.js";

const WORKER = fileURLToPath(new URL("../../../dist/commands/experiment/worker.js", import.meta.url));

interface RepairDone {
  /** Equal for repairs that choose the same blend. */
  identity: string;
  /** In the fit and its scoring, without writing the model. */
  seconds: number;
  processorSeconds?: number;
  peakMemory: number;
  /** With whatever the blend harmed. */
  notices: string[];
  /** Null where there was nothing to repair. */
  modelPath: string | null;
}

export interface Jobs {
  train: { input: Settings; result: TrainingResult & { processorSecondsPerStep?: number } };
  repair: { input: { settings: CheckedSettings; withheld: string[] }; result: RepairDone };
}

export type Ending = { kind: "result"; result: unknown } | { kind: "diverged" | "refused" | "crashed"; text: string };

export type WorkerMessage =
  | { kind: "notice"; text: string }
  | { kind: "start"; bar: number; label: string; total: number }
  | { kind: "advance"; bar: number; units: number; detail?: string }
  | { kind: "finish"; bar: number }
  | Ending;

/** `title` starts each progress line and each error. */
export async function inWorker<Kind extends keyof Jobs>(
  title: string,
  kind: Kind,
  input: Jobs[Kind]["input"],
  reporter: Reporter,
): Promise<Jobs[Kind]["result"]> {
  // The caller's options for Node, such as --eval or --inspect, are not meant for the worker.
  const worker = fork(WORKER, { execArgv: [], stdio: ["ignore", "ignore", "inherit", "ipc"] });
  const bars = new Map<number, Progress>();
  let ending: Ending | undefined;
  worker.on("message", (message: WorkerMessage) => {
    switch (message.kind) {
      case "notice":
        return reporter.notice(message.text);
      case "start":
        return bars.set(message.bar, reporter.progress(`${title}: ${message.label}`, message.total));
      case "advance":
        return bars.get(message.bar)?.advance(message.units, message.detail);
      case "finish":
        bars.get(message.bar)?.finish();
        return bars.delete(message.bar);
      default:
        ending = message;
        return worker.disconnect();
    }
  });
  worker.send({ kind, input });
  const [code, signal] = await once(worker, "exit");
  for (const bar of bars.values()) bar.finish();
  if (ending?.kind === "result") return ending.result as Jobs[Kind]["result"];
  if (ending) {
    const Failure = { diverged: DivergenceError, refused: InputError, crashed: Error }[ending.kind];
    throw new Failure(`${title}: ${ending.text}`);
  }
  throw new InputError(
    `${title}: its process ended with ${signal ?? `exit code ${code}`}. If the machine ran out of memory, lower ` +
      "--memory. Then run the same command again: finished work is kept.",
  );
}
