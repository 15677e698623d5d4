// Random weights, distributed as transformers initialises them. They are drawn when read, so none is held in memory.
import { dirname, join } from "node:path";
import type { Tensor } from "../checkpoint/tensor.js";
import { tensorFrom } from "../checkpoint/tensor.js";
import { familyOf, paddingRowOf, textConfigOf } from "../families/families.js";
import { resolveModelFolder } from "../huggingface/models.js";
import { type Architecture, architectureOf } from "../model/architecture.js";
import { holdsTokens, type Slot, slotsOf } from "../model/layout.js";
import type { Model } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { kindOfPath, readJsonObject } from "../support/files.js";
import { randomFor } from "../support/random.js";
import type { Reporter } from "../support/reporter.js";
import { loadTokenizer } from "../tokenizer/tokenizer.js";
import type { Settings } from "./recipe.js";

/** Each run of this many values has a generator of its own. */
const SEEDED_ELEMENTS = 2 ** 16;

export async function initialModel(
  scratch: Pick<Settings, "tokenizer" | "seed"> & { config: string },
  reporter: Reporter,
): Promise<Model> {
  const folderOf = async (source: string): Promise<string> =>
    (await kindOfPath(source)) === "file" ? dirname(source) : resolveModelFolder(source, { reporter, weights: false });
  const isFile = scratch.config.endsWith(".json") || (await kindOfPath(scratch.config)) === "file";
  const file = isFile ? scratch.config : join(await folderOf(scratch.config), "config.json");
  const { quantization_config: _, ...config } = textConfigOf(await readJsonObject(file));
  const { tied, ...architecture } = architectureOf(config, file);
  const deviation = config.initializer_range ?? 0.02;
  if (typeof deviation !== "number" || !(deviation > 0)) {
    throw new InputError(`${file} has an initializer_range of ${deviation}. Give a positive number, such as 0.02.`);
  }
  const tokenizer = await loadTokenizer(await folderOf(scratch.tokenizer ?? file), {
    config,
    embeddingRows: architecture.vocabularySize,
    isFromScratch: true,
    reporter,
  });
  const tensors = slotsOf(architecture)
    .filter((slot) => !(tied && slot.component === "head"))
    .map((slot) => [slot.name, initialTensor(slot, architecture, { deviation, config, seed: scratch.seed })] as const);
  return { name: "initial", config, architecture, tensors: new Map(tensors), tokenizer };
}

function initialTensor(
  { name, shape, matrix, component, initial }: Slot,
  architecture: Architecture,
  { deviation, config, seed }: { deviation: number; config: Record<string, unknown>; seed: number },
): Tensor {
  const constant = name.endsWith(".bias") || architecture.family.norm === "rms-plus-one" ? 0 : 1;
  const startsSmall = matrix !== null && matrix === familyOf(config)?.startsSmall;
  const scale = startsSmall ? deviation / Math.sqrt(2 * architecture.layers.length) : deviation;
  const zeroRow = component === "embeddings" && holdsTokens(architecture, name) ? paddingRowOf(config) : undefined;
  return tensorFrom({
    shape,
    dtype: "F32",
    file: "the initial weights",
    async read(target, first) {
      if (shape.length === 1) {
        const valueAt = (at: number): number =>
          initial?.(randomFor("weights", seed, name, first + at).uniform()) ?? constant;
        return target.set(target.map((_, at) => valueAt(at)));
      }
      const end = first + target.length;
      for (let start = first - (first % SEEDED_ELEMENTS); start < end; start += SEEDED_ELEMENTS) {
        const random = randomFor("weights", seed, name, start);
        for (let index = start; index < Math.min(start + SEEDED_ELEMENTS, end); index++) {
          const value = random.normal() * scale;
          if (index >= first) target[index - first] = Math.floor(index / shape[1]) === zeroRow ? 0 : value;
        }
      }
    },
  });
}
