import { existsSync, readFileSync } from "node:fs";
import { totalmem } from "node:os";
import { join } from "node:path";

/** The most that this process has held. On Linux, `maxRSS` would start from what its parent held when it forked. */
export function peakResidentBytes(): number {
  const status = process.platform === "linux" ? readFileSync("/proc/self/status", "utf8") : "";
  return 1024 * Number(/VmHWM:\s*(\d+)/.exec(status)?.[1] ?? process.resourceUsage().maxRSS);
}

/** Node sees only the limit of its own control group. Slurm and Kubernetes set theirs on a group above that. */
export function memoryLimitBytes(root = "/"): number {
  const read = (...path: string[]): string =>
    existsSync(join(root, ...path)) ? readFileSync(join(root, ...path), "utf8") : "";
  const groups = /^0::(.*)$/m.exec(read("proc/self/cgroup"))?.[1].split("/") ?? [];
  const limits = groups.map((_, depth) => Number(read("sys/fs/cgroup", ...groups.slice(0, depth + 1), "memory.max")));
  return Math.min(...[totalmem(), process.constrainedMemory(), ...limits].filter((limit) => limit > 0));
}
