// How a checkpoint was trained, as far as the files around it say: our own run.json, or transformers' trainer_state.json.
import { basename, dirname, join } from "node:path";
import { z } from "zod";
import { kindOfPath, readJsonObject } from "../support/files.js";
import { readTrainerState } from "./trainer-state.js";

export const RUN_RECORD = "run.json";

/** Those of transformers, but for the warm-up, which is the paper's. */
export const TRAINING_DEFAULTS = {
  warmup: 0.1,
  beta1: 0.9,
  beta2: 0.999,
  epsilon: 1e-8,
  weightDecay: 0,
  clip: 1,
  seed: 0,
  executor: "local",
  precision: "float32",
} as const;

export interface RunSettings {
  /** By the keys of a recipe. What is unknown is left out, and so is what equals `TRAINING_DEFAULTS`. */
  settings: Record<string, number | string>;
  /** Tokens by language. Empty where that is unknown. */
  mix: Record<string, number>;
  /** Set where the settings are read off a log, which holds the batch of one process and only some steps' rates. */
  isFromLog: boolean;
}

const recordSchema = z.object({
  settings: z.record(z.string(), z.union([z.number(), z.string()])),
  text: z.array(z.object({ language: z.string(), used: z.number() })),
});

export async function readRunSettings(directory: string): Promise<RunSettings> {
  const path = join(dirname(directory), RUN_RECORD);
  const isOurs = /^checkpoint-\d+$/.test(basename(directory)) && (await kindOfPath(path)) === "file";
  // Other programs write a run.json too.
  const record = isOurs && recordSchema.safeParse(await readJsonObject(path).catch(() => null)).data;
  if (record) {
    const defaults: Record<string, unknown> = TRAINING_DEFAULTS;
    const settings = Object.entries(record.settings).filter(
      ([key, value]) =>
        ["lr", "batch", "window", "lora", "loraAlpha"].includes(key) || (key in defaults && defaults[key] !== value),
    );
    const mix = record.text.filter(({ used }) => used > 0).map(({ language, used }) => [language, used]);
    return { settings: Object.fromEntries(settings), mix: Object.fromEntries(mix), isFromLog: false };
  }
  const { step = 0, batch = 0, tokens = 0, log } = await readTrainerState(directory);
  const lr = Number(log.reduce((peak, entry) => Math.max(peak, entry.learningRate ?? 0), 0).toPrecision(3));
  const window = tokens / (step * batch);
  const known = Object.entries({ lr, batch, window: Number.isInteger(window) ? window : 0 });
  return { settings: Object.fromEntries(known.filter(([, value]) => value > 0)), mix: {}, isFromLog: true };
}
