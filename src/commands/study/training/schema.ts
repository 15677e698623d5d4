// The keys in `results.json` for the course of training.

import { z } from "zod";
import { trainingLogEntry } from "../../../checkpoint/training-run.js";

const flag = z.object({
  kind: z.enum(["retrieval-collapse", "gradient-spike", "duplicate", "drift-jump", "unchanged", "deleted"]),
  text: z.string(),
});

export type Flag = z.infer<typeof flag>;

export const trainingKeys = {
  atCheckpoint: { flags: z.array(flag) },
  ofStudy: { training: z.object({ log: z.array(trainingLogEntry), spikes: z.array(z.number()) }) },
};
