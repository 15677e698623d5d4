// Drift's keys in `results.json`.

import { z } from "zod";
import { matrixDrift, tensorDrift } from "../../../measure/records.js";
import { DRIFT_WAYS } from "../../../stats/drift-groups.js";

const maybe = z.number().nullable();
const driftGroup = z.enum(["attention", "ffn", "interface", "hub", "interfaceAttention"]);

const driftSummary = z.object({
  /** Null for a group without layers. */
  groups: z.record(driftGroup, z.record(z.enum(DRIFT_WAYS), maybe)),
  /** Whether attention leads FFN in some ways and trails it in others. */
  orderDependsOnWay: z.boolean(),
  matrices: z.array(matrixDrift),
  embeddings: tensorDrift.extend({ pairedRows: z.number(), newRows: z.number() }),
  roundingDrift: maybe,
});

const correlation = z.object({
  table: z.literal([3, 5]),
  /** As in `correlations.csv`: `interface_drift`, `hub_drift`, `attention_drift`, `lsn_drift`. */
  x: z.string(),
  /** An outcome id, or `lsn_activation`. */
  y: z.string(),
  n: z.number(),
  r: maybe,
  /** Of `y` with the logarithm of the step: what any rising series would get. */
  rLogStep: maybe,
  rDifferences: maybe,
});

export type DriftGroup = z.infer<typeof driftGroup>;
export type DriftSummary = z.infer<typeof driftSummary>;
export type Correlation = z.infer<typeof correlation>;

export const driftKeys = { atCheckpoint: { drift: driftSummary }, ofStudy: { correlations: z.array(correlation) } };
