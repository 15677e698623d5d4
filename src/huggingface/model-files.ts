// The files of a model's repository that cptscope reads or passes on.
import { join } from "node:path";
import { InputError } from "../support/errors.js";
import { isRecord, readJsonObject } from "../support/files.js";
import { groupBy } from "../support/lists.js";

export const MODEL_CONFIG = "config.json";
export const ADAPTER_CONFIG = "adapter_config.json";
/** Beside our own adapters. PEFT would warn of a key that it does not know in its config. */
export const ADAPTER_BASE = "adapter_base.json";
export const ADAPTER_WEIGHTS = "adapter_model.safetensors";
export const CARD_FILE = "README.md";
export const TRAINER_STATE = "trainer_state.json";

/** Any one of these marks a folder as holding a tokenizer. */
export const VOCABULARY_FILES = ["tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt"];

export const TOKENIZER_FILES = [
  ...VOCABULARY_FILES,
  "tokenizer_config.json",
  "special_tokens_map.json",
  "added_tokens.json",
  "chat_template.jinja",
  "chat_template.json",
];

/** Holds NAME.jinja for each chat template but the default one. */
export const TEMPLATES_FOLDER = "additional_chat_templates";

/** A model has at least one of these. */
export const CONFIG_FILES = [ADAPTER_CONFIG, MODEL_CONFIG];

/** The configs come last, so that an interrupted download does not pass for a whole one. */
export const SMALL_FILES = [ADAPTER_BASE, ...TOKENIZER_FILES, "generation_config.json", TRAINER_STATE, ...CONFIG_FILES];

const WEIGHT_FILES = [
  "model.safetensors.index.json",
  "model.safetensors",
  "pytorch_model.bin.index.json",
  "pytorch_model.bin",
];
const ADAPTER_FILES = [ADAPTER_WEIGHTS, "adapter_model.bin"];
/** Embeddings and norms that LongLoRA's and LLaVA's scripts train, and PEFT does not load. */
export const TRAINED_BESIDE_ADAPTER = ["trainable_params.bin", "non_lora_trainables.bin"];

/** The best form of the whole weights and of an adapter; a sharded set is named by its index. */
export function chooseWeights(has: (name: string) => boolean): string[] {
  return [WEIGHT_FILES, ADAPTER_FILES].flatMap((forms) => forms.find(has) ?? []);
}

/** From each shard's file name to the names of its tensors. Undefined where only the index is stale. */
export async function shardsInIndex(
  folder: string,
  index: string,
  has: (name: string) => boolean,
): Promise<Map<string, string[]> | undefined> {
  const path = join(folder, index);
  const { weight_map: weightMap } = await readJsonObject(path);
  if (!isRecord(weightMap))
    throw new InputError(`${path} has no "weight_map". Copy it again, or try another revision.`);
  const shards = groupBy(Object.keys(weightMap), (name) => {
    const shard = weightMap[name];
    if (typeof shard === "string" && !/[/\\]|^\.{0,2}$/.test(shard)) return shard;
    throw new InputError(`${path} does not give ${name} a plain file name. Shards must lie beside their index.`);
  });
  // save_pretrained leaves the old index behind when it saves one file over shards.
  return has(index.replace(".index.json", "")) && ![...shards.keys()].some(has) ? undefined : shards;
}
