import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    // Child processes, because ONNX Runtime is not safe in worker threads.
    pool: "forks",
    // The default spares a core, which is half of a small machine.
    maxWorkers: availableParallelism(),
    testTimeout: 120_000,
    setupFiles: ["test/setup.ts"],
  },
});
