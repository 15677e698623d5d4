// Which model an adapter belongs to, where the files do not say. Samples of the weights decide, so no model is read whole.
import { resolve } from "node:path";
import { InputError } from "../support/errors.js";
import { product } from "../support/lists.js";
import type { Checkpoint } from "./open.js";
import type { Tensor } from "./tensor.js";

const SAMPLED_VALUES = 2048;
const BFLOAT16_ROUNDING = 2 ** -7;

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
