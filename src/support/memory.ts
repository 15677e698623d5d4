import { readFileSync } from "node:fs";

/** The most that this process has held. On Linux, `maxRSS` would start from what its parent held when it forked. */
export function peakResidentBytes(): number {
  const status = process.platform === "linux" ? readFileSync("/proc/self/status", "utf8") : "";
  return 1024 * Number(/VmHWM:\s*(\d+)/.exec(status)?.[1] ?? process.resourceUsage().maxRSS);
}
