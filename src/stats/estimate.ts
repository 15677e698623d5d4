import { z } from "zod";

export const estimate = z.object({ value: z.number(), low: z.number(), high: z.number() });

/** A value with its 95% interval. */
export type Estimate = z.infer<typeof estimate>;

/** The two-sided error rate of every interval and test. */
export const ALPHA = 0.05;

/** 1 or -1 where the whole interval lies on that side of zero, else 0. */
export function sideOfZero({ low, high }: Estimate): 1 | 0 | -1 {
  if (low > 0) return 1;
  return high < 0 ? -1 : 0;
}

export function clampEstimate({ value, low, high }: Estimate, least: number, most: number): Estimate {
  return { value, low: Math.max(low, least), high: Math.min(high, most) };
}
