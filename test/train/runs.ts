import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { fileOf } from "../data/samples.js";
import { scratchFolder } from "../scratch.js";

export const BASE = "test/fixtures/study/base";
export const IRISH = "test/fixtures/study/data/text-gle.txt";
export const ENGLISH = "test/fixtures/study/data/text-eng.txt";

export function tinyRecipe(changes = {}) {
  const out = join(scratchFolder(), "run");
  const sizes = { steps: 6, batch: 2, window: 16, saveEvery: 2, heldOutBytes: 200, threads: 1 };
  return { base: BASE, text: { gle: IRISH }, lr: 3e-3, health: false, out, ...sizes, ...changes };
}

/** Text that is much like a file's, but shares no line with it, so that a run on the one may be scored on the other. */
export function textLike(file) {
  return fileOf("like.txt", readFileSync(file, "utf8").replaceAll("\n", " -\n"));
}

/** Every file under a folder, hidden ones too, with its hash. */
export function filesUnder(folder) {
  const names = readdirSync(folder, { recursive: true }).filter((name) => statSync(join(folder, name)).isFile());
  const hashOf = (name) =>
    createHash("sha256")
      .update(readFileSync(join(folder, name)))
      .digest("hex");
  return Object.fromEntries(names.sort().map((name) => [name, hashOf(name)]));
}

/** A reporter that calls `act` once `step` has been taken, before its checkpoint is saved. */
export function afterStep(step, act) {
  let isDone = false;
  const advance = (_, detail) => {
    if (isDone || !detail?.startsWith(`step ${step}/`)) return;
    isDone = true;
    act();
  };
  return { notice() {}, progress: () => ({ advance, finish() {} }) };
}

/** Trains in a process of its own. `killAt` is a step, or the name of a checkpoint to die in the middle of. */
export async function trainInChild(recipe, { killAt = null, fileBlocks = "unlimited", env = {} } = {}) {
  const node = [process.execPath, "test/train/child.js", JSON.stringify({ recipe, killAt })];
  const child = spawn("sh", ["-c", `ulimit -f ${fileBlocks} && exec "$@"`, "sh", ...node], {
    env: { ...process.env, ...env },
  });
  let output = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (output += text));
  const [code, signal] = await once(child, "close");
  return { code, signal, output };
}
