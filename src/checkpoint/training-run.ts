// How a checkpoint was trained, as far as the files around it say: transformers' trainer_state.json, or our own run.json.
import { createReadStream } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { z } from "zod";
import { ADAPTER_BASE, TRAINER_STATE } from "../huggingface/model-files.js";
import { InputError } from "../support/errors.js";
import {
  isCount,
  isRecord,
  jsonText,
  kindOfPath,
  parseJsonObject,
  parsePythonJson,
  readJsonObject,
  writeAtomically,
} from "../support/files.js";
import { groupBy } from "../support/lists.js";

const logged = z.number().nullable();

export const trainingLogEntry = z.object({
  step: z.number(),
  loss: logged,
  learningRate: logged,
  gradientNorm: logged,
});

export type TrainingLogEntry = z.infer<typeof trainingLogEntry>;

/** Of the file without its log, and of one entry. */
const MAX_STATE_CHARACTERS = 2 ** 24;
/** A longer log is thinned, but for its end: whether a checkpoint follows a spike is judged on every step there. */
const [MOST_ENTRIES, WHOLE_AT_END] = [8192, 256];
const LOG_START = /"log_history"\s*:\s*\[/;

export interface TrainerState {
  step: number | undefined;
  /** The step at which the run was planned to end. */
  finalStep: number | undefined;
  /** Whether the Trainer may end the run on an earlier, better model. */
  keepsBest: boolean;
  /** Windows in one process's batch, and tokens seen so far. */
  batch: number | undefined;
  tokens: number | undefined;
  log: TrainingLogEntry[];
}

/** A folder without the file gives no steps and an empty log. */
export async function readTrainerState(directory: string): Promise<TrainerState> {
  const path = join(directory, TRAINER_STATE);
  // Keyed by step, because a resumed run may log a step twice.
  let log = new Map<number, TrainingLogEntry>();
  let stretch = 4;
  const takeEntries = (entries: unknown): void => {
    for (const entry of Array.isArray(entries) ? entries.filter(isRecord) : []) {
      if (!isCount(entry.step) || !("loss" in entry || "grad_norm" in entry)) continue;
      const [loss, learningRate, gradientNorm] = [entry.loss, entry.learning_rate, entry.grad_norm].map(finiteOrNull);
      log.set(entry.step, { step: entry.step, loss, learningRate, gradientNorm });
    }
    while (log.size > MOST_ENTRIES) {
      const all = [...log.values()];
      log = new Map(
        [...extremesOf(all.slice(0, -WHOLE_AT_END), stretch), ...all.slice(-WHOLE_AT_END)].map((entry) => [
          entry.step,
          entry,
        ]),
      );
      if (log.size > 0.75 * MOST_ENTRIES) stretch *= 2;
    }
  };
  const state = (await kindOfPath(path)) === "file" ? await readInPieces(path, takeEntries) : {};
  takeEntries(state.log_history);
  return {
    step: isCount(state.global_step) ? state.global_step : undefined,
    finalStep: isCount(state.max_steps) ? state.max_steps : undefined,
    keepsBest: !!state.best_model_checkpoint,
    batch: isCount(state.train_batch_size) ? state.train_batch_size : undefined,
    tokens: isCount(state.num_input_tokens_seen) ? state.num_input_tokens_seen : undefined,
    log: [...log.values()].sort((a, b) => a.step - b.step),
  };
}

/** Of each stretch of steps: the entries with the lowest and highest loss, and the highest rate and gradient norm. */
function extremesOf(entries: TrainingLogEntry[], stretch: number): TrainingLogEntry[] {
  return [...groupBy(entries, ({ step }) => Math.floor(step / stretch)).values()].flatMap((own) => {
    const top = (key: keyof TrainingLogEntry, sign = 1): TrainingLogEntry =>
      own.reduce((best, entry) =>
        sign * (entry[key] ?? -sign * Infinity) > sign * (best[key] ?? -sign * Infinity) ? entry : best,
      );
    return [top("loss", -1), top("loss"), top("learningRate"), top("gradientNorm")];
  });
}

/** A log may have millions of entries. Runs of them go to `onEntries`, and the last few stay in the result. */
async function readInPieces(path: string, onEntries: (entries: unknown) => void): Promise<Record<string, unknown>> {
  let [head, rest] = ["", ""];
  for await (const piece of createReadStream(path, { encoding: "utf8", highWaterMark: 2 ** 18 })) {
    const start = head ? null : LOG_START.exec(rest + piece);
    rest += piece;
    if (start) [head, rest] = [rest.slice(0, start.index + start[0].length), rest.slice(start.index + start[0].length)];
    const end = head ? rest.lastIndexOf("},") + 1 : 0;
    try {
      // This parses only if the cut is between two entries.
      if (end > 0) onEntries(parsePythonJson(`[${rest.slice(0, end)}]`));
      if (end > 0) rest = rest.slice(end + 1);
    } catch {
      // The next piece brings another cut.
    }
    if (rest.length > MAX_STATE_CHARACTERS) {
      throw new InputError(
        `${path} is damaged, or has over ${MAX_STATE_CHARACTERS} characters beside its log. Remove it.`,
      );
    }
  }
  return parseJsonObject(head + rest, path);
}

function finiteOrNull(value: unknown): number | null {
  const number = typeof value === "string" && value.trim() !== "" ? Number(value) : value;
  return typeof number === "number" && Number.isFinite(number) ? number : null;
}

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

/** That of our own run, for one of its checkpoints. Other programs write a run.json too. */
async function readRunRecord<Run>(
  directory: string,
  schema: z.ZodType<Run>,
): Promise<(Run & { file: string }) | undefined> {
  if (!/^checkpoint-\d+$/.test(basename(resolve(directory)))) return undefined;
  const file = join(dirname(resolve(directory)), RUN_RECORD);
  const { data } = schema.safeParse(await readJsonObject(file).catch(() => null));
  return data && { ...data, file };
}

export async function readRunSettings(directory: string): Promise<RunSettings> {
  const record = await readRunRecord(directory, recordSchema);
  if (record) {
    const defaults: Record<string, unknown> = TRAINING_DEFAULTS;
    const settings = Object.entries(record.settings).filter(
      ([key, value]) =>
        ["lr", "batch", "window", "lora", "loraAlpha", "selfReplay"].includes(key) ||
        (key in defaults && defaults[key] !== value),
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

const baseSchema = z.object({ formatVersion: z.literal(1), digest: z.string() });
const loraRunSchema = z.object({
  settings: z.object({ lora: z.number() }),
  content: z.object({ "the base model": z.string() }),
});

export function recordBaseDigest(directory: string, digest: string): Promise<void> {
  return writeAtomically(join(directory, ADAPTER_BASE), jsonText({ formatVersion: 1, digest }));
}

/** Only our own adapters have one. Those without the file have it in their run's record, while they lie in its folder. */
export async function recordedBaseDigest(directory: string): Promise<{ digest: string; file: string } | undefined> {
  const file = join(directory, ADAPTER_BASE);
  if ((await kindOfPath(file)) === "file") {
    const { data } = baseSchema.safeParse(await readJsonObject(file));
    if (data) return { digest: data.digest, file };
    throw new InputError(`${file} is damaged, or from a later cptscope. Use that one, or remove the file.`);
  }
  const run = await readRunRecord(directory, loraRunSchema);
  return run && { digest: run.content["the base model"], file: run.file };
}
