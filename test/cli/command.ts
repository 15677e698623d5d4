import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";

const MAIN = join(import.meta.dirname, "../../dist/cli/main.js");

/** Runs the built command. `fileBlocks` limits the size of the files that it may write, as a full disk would. */
export function start(args, { fileBlocks = "unlimited", env = {} } = {}) {
  const limited = ["-c", `ulimit -f ${fileBlocks} && exec "$@"`, "sh", process.execPath, MAIN, ...args.map(String)];
  const child = spawn("sh", limited, { env: { ...process.env, ...env } });
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"]) child[name].setEncoding("utf8").on("data", (text) => (output[name] += text));
  return { child, ended: once(child, "close").then(([code, signal]) => ({ code, signal, ...output })) };
}

export function run(args, options?) {
  return start(args, options).ended;
}
