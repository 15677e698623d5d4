// The neurons' keys in `results.json`.

import { z } from "zod";
import { neuron, neuronTokens } from "../../../measure/records.js";
import { estimate } from "../../../stats/intervals.js";

const [language, number] = [z.string(), z.number()];

const neuronResults = z.object({
  neurons: z.record(language, z.array(neuron)),
  countsByLayer: z.record(language, z.array(number)),
  tokens: z.record(language, number),
  /** Jaccard overlap of the neurons found on two halves of the text. */
  halvesOverlap: z.record(language, number.nullable()),
  topTokens: z.array(neuronTokens),
  /** Rise in bits per byte. */
  silencing: z.record(language, z.object({ neurons: estimate, random: estimate, difference: estimate })).nullable(),
  routing: z
    .object({
      means: z.record(z.string(), number),
      /** The change in activation from base to checkpoint, and the two parts that add up to it. */
      total: estimate,
      fromInput: estimate,
      fromGate: estimate,
      /** What is lost when the base's attention, or its FFN, makes the input. */
      fromAttention: estimate,
      fromFfn: estimate,
    })
    .nullable(),
});

export type NeuronResults = z.infer<typeof neuronResults>;

export const neuronsKeys = {
  atCheckpoint: {
    /** Δa: signed, for the random control, and the absolute difference of the two, as the paper's scripts report it. */
    neurons: z
      .object({ activationChange: number, controlChange: number, controlledChange: number, gateDrift: number })
      .nullable(),
  },
  ofTarget: { neurons: neuronResults },
};
