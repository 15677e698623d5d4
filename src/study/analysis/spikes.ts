import type { TrainingLogEntry } from "../../checkpoint/training-log.js";
import { quantile } from "../../stats/descriptive.js";

export const SPIKE_REACH = 50;

export interface Spike {
  step: number;
  norm: number;
  /** The median gradient norm around it. */
  usualNorm: number;
}

/** Gradient norms above all others within 50 steps. In a sparser log, they must top the entry on each side. */
export function findSpikes(log: readonly TrainingLogEntry[]): Spike[] {
  // A resumed run logs some steps again; the last entry counts.
  const norms = new Map<number, number>();
  for (const { step, gradientNorm } of log) {
    if (gradientNorm !== null && Number.isFinite(gradientNorm)) norms.set(step, gradientNorm);
  }
  const entries = [...norms].sort(([a], [b]) => a - b);
  return entries.flatMap(([step, norm], index) => {
    const around: number[] = [];
    for (const direction of [-1, 1]) {
      for (let other = index + direction; other >= 0 && other < entries.length; other += direction) {
        if (other !== index + direction && Math.abs(entries[other][0] - step) > SPIKE_REACH) break;
        if (entries[other][1] >= norm) return [];
        around.push(entries[other][1]);
      }
    }
    return around.length > 0 ? [{ step, norm, usualNorm: quantile(around, 0.5) }] : [];
  });
}
