import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { runCommandLine } from "../../src/cli/runner.js";

const MAIN = join(import.meta.dirname, "../../dist/cli/main.js");

/** Starts the built command in a process of its own. `fileBlocks` limits the size of the files that it may write, as a full disk would. */
export function start(args, { fileBlocks = "unlimited", env = {} } = {}) {
  const limited = ["-c", `ulimit -f ${fileBlocks} && exec "$@"`, "sh", process.execPath, MAIN, ...args.map(String)];
  const child = spawn("sh", limited, { env: { ...process.env, ...env } });
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"]) child[name].setEncoding("utf8").on("data", (text) => (output[name] += text));
  return { child, ended: once(child, "close").then(([code, signal]) => ({ code, signal, ...output })) };
}

/** Without the options of `start` it runs in this process, which has its libraries loaded already. */
export async function run(args, options?) {
  if (options) return start(args, options).ended;
  const output = { stdout: "", stderr: "" };
  const streamTo = (name) => ({ write: (text) => (output[name] += text) });
  const code = await runCommandLine(args.map(String), { stdout: streamTo("stdout"), stderr: streamTo("stderr") });
  return { code, ...output };
}
