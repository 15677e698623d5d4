// The files of a model's repository that cptscope reads or passes on.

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
