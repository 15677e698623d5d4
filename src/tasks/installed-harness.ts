// The Python process in which the user's own lm-evaluation-harness runs. It takes seconds to start, so one serves all
// tasks. While idle it holds nothing up, and after a while it ends; a new one loads the tasks again.
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { pythonCommand } from "../backend/torch/worker.js";
import { InputError } from "../support/errors.js";
import { parsePythonJson } from "../support/files.js";

const SCRIPT = fileURLToPath(new URL("../../assets/harness/helper.py", import.meta.url));
const IDLE_MILLISECONDS = 600_000;
const KEPT_LOG_CHARACTERS = 4000;

export type Ask = <Answer>(ask: string, ...given: unknown[]) => Promise<Answer>;

class Helper {
  private readonly python = pythonCommand();
  private readonly child: ChildProcessWithoutNullStreams = spawn(this.python, ["-B", SCRIPT]);
  private readonly lines = createInterface(this.child.stdout)[Symbol.asyncIterator]();
  private readonly ended: Promise<string>;
  private idle: NodeJS.Timeout | undefined;
  private log = "";
  isOpen = true;

  constructor() {
    const { child } = this;
    const kill = (): void => void child.kill("SIGKILL");
    process.once("exit", kill);
    child.stdin.on("error", () => {});
    child.stderr.setEncoding("utf8").on("data", (text: string) => {
      this.log = (this.log + text).slice(-KEPT_LOG_CHARACTERS);
    });
    child.on("error", (error) => {
      this.log = error.message;
    });
    this.ended = new Promise((resolve) =>
      child.on("close", (code, signal) => {
        this.isOpen = false;
        process.off("exit", kill);
        resolve(signal ?? (this.log.trim().split("\n").at(-1) || `exit code ${code}`));
      }),
    );
  }

  async ask(question: object): Promise<{ answer?: unknown; failure?: string }> {
    const { child } = this;
    const handles = [child, ...([child.stdin, child.stdout, child.stderr] as Socket[])];
    clearTimeout(this.idle);
    for (const handle of handles) handle.ref();
    child.stdin.write(`${JSON.stringify(question)}\n`);
    const line = await Promise.race([this.lines.next(), this.ended.then(() => undefined)]);
    if (!line || line.done) {
      throw new InputError(
        `A harness: task needs Python with lm-eval, but ${this.python} ended (${await this.ended}). Install it with ` +
          `"python3 -m pip install 'lm_eval>=0.4.13'", or set CPTSCOPE_PYTHON to a Python that has it.`,
      );
    }
    for (const handle of handles) handle.unref();
    this.idle = setTimeout(() => {
      this.isOpen = false;
      child.stdin.end();
    }, IDLE_MILLISECONDS).unref();
    return parsePythonJson(line.value) as object;
  }
}

let helper: Helper | undefined;
let queue: Promise<unknown> = Promise.resolve();

/** `work` has the helper to itself, since a later question may be about an earlier one. */
export function withHarness<Value>(
  task: [name: string, shots: number | null, chat: boolean],
  work: (ask: Ask) => Promise<Value>,
): Promise<Value> {
  const ask: Ask = async <Answer>(name: string, ...given: unknown[]) => {
    if (!helper?.isOpen) helper = new Helper();
    const { answer, failure } = await helper.ask({ task, ask: name, arguments: given });
    if (failure === undefined) return answer as Answer;
    throw new InputError(
      `lm-eval cannot run harness:${task[0]} (${failure.slice(0, 1000)}). "lm-eval ls tasks" lists the names that it knows.`,
    );
  };
  const done = queue.then(() => work(ask));
  queue = done.catch(() => {});
  return done;
}
