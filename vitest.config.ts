import { defineConfig } from "vitest/config";

export default defineConfig({
  // Child processes, because ONNX Runtime is not safe in worker threads.
  test: { include: ["test/**/*.test.ts"], pool: "forks", testTimeout: 120_000, setupFiles: ["test/setup.ts"] },
});
