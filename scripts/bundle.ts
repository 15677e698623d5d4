// `npm run bundle [-- FILE]`: one archive with Node inside, for Linux x64 machines that have neither Node nor a network.
import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdtempSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, dirname, join, relative, resolve } from "node:path";
import { parseArgs } from "node:util";
import { formatBytes } from "../src/support/settings.js";

const ROOT = join(import.meta.dirname, "..");
const MOST_BYTES = 45e6;

const OWN_PARTS = ["dist", "assets", "recipes", "schemas", "docs", "package.json", "README.md", "LICENSE"];
/** Types, source maps, caches, and binaries for other systems. */
const UNUSED = [
  /\.(d\.[cm]?ts|map|pyc)$/,
  /\/node_modules\/@types\//,
  /\/onnxruntime-node\/bin\/[^/]+\/(?!linux(\/x64|$))/,
  /\/libonnxruntime_providers_/,
  /\/tokenizers\/tokenizers\.(?!linux-x64-gnu)[^/]+\.node$/,
];

function copy(from: string, to: string, keeps: (path: string) => boolean = () => true): void {
  cpSync(from, to, {
    recursive: true,
    dereference: true,
    filter: (path) => keeps(path) && !UNUSED.some((unused) => unused.test(path)),
  });
}

/** Uses nothing from the path, not even `dirname`. */
function launcher(script: string): string {
  return `#!/bin/sh\ncase $0 in */*) here=\${0%/*} ;; *) here=. ;; esac\nexec "$here/node" "$here/${script}" "$@"\n`;
}

function fill(folder: string): void {
  const run = (program: string, ...words: string[]): string =>
    execFileSync(program, words, { cwd: ROOT, encoding: "utf8" });
  for (const part of OWN_PARTS) copy(join(ROOT, part), join(folder, part));
  for (const path of run("npm", "ls", "--omit=dev", "--all", "--parseable").trim().split("\n").slice(1)) {
    copy(path, join(folder, relative(ROOT, path)));
  }
  run(join(ROOT, "node_modules/.bin/tsc"), "-p", "bench/tsconfig.bundle.json", "--outDir", join(folder, "bench"));
  const isPython = (path: string): boolean => path.endsWith(".py") || statSync(path).isDirectory();
  for (const part of ["bench", "reference"]) copy(join(ROOT, part), join(folder, part), isPython);

  copy(process.execPath, join(folder, "node"));
  const prefix = dirname(dirname(process.execPath));
  const licence = ["LICENSE", "share/doc/nodejs/LICENSE", "share/doc/nodejs/copyright"]
    .map((path) => join(prefix, path))
    .find(existsSync);
  if (licence) copy(licence, join(folder, "LICENSE.node"));
  writeFileSync(join(folder, "cptscope"), launcher("dist/cli/main.js"), { mode: 0o755 });
  writeFileSync(join(folder, "cptscope-bench"), launcher("bench/main.js"), { mode: 0o755 });
}

const { positionals, values } = parseArgs({ allowPositionals: true, options: { "any-size": { type: "boolean" } } });
const out = resolve(positionals[0] ?? "cptscope-linux-x64.tar.xz");
const needsLibraries = Object.entries(process.config.variables).some(
  ([key, value]) => key.startsWith("node_shared") && value === true,
);
if (process.platform !== "linux" || process.arch !== "x64" || needsLibraries) {
  console.error("The bundle takes the Node that makes it. Run this on Linux x64, with a build from nodejs.org.");
  process.exit(2);
}
const scratch = mkdtempSync(join(tmpdir(), "cptscope-bundle-"));
try {
  fill(join(scratch, "cptscope"));
  // The x86 filter makes machine code a twentieth smaller.
  const env = { ...process.env, XZ_OPT: process.env.XZ_OPT ?? "--x86 --lzma2=preset=6 -T0" };
  execFileSync("tar", ["-cJf", out, "--owner=0", "--group=0", "-C", scratch, "cptscope"], { env, stdio: "inherit" });
} finally {
  rmSync(scratch, { recursive: true });
}
const { size } = statSync(out);
console.log(`${out}: ${formatBytes(size)}. Unpack it with "tar -xf ${basename(out)}", and run cptscope/cptscope.`);
if (size > MOST_BYTES && !values["any-size"]) {
  console.error(`That is over the limit of ${MOST_BYTES / 1e6} MB. An older Node is smaller.`);
  process.exitCode = 1;
}
