import { afterAll, vi } from "vitest";
import { removeScratch, scratchFolder } from "./scratch.js";

// No test may read or fill the real caches, or reach the Hub.
process.env.CPTSCOPE_CACHE = scratchFolder();
process.env.HF_HOME = scratchFolder();
process.env.HF_HUB_OFFLINE = "1";
for (const name of ["HF_HUB_CACHE", "HF_ENDPOINT", "HF_TOKEN"]) delete process.env[name];

// The next file may run in this process.
afterAll(() => {
  removeScratch();
  vi.restoreAllMocks();
  vi.unstubAllEnvs();
  vi.resetModules();
});
