import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";
import { RUNS_SLOW } from "./test/slow.js";

/** The tests that hold the arithmetic to its references run on both backends. */
const ON_BOTH_BACKENDS = ["graph/*", "engine/*", "measure/*", "model/families", "train/step", "train/lora"];

const onTorch = {
  extends: true,
  test: {
    name: "torch",
    include: ON_BOTH_BACKENDS.map((files) => `test/${files}.test.ts`),
    env: { CPTSCOPE_TEST_ENGINE: "torch" },
  },
};

export default defineConfig({
  test: {
    projects: [
      { extends: true, test: { name: "onnx", include: ["test/**/*.test.ts"] } },
      ...(RUNS_SLOW ? [onTorch] : []),
    ],
    // Child processes, because ONNX Runtime is not safe in worker threads.
    pool: "forks",
    // The default spares a core, which is half of a small machine.
    maxWorkers: availableParallelism(),
    testTimeout: 120_000,
    setupFiles: ["test/setup.ts"],
  },
});
