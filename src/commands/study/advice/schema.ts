// The advice's keys in `results.json`.
import { z } from "zod";

const recommendation = z.object({
  /** What to train. Null where the run supports no narrower choice than everything. */
  selector: z.string().nullable(),
  /** All the rest, where there is a selector. */
  frozen: z.string().optional(),
  /** The selector as regular expressions for transformers' parameter names, and Python that applies them to a `model`. */
  parameterPatterns: z.array(z.string()).optional(),
  transformersCode: z.string().optional(),
  parameters: z.number(),
  parameterShare: z.number(),
  explanation: z.string(),
  /** The ids of the outcomes that training clearly made worse. */
  forgotten: z.array(z.string()).optional(),
  trainCommand: z.string(),
  /** YAML: the final checkpoint with the base's parts outside the selector. */
  mergekitRecipe: z.string().nullable(),
  /** Why the pair can have no such recipe. */
  mergekitObstacle: z.string().optional(),
});

const nextStep = z.object({
  kind: z.enum(["repair", "freeze", "train", "measure", "none"]),
  /** One sentence, and why. */
  action: z.string(),
  reason: z.string(),
  command: z.string().nullable(),
});

export type Recommendation = z.infer<typeof recommendation>;
export type NextStep = z.infer<typeof nextStep>;

export const adviceKeys = { ofStudy: { recommendation: recommendation.nullable(), nextStep: nextStep.optional() } };
