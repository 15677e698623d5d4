// The user's Python, which runs the torch backend and lm-evaluation-harness.
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";

const KEPT_LOG_CHARACTERS = 4000;

export function pythonCommand(): string {
  return process.env.CPTSCOPE_PYTHON || "python3";
}

export interface PythonEnding {
  /** The signal or the exit code, then the last line of its log. */
  cause: string;
  /** Set if it could not be started. */
  error?: Error;
}

/** It is killed when this process exits. A write to one that has ended is lost, since `ended` says why. */
export function startPython(script: string): { child: ChildProcessWithoutNullStreams; ended: Promise<PythonEnding> } {
  // -B, because the package's folder may be shared or read-only.
  const child = spawn(pythonCommand(), ["-B", script]);
  const kill = (): void => void child.kill("SIGKILL");
  process.once("exit", kill);
  let log = "";
  child.stdin.on("error", () => {});
  child.stderr.setEncoding("utf8").on("data", (text: string) => {
    log = (log + text).slice(-KEPT_LOG_CHARACTERS);
  });
  const ended = new Promise<PythonEnding>((resolve) => {
    child.on("error", (error) => resolve({ cause: error.message, error }));
    child.on("close", (code, signal) => {
      process.off("exit", kill);
      resolve({ cause: [signal ?? `exit code ${code}`, log.trim().split("\n").at(-1)].filter(Boolean).join(": ") });
    });
  });
  return { child, ended };
}
