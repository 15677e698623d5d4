import { spawnSync } from "node:child_process";
import { cpSync } from "node:fs";
import { join, resolve } from "node:path";
import { scratchFolder } from "../scratch.js";

export const PROGRAM = resolve("dist/cli/main.js");

/** All that a shell, sbatch or a log's name could misread. */
export const AWKWARD = `it's "a" $HOME \`id\` 100%j #1`;

export const STUDY = [
  ...["study", "--base", "base", "--checkpoints", "run", "--parallel", "data/eng.txt", "data/gle.txt"],
  ...[
    "--text",
    "eng=data/text-eng.txt",
    "gle=data/text-gle.txt",
    "--task",
    "choices:data/choices.jsonl",
    "--no-health",
  ],
  ...[
    "--draws",
    "1",
    "--tokens",
    "512",
    "--loss-bytes",
    "512",
    "--attribution-bytes",
    "100",
    "--threads",
    "1",
    "--out",
    "out",
  ],
];

/** A copy of the small study, as a working directory. */
export function studyFolder(name = AWKWARD) {
  const folder = join(scratchFolder(), name);
  cpSync("test/fixtures/study", folder, { recursive: true });
  return folder;
}

export function cptscope(cwd, flags, environment = {}) {
  const env = { ...process.env, ...environment };
  return spawnSync(process.execPath, [PROGRAM, ...flags], { cwd, env, encoding: "utf8", timeout: 110_000 });
}
