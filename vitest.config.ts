import { availableParallelism } from "node:os";
import { join } from "node:path";
import { defineConfig } from "vitest/config";
import { RUNS_SLOW } from "./test/slow.js";

const filesOf = (names: string[]) => names.map((name) => `test/${name}.test.ts`);

/** The tests that hold the arithmetic to its references run on both backends. */
const ON_BOTH_BACKENDS = filesOf([
  "graph/*",
  "engine/*",
  "measure/*",
  "model/families",
  "train/step",
  "train/lora",
  "extend/rows",
]);

/** These mock a module, change the working folder, or need a process in which no session was opened. */
const ISOLATED = filesOf(["checkpoint/series", "tasks/installed", "backend/*"]);

/** Files share a process, and Node loads the built code itself. So the libraries are imported once, and the tests run what is shipped. */
const onBuild = (test: object) => ({
  extends: true,
  resolve: { alias: [{ find: /^(\.\.\/)+src\//, replacement: join(import.meta.dirname, "dist/") }] },
  test: { ...test, isolate: false, server: { deps: { external: [/\/dist\//] } } },
});

export default defineConfig({
  test: {
    projects: [
      onBuild({ name: "onnx", include: ["test/**/*.test.ts"], exclude: ISOLATED }),
      { extends: true, test: { name: "isolated", include: ISOLATED } },
      ...(RUNS_SLOW
        ? [onBuild({ name: "torch", include: ON_BOTH_BACKENDS, env: { CPTSCOPE_TEST_ENGINE: "torch" } })]
        : []),
    ],
    // Child processes, because ONNX Runtime is not safe in worker threads.
    pool: "forks",
    execArgv: ["--max-semi-space-size=64"],
    // The default spares a core, which is half of a small machine.
    maxWorkers: availableParallelism(),
    testTimeout: 120_000,
    setupFiles: ["test/setup.ts"],
  },
});
