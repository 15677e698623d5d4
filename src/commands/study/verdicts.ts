// A verdict on one of the paper's claims, from this run.

import { z } from "zod";
import type { Architecture } from "../../model/architecture.js";
import { estimate } from "../../stats/intervals.js";

const judgement = z.object({
  verdict: z.enum(["supported", "contradicted", "inconclusive"]),
  /** Null where nothing was measured for it. */
  effect: estimate.extend({ label: z.string() }).nullable(),
  /** One to three plain sentences with the figures. */
  explanation: z.string(),
});

export type Judgement = z.infer<typeof judgement>;

/** `title` is the claim in a few words. */
export function verdictOn<const Claim extends string>(
  claims: readonly Claim[],
): z.ZodType<Judgement & { claim: Claim; title: string }> {
  return judgement.extend({ claim: z.enum(claims), title: z.string() });
}

export const USE_FULL_CONTROLS = "Run the study with --controls full.";
export const NOTHING_TO_JUDGE =
  "The checkpoint is no better than guessing on any accuracy, and there is no loss for the target language.";

export function whyNoNeurons({ experts }: Architecture): string {
  const cause = experts ? "LAPE does not apply to a model with experts" : "that needs --text in two languages or more";
  return `No neurons were looked for, since ${cause}.`;
}

export function inconclusive(explanation: string, effect: Judgement["effect"] = null): Judgement {
  return { verdict: "inconclusive", effect, explanation };
}

export function verdictOfSide(side: number): Judgement["verdict"] {
  if (side === 0) return "inconclusive";
  return side > 0 ? "supported" : "contradicted";
}
