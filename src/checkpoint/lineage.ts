// Which model an adapter belongs to. Where the files do not say, samples of the weights decide, so no model is read whole.
import { basename, dirname, join, resolve } from "node:path";
import { z } from "zod";
import { InputError } from "../support/errors.js";
import { jsonText, kindOfPath, readJsonIfPresent, readJsonObject, writeAtomically } from "../support/files.js";
import { product } from "../support/lists.js";
import { ADAPTER_BASE } from "./layout.js";
import type { Checkpoint } from "./open.js";
import { RUN_RECORD } from "./run-settings.js";
import type { Tensor } from "./tensor.js";

const SAMPLED_VALUES = 2048;
const BFLOAT16_ROUNDING = 2 ** -7;

const baseSchema = z.object({ formatVersion: z.literal(1), digest: z.string() });
const runSchema = z.object({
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
  if (!/^checkpoint-\d+$/.test(basename(resolve(directory)))) return undefined;
  const record = join(dirname(resolve(directory)), RUN_RECORD);
  // Other programs write a run.json too.
  const { data: run } = runSchema.safeParse(await readJsonIfPresent(record).catch(() => null));
  return run && { digest: run.content["the base model"], file: record };
}

/** Its first and last values. Training moves nearly all of a tensor, or only its new rows. */
async function sampleOf(tensor: Tensor): Promise<Float32Array> {
  const size = product(tensor.shape);
  const count = Math.min(size, SAMPLED_VALUES);
  const values = new Float32Array(2 * count);
  await tensor.read(values.subarray(0, count));
  await tensor.read(values.subarray(count), size - count);
  return values;
}

/** As a share of the second one's size. Infinity for another shape. */
async function distance(first: Tensor | undefined, second: Tensor | undefined): Promise<number> {
  if (!first || !second || String(first.shape) !== String(second.shape)) return Infinity;
  const [own, other] = await Promise.all([first, second].map(sampleOf));
  const gap = Math.hypot(...own.map((value, at) => value - other[at]));
  return gap && gap / Math.hypot(...other);
}

export async function haveSameWeights(first: Checkpoint, second: Checkpoint): Promise<boolean> {
  if (resolve(first.directory) === resolve(second.directory)) return true;
  for (const [name, tensor] of first.tensors) {
    if (second.tensors.has(name) && (await distance(tensor, second.tensors.get(name))) !== 0) return false;
  }
  return true;
}

/** Whether a model beside an adapter is its merged result, as from torchtune. If not, it must be a copy of the base. */
export async function holdsMerged(
  stored: Checkpoint,
  base: Checkpoint,
  merged: Pick<Checkpoint, "tensors">,
  changed: string[],
): Promise<boolean> {
  if (await haveSameWeights(stored, base)) return false;
  for (const name of changed.filter((own) => stored.tensors.has(own))) {
    if ((await distance(stored.tensors.get(name), merged.tensors.get(name))) < BFLOAT16_ROUNDING) continue;
    throw new InputError(
      `${stored.directory} holds both a whole model and an adapter, and the model is neither ${base.source} nor that with ` +
        "the adapter merged. Move one of them to a folder of its own.",
    );
  }
  return true;
}
