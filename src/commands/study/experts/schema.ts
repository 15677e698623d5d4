// The experts' keys in `results.json`.

import { z } from "zod";
import { tensorDrift } from "../../../measure/records.js";

const byExpert = z.array(z.array(z.number()));
/** Shares of a layer's picks, and null for a dense layer. */
const distances = z.array(z.number().nullable());

const expertResults = z.object({
  languages: z.record(
    z.string(),
    z.object({
      /** [layer][expert]: the share of tokens that pick it, in the base and in the final checkpoint. */
      base: byExpert,
      model: byExpert,
      /** Between those two; and between two halves of the text in the final checkpoint, if it has two windows. */
      moved: distances,
      betweenHalves: distances.nullable(),
    }),
  ),
  /** [layer][expert], at the final checkpoint. */
  drift: z.array(z.array(tensorDrift)),
});

export type ExpertResults = z.infer<typeof expertResults>;

export const expertsKeys = {
  ofStudy: {
    /** Only for a model that has them. */
    experts: expertResults.optional(),
  },
};
