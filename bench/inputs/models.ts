// The base model and its checkpoints, as folders that both sides read.
import { createReadStream } from "node:fs";
import { readdir } from "node:fs/promises";
import { join, resolve } from "node:path";
import { finished } from "node:stream/promises";
import { resolveModelFolder } from "../../dist/huggingface/models.js";
import { writeModel } from "../../dist/model/export.js";
import { type Model, openModel, weightsDigest } from "../../dist/model/model.js";
import { kindOfPath } from "../../dist/support/files.js";
import { range } from "../../dist/support/lists.js";
import { publishFolder } from "../../dist/support/output-folder.js";
import type { Bench } from "../case.js";
import { floresTokenizer } from "./texts.js";
import { perturbed, randomModel } from "./weights.js";

const SMOLLM2 = "HuggingFaceTB/SmolLM2-135M";
const SHAPE_NAMES: Record<string, string> = {
  "0.5b": "Qwen2.5-0.5B",
  small: "An 8M model",
  "7b": "Llama 2 7B",
  "qwen3.5-4b": "Qwen3.5-4B",
  "qwen3-30b-a3b": "Qwen3-30B-A3B",
};

/** Raise this when the generated models change. */
const KEPT_MODELS = "models-v2";

export function modelLabel({ model, layers }: Bench): string {
  if (model in SHAPE_NAMES)
    return `${SHAPE_NAMES[model]}'s shape${layers ? ` cut to ${layers} layers` : ""}, random weights`;
  return model === "135m" ? SMOLLM2 : model;
}

export async function baseFolder(bench: Bench): Promise<string> {
  const { model, layers, scratch } = bench;
  if (!(model in SHAPE_NAMES)) return warmed(resolve(await resolveModelFolder(model === "135m" ? SMOLLM2 : model)));
  // These have fewer tokens than SmolLM2.
  const tokenizer = ["7b", "small"].includes(model)
    ? await floresTokenizer(bench)
    : (await openModel(SMOLLM2)).tokenizer;
  const folder = join(scratch, KEPT_MODELS, `${model}-${layers ?? "all"}-layers`);
  return writtenOnce(folder, { ...randomModel(model, 0, layers), tokenizer });
}

/** Kept under `parent`, by the base's content. */
export async function checkpointFolders(base: string, count: number, parent: string): Promise<string[]> {
  const model = await openModel(base);
  const run = join(parent, KEPT_MODELS, (await weightsDigest(model)).slice(0, 16));
  const folders: string[] = [];
  for (const index of range(count)) {
    folders.push(await writtenOnce(join(run, `checkpoint-${index + 1}`), perturbed(model, index + 1)));
  }
  return folders;
}

async function writtenOnce(folder: string, model: Model): Promise<string> {
  if ((await kindOfPath(folder)) === "missing") await publishFolder(folder, (draft) => writeModel(model, draft));
  return warmed(folder);
}

/** Reads the weights into the system's cache, or the first contender alone would wait for the disk. */
async function warmed(folder: string): Promise<string> {
  for (const name of (await readdir(folder)).filter((file) => file.endsWith(".safetensors"))) {
    await finished(createReadStream(join(folder, name), { highWaterMark: 2 ** 22 }).resume());
  }
  return folder;
}
